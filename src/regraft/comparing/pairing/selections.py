"""Agreement after a selection may prove nothing, because the selection has dropped the values that differ."""

from collections.abc import Iterable, Set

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
