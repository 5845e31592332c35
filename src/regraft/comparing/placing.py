"""Name the layer that is at fault on each side: the first whose inputs agree and whose output does not."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from regraft.comparing import locating
from regraft.comparing.catalogue import Counterpart
from regraft.comparing.pairing import Pairing
from regraft.comparing.rejoining import Rejoin, Rejoining, Support
from regraft.comparing.step_graph import MOVING, kindred
from regraft.comparing.traces import Trace

_JOINING = frozenset(["Add", "Concat", "Sum"])
_FIRST_FEW = 8


@dataclass(frozen=True)
class Site:
    """The first wrong tensor on each side. `grafts` are where the two sides meet again, if they do."""

    source: str
    port: str
    grafts: Mapping[str, Counterpart] = field(default_factory=dict)
    support: Support = Support.NONE


def place(pairing: Pairing) -> Site | None:
    """The next fault after which the sides meet again."""
    search = Rejoining(pairing)
    if (rejoin := search.find()) is None:
        return None
    lost, unexplained = set(search.lost), set(search.unexplained)
    rejoin = _one_branch(pairing, rejoin, lost, unexplained) or rejoin
    grafts = {rejoin.name: rejoin.pair}
    if not pairing.port.evaluate:
        return Site(rejoin.name, rejoin.pair.name, grafts, rejoin.support)
    ours = pairing.source.wiring.ancestors([rejoin.name], lambda name: name not in lost)
    theirs = pairing.port.wiring.ancestors([rejoin.pair.name])
    before = [x for x in search.lost if x in ours], [x for x in search.unexplained if x in theirs]
    first = first_layers(pairing, *before) or (next(iter(layers(pairing.source, before[0])), rejoin.name), "")
    return Site(first[0], first[1] or rejoin.pair.name, grafts, rejoin.support)


def first_layers(pairing: Pairing, lost: Sequence[str], unexplained: Sequence[str]) -> tuple[str, str] | None:
    """The first layer on each side after the last agreement. Of a folded layer, the part that is nearest the port's."""
    source, port = pairing.source, pairing.port
    ours, theirs = layers(source, lost)[:_FIRST_FEW], layers(port, unexplained)[:_FIRST_FEW]
    if not ours or not theirs:
        return None
    ours = [name for name in ours if name not in pairing.pairs] or ours
    kin = [other for other in theirs if kindred(source.wiring.op(ours[0]), port.wiring.op(other))]
    sizes = {name: pairing.current(name).clean.size for name in ours}
    if kin and all(port.values[other].size != sizes[ours[0]] for other in kin):
        return ours[0], kin[0]
    for name in ours:
        alike = [other for other in [*kin, *theirs] if port.values[other].size == sizes[name]]
        for other in alike[:1]:
            parts = [step.output for step in source.wiring.chain(source.wiring.maker[name]) if step.output in lost]
            errors = {part: pair.error for part in parts if (pair := locating.beside(pairing, part, other))}
            return min(errors, key=errors.__getitem__, default=name), other
    return ours[0], theirs[0]


def layers(trace: Trace, names: Sequence[str]) -> list[str]:
    """Those that compute something. Masks and other helpers count only if there is nothing else."""
    floats = set(trace.floats)
    computed = [name for name in names if name in floats and trace.wiring.op(name) not in MOVING | {"Pad"}]
    return [name for name in computed if name in trace.wiring.data] or computed


def _one_branch(pairing: Pairing, rejoin: Rejoin, lost: set[str], unexplained: set[str]) -> Rejoin | None:
    """Where two wrong branches are summed or concatenated, neither can be tried alone. Each is a fault of its own."""
    ours, theirs = pairing.source.wiring, pairing.port.wiring
    other = theirs.root(rejoin.pair.name)
    if ours.op(rejoin.name) not in _JOINING or ours.op(rejoin.name) != theirs.op(other):
        return None
    branches = [name for name in ours.parents(rejoin.name) if name in lost]
    others = [name for name in theirs.parents(other) if name in unexplained]
    regions = [ours.ancestors([name], lambda each: each not in lost) for name in branches]
    apart = sum(map(len, regions)) == len(set().union(*regions))
    weighed = all(any(ours.is_layer(ours.maker[name]) for name in region) for region in regions)
    if len(branches) < 2 or len(branches) != len(others) or not apart or not weighed:
        return None

    def depth(name: str, side: Trace, inside: set[str]) -> int:
        return side.wiring.layer_depths(side.wiring.ancestors([name], lambda each: each not in inside))[name]

    name = min(branches, key=lambda each: ours.place[ours.maker[each]])
    same_place = others[branches.index(name)]
    mine = depth(name, pairing.source, lost)
    twin = min(others, key=lambda each: (depth(each, pairing.port, unexplained) != mine, each != same_place))
    pair = locating.beside(pairing, name, twin)
    if pair is None and pairing.port.values[twin].shape == pairing.port.values[rejoin.pair.name].shape:
        pair = Counterpart(twin, rejoin.pair.arrangement, 0)
    return Rejoin(name, pair, rejoin.support) if pair else None
