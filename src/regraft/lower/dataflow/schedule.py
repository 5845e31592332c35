"""Recover blocks from guards: a list of steps, where a step is a node, a choice of blocks or a loop over one."""

import itertools
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.traversal import grouped, post_order, reach
from regraft.lower.dataflow.conditions import Side
from regraft.lower.dataflow.pruning import Pruned
from regraft.lower.dataflow.tracer import COPIES, IDENTITY

_RANDOM = re.compile("random|multinomial|truncated_?normal|dropout", re.IGNORECASE)


class Write(NamedTuple):
    """The operands of a node that puts an item into a list whose items have one shape. With no index it appends."""

    items: Ref
    position: Ref | None
    item: Ref
    grows: bool = False


Writes = Callable[[Node], Write | None]


@dataclass(frozen=True, eq=False)
class Block:
    """`free` are the tensors that it reads from outside."""

    steps: Sequence["Statement"]
    results: Sequence[Ref]
    free: Sequence[Ref]


@dataclass(frozen=True, eq=False)
class Choice:
    """`branches`, by slot, each give a value for every one of `merges`. `switch` is any of those that choose."""

    merges: Sequence[Node]
    switch: Node
    predicate: Ref
    branches: dict[int, Block]

    def __str__(self) -> str:
        return self.merges[0].name


@dataclass(frozen=True, eq=False)
class Loop:
    """A variable is named by its Merge, and `start` has the first value of each.

    `body` gives the next value of each of `carried`, then the operands of each of `collected`: the lists that are
    only written, once in every iteration. Other variables never change.
    """

    name: str
    start: dict[Ref, Ref]
    carried: Sequence[Ref]
    collected: dict[Ref, Write]
    condition: Block
    body: Block
    exits: dict[Ref, Ref]

    def __str__(self) -> str:
        return self.name


Statement = Node | Choice | Loop


def operands(node: Node, pruned: Pruned) -> tuple[Ref, ...]:
    """A Switch only copies. Its predicate is read by the step that it belongs to."""
    return node.inputs[:1] if node.op in COPIES else pruned.inputs[node.name]


