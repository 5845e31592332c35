"""Agreement after a selection or a summary may prove nothing, because that has dropped the values that differ."""

from collections.abc import Iterable, Iterator, Set

import numpy as np

from regraft.runtime.tracing.step_graph import WEIGHTY
from regraft.runtime.tracing.trace import Trace

_RANKING = frozenset(["ArgMax", "ArgMin", "NonMaxSuppression", "TopK"])
_THRESHOLDING = frozenset(["Greater", "GreaterOrEqual", "Less", "LessOrEqual"])
_SLICING = frozenset(["Gather", "Slice"])
_SUMMARISING = frozenset(["GlobalAveragePool", "GlobalMaxPool", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum"])


def summaries(trace: Trace) -> dict[str, str]:
    """Tensors that hide much of an error, each with the tensor that it is a summary of.

    These are an output's probabilities, and a branch that starts with a pooling beside the main path, as a gate does.
    """
    graph, found = trace.graph, dict[str, str]()
    for name in graph.varying:
        parents = graph.parents(name)
        if parents and all(parent in found for parent in parents):
            found[name] = found[parents[0]]
        elif parents and graph.op(name) in _SUMMARISING and _is_shared(trace, parents[0]):
            found[name] = parents[0]
    squashed = (name for name in map(graph.root, graph.outputs) if graph.op(name) in ("Sigmoid", "Softmax"))
    return found | {name: graph.maker[name].inputs[0] for name in squashed}


def _is_shared(trace: Trace, name: str) -> bool:
    return any(len(trace.graph.readers(each)) > 1 for each in trace.graph.earlier(name))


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
