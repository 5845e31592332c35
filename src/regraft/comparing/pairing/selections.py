"""Agreement after a selection may prove nothing, because the selection has dropped the values that differ."""

from collections.abc import Iterable, Iterator, Set

import numpy as np

from regraft.runtime.tracing.step_graph import WEIGHTY
from regraft.runtime.tracing.trace import Trace

_RANKING = frozenset(["ArgMax", "ArgMin", "NonMaxSuppression", "TopK"])
_THRESHOLDING = frozenset(["Greater", "GreaterOrEqual", "Less", "LessOrEqual"])
_SLICING = frozenset(["Gather", "Slice"])


def picked(trace: Trace, paired: Set[str], wrong_outputs: Iterable[str]) -> set[str]:
    """What is picked from a tensor that differs, as a detector picks boxes, and all that is computed from that."""
    graph = trace.graph
    floats, differing = set(trace.floats) & graph.data, graph.ancestors(wrong_outputs)

    def selects(name: str) -> bool:
        op = graph.op(name)
        if op in _THRESHOLDING:  # with no weights since the last agreement, it is only a part of an activation
            return any(graph.op(each) in WEIGHTY for each in graph.ancestors([name], paired.__contains__))
        if op in _SLICING:  # off the path to a wrong output it may miss the fault, as a decoder's first position does
            return name not in differing and not differing.isdisjoint(graph.parents(name))
        return op in _RANKING

    def reads_unpaired(name: str) -> bool:
        return any(x in floats and paired.isdisjoint(graph.earlier(x)) for x in graph.parents(name))

    return graph.descendants(name for name in graph.varying if selects(name) and reads_unpaired(name))


def skipped_steps(trace: Trace) -> Iterator[tuple[str, str]]:
    """Where an unrolled cell keeps its old state in every row: the selection, and the new state that it drops."""
    graph, floats = trace.graph, set(trace.floats)
    for step in graph.steps:
        if step.op == "Where" and step.output in floats and step.inputs[0] in graph.varying:
            for kept, dropped in (step.inputs[1:], step.inputs[:0:-1]):
                whole = dropped in floats and np.array_equal(trace.value(kept), trace.value(step.output))
                if whole and (kept not in graph.varying or kept in graph.ancestors([dropped])):
                    yield step.output, dropped