class Scheduler:
    def __init__(self, pruned: Pruned, writes: Writes) -> None:
        self._pruned, self._guards, self._tracer, self._writes = pruned, pruned.guards, pruned.guards.tracer, writes
        self._steps: dict[str, Statement] = {}
        self._merges = self._merges_together()
        self._switches = {choice: self._tracer.nodes[name] for name, choice in self._guards.choices.items()}
        self._exits = grouped((self._loop_predicate(x), x) for x in pruned.nodes.values() if x.op == "Exit")

    def block(self, results: Sequence[Ref], inside: Callable[[str], bool] = lambda name: True) -> Block:
        free: dict[Ref, None] = {}

        def steps(refs: Iterable[Ref]) -> Iterable[Statement]:
            for ref in refs:
                if ref not in self._tracer.given and inside(ref.node):
                    yield self._step(self._pruned.nodes[ref.node])
                else:
                    free[ref] = None

        order = post_order(steps(results), lambda step: steps(self._needs(step)))
        return Block(order, results, list(free))

    def _needs(self, step: Statement) -> Sequence[Ref]:
        if isinstance(step, Node):
            return operands(step, self._pruned)
        if isinstance(step, Choice):
            return [step.predicate, *(ref for block in step.branches.values() for ref in block.free)]
        outer = (ref for ref in (*step.condition.free, *step.body.free) if Ref(ref.node) not in step.start)
        return [*step.start.values(), *outer]

    def _step(self, node: Node) -> Statement:
        if node.name not in self._steps:
            if node.name in self._merges:
                merges = self._merges[node.name]
                self._steps.update(dict.fromkeys((merge.name for merge in merges), self._choice(merges)))
            elif node.op == "Exit":
                exits = self._exits[self._loop_predicate(node)]
                self._steps.update(dict.fromkeys((exit.name for exit in exits), self._loop(exits)))
            elif self._tracer.loop_edges(node) is not None:
                raise RegraftError(f"{node.name}: this Merge belongs to no whole loop")
        return self._steps.get(node.name, node)

    def _within(self, part: Side | str) -> Callable[[str], bool]:
        return lambda name: part in (self._guards.of_node.get(name) or ())

    # Branches

    def _merges_together(self) -> dict[str, list[Node]]:
        """Merges whose branches share a node make one step. Sharing a predicate is not enough: all layers may."""
        groups = {name: [node] for name, node in self._pruned.nodes.items() if name in self._guards.forks}
        owners: dict[tuple[Side, str], str] = {}
        for name in groups:
            for side, result in self._guards.forks[name].items():
                inside, pending = self._within(side), [result.node]
                while pending:
                    inner = pending.pop()
                    if not inside(inner) or not self._pruned.inputs.get(inner):
                        continue
                    if (side, inner) not in owners:
                        owners[side, inner] = name
                        pending += (ref.node for ref in self._pruned.inputs[inner])
                    elif (theirs := groups[owners[side, inner]]) is groups[name]:
                        continue
                    elif any(self._follows(a, b) or self._follows(b, a) for a in theirs for b in groups[name]):
                        self._check_repeatable(inner, inside)  # as a gradient's branch reads the forward one
                    else:
                        theirs += groups[name]
                        groups.update(dict.fromkeys((merge.name for merge in groups[name]), theirs))
        return groups

    def _follows(self, merge: Node, other: Node) -> bool:
        own, before = self._merges_before[other.name][0], self._merges_before[merge.name][1]
        return bool(own & before)

    @cached_property
    def _merges_before(self) -> dict[str, tuple[int, int]]:
        """For each node, as sets of bits: itself if it joins branches, and the nodes before it that do."""
        bits: dict[str, tuple[int, int]] = {}
        joins = itertools.count()
        for name in self._pruned.nodes:
            earlier = (part for ref in self._pruned.inputs[name] for part in bits.get(ref.node, ()))
            bits[name] = 1 << next(joins) if name in self._guards.forks else 0, reduce(operator.or_, earlier, 0)
        return bits

    def _check_repeatable(self, name: str, inside: Callable[[str], bool]) -> None:
        for shared in filter(inside, reach([name], self._inputs_while(inside))):
            if _RANDOM.search(self._pruned.nodes[shared].op):
                raise RegraftError(f"{shared} is random, and is read again after its branch has ended")

    def _choice(self, merges: list[Node]) -> Choice:
        forks = [self._guards.forks[merge.name] for merge in merges]
        predicate = next(iter(forks[0])).predicate
        switch = self._switches[predicate]
        count = switch.attr("num_outs") if switch.op == "_SwitchN" else 2
        sides = [Side(predicate, slot) for slot in range(len(forks[0]))]
        if len(sides) != count or any(fork.keys() != set(sides) for fork in forks):
            raise RegraftError(f"{merges[0].name}: this Merge does not join all the branches on {predicate}")
        branches = {side.slot: self.block([fork[side] for fork in forks], self._within(side)) for side in sides}
        return Choice(merges, switch, predicate, branches)

    # Loops

    def _loop_predicate(self, exit: Node) -> Ref | None:
        return self._guards.predicate(self._guards.variable_left_by(exit)[1])

    def _loop(self, exits: list[Node]) -> Loop:
        frame, predicate = self._guards.frame_left_by(exits[0]), self._loop_predicate(exits[0])
        assert predicate is not None
        in_frame, nodes = self._within(frame), self._pruned.nodes
        edges = self._variables(exits, frame)
        changing = {ref: later for ref, (_, later) in edges.items() if not self._tracer.is_invariant(ref.node)}

        def inside(name: str) -> bool:
            return in_frame(name) and Ref(name) not in edges

        def results(collected: dict[Ref, Write]) -> list[Ref]:
            written = (ref for write in collected.values() for ref in (write.position or write.item, write.item))
            return [*(later for ref, later in changing.items() if ref not in collected), *written]

        collected = {ref: write for ref, later in changing.items() if (write := self._sole_write(ref, later))}
        while collected:
            read = reach((ref.node for ref in [predicate, *results(collected)]), self._inputs_while(inside))
            if not any(ref.node in read for ref in collected):
                break
            collected = {ref: write for ref, write in collected.items() if ref.node not in read}
        return Loop(
            frame.removesuffix("/").removesuffix("/while_context") or exits[0].name,
            {ref: nodes[self._tracer.original(first, IDENTITY).node].inputs[0] for ref, (first, _) in edges.items()},
            [ref for ref in changing if ref not in collected],
            collected,
            self.block([predicate], inside),
            self.block(results(collected), inside),
            {Ref(exit.name): Ref(self._guards.variable_left_by(exit)[0].name) for exit in exits},
        )

    def _variables(self, exits: list[Node], frame: str) -> dict[Ref, tuple[Ref, Ref]]:
        """The first and the next value of each variable that the exits need."""
        in_frame, nodes = self._within(frame), self._pruned.nodes
        members = reach((ref.node for exit in exits for ref in exit.inputs), self._inputs_while(in_frame))
        own = [name for name in members if in_frame(name) and self._guards.frame_entered_by(nodes[name]) == frame]
        return {Ref(name): found for name in own if (found := self._tracer.loop_edges(nodes[name]))}

    def _inputs_while(self, inside: Callable[[str], bool]) -> Callable[[str], list[str]]:
        return lambda name: [ref.node for ref in self._pruned.inputs.get(name, ())] if inside(name) else []

    def _sole_write(self, variable: Ref, later: Ref) -> Write | None:
        written = self._tracer.original(later)
        node = None if written in self._tracer.given else self._pruned.nodes.get(written.node)
        write = None if node is None else self._writes(node)
        if node is None or write is None or self._tracer.original(write.items) != variable:
            return None
        return write if self._guards.of_node[node.name] == self._guards.of_node[variable.node] else None
