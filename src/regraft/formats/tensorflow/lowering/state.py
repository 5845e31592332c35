"""Turn the reads and updates of variables into data flow.

An update becomes an op from the variable's old value to its new one, and each read is given the value that the updates
before it left. "Before" is what the graph's edges say, control edges too. A read and an update that no edge orders
have no defined result in TensorFlow, and are refused.

A resource variable is read by `ReadVariableOp`, which copies. A ref variable is updated in place, and `Identity` only
hands on its memory: so it is read by the first op that computes with it, and a fetch of it sees its last value.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import groupby
from operator import or_

from regraft.core.dataflow import Node, Ref
from regraft.core.request import Blocker
from regraft.formats.tensorflow.lowering import update_ops
from regraft.formats.tensorflow.reading.network import VARIABLES
from regraft.lower.dataflow.conditions import Guards, Side, both
from regraft.lower.dataflow.regions import Region, Regions
from regraft.lower.dataflow.tracer import STRUCTURAL, SWITCHES, Tracer

_COPYING = frozenset(["Copy", "CopyHost", "DeepCopy", "ReadVariableOp", "Snapshot"])
_BLIND_TO_VALUES = frozenset(["IsVariableInitialized", "Rank", "Shape", "Size", "VarIsInitializedOp", "VariableShape"])
_FEED_IT = "feed the tensor after it with --input NAME=FILE, or stop before it with --fetch NAME"


def variable_op(node: Node) -> str | None:
    """The op that a variable had in the file, before it was given its value."""
    op = node.original_op or node.op
    return op if op in VARIABLES else None


@dataclass(frozen=True)
class _Access:
    """Input `position` of the node `name` reads a variable, or is the variable that the node updates."""

    name: str
    position: int
    region: Region
    writes: bool


class Variables:
    """The variables that one run changes, and those among `watched`, which it may only read.

    regions  the graph. `thread` rewrites it.
    aliases  for each tensor that is a variable, or a handle or a reference to one, that variable.
    tracked  the variables that must be threaded.
    written  those of them that a running node updates.
    blockers the updates that cannot be followed.
    """

    def __init__(self, guards: Guards, roots: Sequence[Ref], watched: Collection[str] = ()) -> None:
        self._nodes = guards.tracer.nodes
        self.aliases = self._find_aliases(guards)
        updates = [node for node in guards.order if update_ops.is_update(node)]
        self.tracked = dict.fromkeys([*filter(None, (self.aliases.get(x.inputs[0]) for x in updates)), *watched])
        self.regions = self._regions(guards, roots)
        self.blockers = [
            Blocker(node.op, (node.name,), "what it changes is not one of the graph's variables", _FEED_IT)
            for node in self.regions.running
            if update_ops.is_update(node) and node.inputs[0] not in self.aliases
        ]
        self._accesses: defaultdict[str, list[_Access]] = defaultdict(list)
        for node in self.regions.running:
            for variable, access in sorted(self._accesses_of(node), key=lambda pair: pair[1].writes):
                self._accesses[variable].append(access)
        self.written = [name for name in self.tracked if any(access.writes for access in self._accesses[name])]
        self._bits, self._earlier = self._happens_before()

    def _regions(self, guards: Guards, roots: Sequence[Ref]) -> Regions:
        """No read may be seen through: a flag that the graph assigns is no constant, and two reads of it may differ."""
        reads = (n for n in guards.order if n.op == "Identity" and n.inputs and Ref(n.name) not in self.aliases)
        opaque = {n.name: replace(n, op="Snapshot") for n in reads if self.aliases.get(n.inputs[0]) in self.tracked}
        initialised = (name for name in self.aliases.values() if self._nodes[name].inputs)
        given = {*guards.tracer.given, *map(Ref, self.tracked), *map(Ref, initialised)}
        regions = Regions(Guards(Tracer({**self._nodes, **opaque}, given, guards.tracer.pins), roots))
        regions.nodes.update((name, self._nodes[name]) for name in opaque)
        return regions

    def _find_aliases(self, guards: Guards) -> dict[Ref, str]:
        tracer = guards.tracer
        fed = (self._nodes[ref.node] for ref in tracer.given if ref.node in self._nodes)
        aliases = {Ref(node.name): node.name for node in (*fed, *guards.order) if variable_op(node)}
        for node in guards.order:
            first = next(guards.edges(node), None) if node.inputs else None
            if first in aliases and not variable_op(node) and self._hands_on(node, aliases[first], tracer):
                slots = range(node.attrs.get("num_outs", 2) if node.op in SWITCHES else 1)
                results = (Ref(node.name, slot) for slot in slots)
                aliases.update((ref, aliases[first]) for ref in results if ref not in tracer.given)
        return aliases

    def _hands_on(self, node: Node, variable: str, tracer: Tracer) -> bool:
        """Whether a node's result is the same variable as its first input, and not a value that was read from it."""
        if node.op in SWITCHES or node.op == "Identity":
            return node.original_op not in _COPYING
        if not self._is_resource(variable):
            return bool(node.attrs.get("is_constant")) if node.op == "Enter" else update_ops.gives_reference(node)
        if node.op == "Merge":
            return tracer.loop_edges(node) is not None and tracer.is_invariant(node.name)
        return node.op in ("Enter", "Exit", "NextIteration")

    def _is_resource(self, variable: str) -> bool:
        return variable_op(self._nodes[variable]) == "VarHandleOp"

    def _accesses_of(self, node: Node) -> Iterator[tuple[str, _Access]]:
        is_alias = Ref(node.name) in self.aliases or Ref(node.name, 1) in self.aliases
        for position, ref in enumerate(node.inputs):
            variable = self.aliases.get(ref)
            if variable not in self.tracked or self.regions.guards.of(ref) is None:
                continue
            writes = position == 0 and update_ops.is_update(node)
            if writes or not is_alias or (position and node.op != "Merge"):
                crosses = node.op in ("Enter", "Merge")
                region = self.regions.of_tensor(ref) if crosses else self.regions.of(node.name)
                yield variable, _Access(node.name, position, region, writes)

    def _happens_before(self) -> tuple[dict[str, int], dict[str, int]]:
        """As sets of bits: each node that uses a variable, and for every node, those that it is or waits for."""
        names = dict.fromkeys(access.name for accesses in self._accesses.values() for access in accesses)
        bits = {name: 1 << index for index, name in enumerate(names)}
        earlier: dict[str, int] = {}
        for node in self.regions.order if self.written else ():
            before = (earlier[name] for name in self.regions.before(node.name))
            earlier[node.name] = reduce(or_, before, bits.get(node.name, 0))
        return bits, earlier

    def thread(self, variable: str) -> Ref:
        """Rewrite the variable's reads and updates. Returns its last value."""
        accesses = self._accesses[variable]
        problems = dict(self._problems(variable)) if variable in self.written else {}
        return _Thread(self.regions, variable, problems).through(_loops_together(accesses), Ref(variable), ())

    def _problems(self, variable: str) -> Iterator[tuple[_Access, str]]:
        yield from self._races(variable)
        conditions: dict[str, Collection[str]] = {}
        for access in self._accesses[variable]:
            node = self._nodes[access.name]
            if node.op in SWITCHES and access.position:
                yield access, f"it branches on the ref variable {variable}, which the same run changes"
            elif self._is_resource(variable) and node.op in STRUCTURAL - {"Identity"}:
                yield access, f"it chooses between {variable} and another variable"
            for frame in (part for part in access.region if access.writes and isinstance(part, str)):
                if frame not in conditions:
                    conditions[frame] = self.regions.condition(frame)
                if access.name in conditions[frame]:
                    yield access, f"it changes {variable} in the condition of a loop"

    def _races(self, variable: str) -> Iterator[tuple[_Access, str]]:
        """The read takes the blame, for it does no harm if nothing needs it."""
        seen: dict[int, _Access] = {}
        everything = writes = 0
        for access in self._accesses[variable]:
            if self._nodes[access.name].op in _BLIND_TO_VALUES:
                continue
            unordered = (everything if access.writes else writes) & ~self._earlier[access.name]
            for other in map(seen.__getitem__, _each_bit(unordered)):
                if self._conflict(access, other):
                    blamed, writer = (access, other) if other.writes else (other, access)
                    yield blamed, f"nothing says whether it uses {variable} before or after {writer.name} changes it"
            bit = self._bits[access.name]
            seen[bit], everything, writes = access, everything | bit, writes | bit * access.writes

    def _conflict(self, a: _Access, b: _Access) -> bool:
        commute = all(x.writes and update_ops.is_additive(self._nodes[x.name]) for x in (a, b))
        return not commute and both(frozenset(a.region), frozenset(b.region)) is not None


