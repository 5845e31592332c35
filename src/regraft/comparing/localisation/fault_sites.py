"""Walk back from where the two sides meet again to the first wrong layer on each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from regraft.comparing.localisation.reconvergence import Reconvergence, ReconvergenceSearch, Support
from regraft.comparing.pairing import correlation
from regraft.comparing.pairing.tensor_index import Counterpart
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.runtime.tracing.step_graph import MOVING, RECURRENT, kindred
from regraft.runtime.tracing.trace import Trace

_JOINING = frozenset(["Add", "Concat", "Sum"])
_FIRST_FEW = 8


@dataclass(frozen=True)
class Site:
    """The first wrong tensor on each side. `grafts` are where the two sides meet again, if they do."""

    source: str
    port: str
    grafts: Mapping[str, Counterpart] = field(default_factory=dict)
    support: Support = Support.NONE


def place(pairing: TensorPairing) -> Site | None:
    """The next fault after which the sides meet again."""
    search = ReconvergenceSearch(pairing)
    if (meeting := search.find()) is None:
        return None
    lost, unexplained = set(search.lost), set(search.unexplained)
    meeting = _one_branch(pairing, meeting, lost, unexplained) or meeting
    grafts = {meeting.name: meeting.pair}
    root = pairing.source.graph.root(meeting.name)
    ends_cell = search.unrolled and pairing.source.graph.op(root) in RECURRENT and meeting.name not in pairing.unused
    if not pairing.port.evaluate or meeting.name in pairing.unused or ends_cell:
        return Site(root if ends_cell else meeting.name, meeting.pair.name, grafts, meeting.support)
    ours = pairing.source.graph.ancestors_in(lost, meeting.name)
    theirs = pairing.port.graph.ancestors([meeting.pair.name])
    before = [x for x in search.lost if x in ours], [x for x in search.unexplained if x in theirs]
    first = first_layers(pairing, *before) or (next(iter(layers(pairing.source, before[0])), meeting.name), "")
    return Site(first[0], first[1] or meeting.pair.name, grafts, meeting.support)


def first_layers(pairing: TensorPairing, lost: Sequence[str], unexplained: Sequence[str]) -> tuple[str, str] | None:
    """The first layer on each side after the last agreement. Of a folded layer, the part that is nearest the port's."""
    source, port = pairing.source, pairing.port
    ours, theirs = layers(source, lost)[:_FIRST_FEW], layers(port, unexplained)
    if not ours or not theirs:
        return None
    theirs = (_without_slices(port, theirs) if source.graph.op(ours[0]) in RECURRENT else theirs)[:_FIRST_FEW]
    ours = [name for name in ours if name not in pairing.pairs] or ours
    kin = [other for other in theirs if kindred(source.graph.op(ours[0]), port.graph.op(other))]
    sizes = {name: pairing.current(name).clean.size for name in ours}
    if kin and all(port.values[other].size != sizes[ours[0]] for other in kin):
        return ours[0], kin[0]
    for name in ours:
        alike = [other for other in [*kin, *theirs] if port.values[other].size == sizes[name]]
        if alike:
            return _nearest_part(pairing, name, alike[0], lost), alike[0]
    return ours[0], theirs[0]


def _without_slices(trace: Trace, names: list[str]) -> list[str]:
    """An unrolled cell starts by slicing its input, which is no layer."""
    return [name for name in names if trace.graph.op(name) not in ("Gather", "Slice", "Split")] or names


def _nearest_part(pairing: TensorPairing, name: str, other: str, lost: Sequence[str]) -> str:
    graph = pairing.source.graph
    parts = [step.output for step in graph.chain(graph.maker[name]) if step.output in lost]
    errors = {part: pair.error for part in parts if (pair := correlation.beside(pairing, part, other))}
    return min(errors, key=errors.__getitem__, default=name)


def layers(trace: Trace, names: Sequence[str]) -> list[str]:
    """Those that compute something. Masks and other helpers count only if there is nothing else."""
    floats = set(trace.floats)
    computed = [name for name in names if name in floats and trace.graph.op(name) not in MOVING | {"Pad"}]
    return [name for name in computed if name in trace.graph.data] or computed


def _one_branch(
    pairing: TensorPairing, meeting: Reconvergence, lost: set[str], unexplained: set[str]
) -> Reconvergence | None:
    """Where two wrong branches are summed or concatenated, neither can be tried alone. Each is a fault of its own."""
    ours, theirs = pairing.source.graph, pairing.port.graph
    other = theirs.root(meeting.pair.name)
    if ours.op(meeting.name) not in _JOINING or ours.op(meeting.name) != theirs.op(other):
        return None
    branches = [name for name in ours.parents(meeting.name) if name in lost]
    others = [name for name in theirs.parents(other) if name in unexplained]
    regions = [ours.ancestors_in(lost, name) for name in branches]
    apart = sum(map(len, regions)) == len(set().union(*regions))
    weighed = all(any(ours.is_layer(ours.maker[name]) for name in region) for region in regions)
    if len(branches) < 2 or len(branches) != len(others) or not apart or not weighed:
        return None

    def depth(name: str, side: Trace, inside: set[str]) -> int:
        return side.graph.layer_depths(side.graph.ancestors_in(inside, name))[name]

    name = min(branches, key=ours.position)
    same_place = others[branches.index(name)]
    mine = depth(name, pairing.source, lost)
    opposite = min(others, key=lambda each: (depth(each, pairing.port, unexplained) != mine, each != same_place))
    pair = correlation.beside(pairing, name, opposite)
    if pair is None and pairing.port.values[opposite].shape == pairing.port.values[meeting.pair.name].shape:
        pair = Counterpart(opposite, meeting.pair.arrangement, 0)
    return Reconvergence(name, pair, meeting.support) if pair else None