def _each_bit(bits: int) -> Iterator[int]:
    while bits:
        yield (lowest := bits & -bits)
        bits ^= lowest


def _loops_together(accesses: Sequence[_Access]) -> list[_Access]:
    """All that a loop does to a variable happens where its first update does."""
    firsts: dict[Side | str, int] = {}
    for index, access in reversed(list(enumerate(accesses))):
        firsts.update((part, index) for part in access.region if access.writes and isinstance(part, str))
    places = {x: (*(firsts[part] for part in x.region if part in firsts), index) for index, x in enumerate(accesses)}
    return sorted(accesses, key=places.__getitem__)


@dataclass(frozen=True)
class _Thread:
    regions: Regions
    variable: str
    problems: Mapping[_Access, str]

    def through(self, accesses: Iterable[_Access], value: Ref, region: Region) -> Ref:
        """The value after `accesses`, which all lie within `region`."""

        def place(access: _Access) -> object:
            part = access.region[len(region)] if len(access.region) > len(region) else access
            return part.predicate if isinstance(part, Side) else part

        for where, members in groupby(accesses, place):
            group = list(members)
            if isinstance(where, _Access) and where.writes:
                value = self._update(where, value)
            elif not any(access.writes for access in group):
                for access in group:
                    self._give(access, value)
            elif isinstance(where, Ref):
                value = self.regions.join(self.variable, region, where, partial(self._branch, group, value, region))
            elif isinstance(where, str):
                body = partial(self.through, group, region=(*region, where))
                value = self.regions.carry(self.variable, region, where, value, body)
        return value

    def _branch(self, group: list[_Access], value: Ref, region: Region, side: Side) -> Ref:
        return self.through((access for access in group if side in access.region), value, (*region, side))

    def _update(self, access: _Access, value: Ref) -> Ref:
        self._give(access, value)
        return update_ops.new_value(self.regions.nodes[access.name])

    def _give(self, access: _Access, value: Ref) -> None:
        nodes = self.regions.nodes
        node = nodes[access.name]
        if access.writes and update_ops.replaces_all(node):
            value = node.inputs[1]  # the old value is not needed, and there may be none
        inputs = list(node.inputs)
        inputs[access.position] = self.regions.add(f"{self.variable}/value", "Identity", [value], access.region)
        problem = (self.problems[access], _FEED_IT) if access in self.problems else node.problem
        nodes[access.name] = replace(node, inputs=tuple(inputs), problem=problem)
