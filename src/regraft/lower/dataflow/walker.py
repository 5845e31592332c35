"""Build the blocks of a schedule."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.dataflow import carrying
from regraft.lower.dataflow.lists import Item, TensorList
from regraft.lower.dataflow.pruning import Pruned
from regraft.lower.dataflow.schedule import Block, Choice, Loop, Scheduler, Writes, operands
from regraft.lower.dataflow.tracing import STRUCTURAL, SWITCHES

Scope = ChainMap[Ref, Item]


def walk(
    g: Builder,
    pruned: Pruned,
    given: Mapping[Ref, Value],
    apply: Callable[..., Any],
    writes: Writes = lambda node: None,
) -> dict[Ref, Value]:
    """The tensors outside any branch or loop, in the order of computing. `given` has a value for each of `pruned.fed`.

    `apply(g, node, *inputs)` returns a value, a `TensorList`, or a sequence of them with None for what it cannot give.
    `writes` tells which nodes write to lists, so that a loop can collect their items in linear time.
    """
    walker, scope = _Walker(g, pruned, apply), Scope(dict(given))
    results = walker.run(Scheduler(pruned, writes).block(pruned.outputs), scope)
    for ref, result in zip(pruned.outputs, results, strict=True):
        if isinstance(result, TensorList):
            raise RegraftError(f"{ref} is a list of tensors", "fetch the op that stacks it")
    return {ref: x for ref, x in scope.items() if isinstance(x, Value) and pruned.guards.of(ref) == frozenset()}


@dataclass(frozen=True)
class _Walker:
    g: Builder
    pruned: Pruned
    apply: Callable[..., Any]

    @cached_property
    def _read_of(self) -> Mapping[str, list[Ref]]:
        refs = defaultdict(list)
        for ref in self.pruned.read:
            refs[ref.node].append(ref)
        return refs

    def run(self, block: Block, scope: Scope) -> list[Item]:
        for step in block.steps:
            if isinstance(step, Node):
                results = self._node(step, scope)
            elif isinstance(step, Choice):
                results = self._choice(step, scope)
            else:
                results = self._loop(step, scope)
            scope.update({ref: x for ref, x in results.items() if ref not in self.pruned.guards.tracer.given})
        return [self._value(ref, scope) for ref in block.results]

    def _value(self, ref: Ref, scope: Scope) -> Item:
        if ref not in scope:
            node = self.pruned.nodes.get(ref.node)
            made_by = f" ({node.op})" if node else ""
            raise RegraftError(f"{ref.node}{made_by} has no output {ref.slot}, or none that regraft can give")
        return scope[ref]

    def _node(self, node: Node, scope: Scope) -> dict[Ref, Item]:
        refs = operands(node, self.pruned)
        inputs = [self._value(ref, scope) for ref in refs]
        if node.op == "Merge":
            return {Ref(node.name): inputs[0], Ref(node.name, 1): self._position(node, refs[0])}
        if node.op in SWITCHES:
            return dict.fromkeys(self._read_of[node.name], inputs[0])
        if node.op in STRUCTURAL:
            return {Ref(node.name): inputs[0]}
        with self.g.layer(node.name, node.op):
            made = self.apply(self.g, node, *inputs)
            results = [made] if isinstance(made, Value | TensorList) else list(made)
        return {Ref(node.name, slot): x for slot, x in enumerate(results) if x is not None}

    def _position(self, merge: Node, ref: Ref) -> Value:
        return self.g.constant(merge.inputs.index(ref), "int32")

    def _choice(self, choice: Choice, scope: Scope) -> dict[Ref, Item]:
        g = self.g
        counted = [merge for merge in choice.merges if Ref(merge.name, 1) in self.pruned.read]

        def branch(slot: int) -> list[Item]:
            block = choice.branches[slot]
            taken = dict(zip(choice.merges, block.results, strict=True))
            return [*self.run(block, scope.new_child()), *(self._position(merge, taken[merge]) for merge in counted)]

        def from_slot(slot: int) -> list[Item]:
            if slot == len(choice.branches) - 1:
                return branch(slot)
            return carrying.cond(g, g.op("Equal", chosen, slot), partial(branch, slot), partial(from_slot, slot + 1))

        with g.layer(str(choice), "If"):
            chosen = _tensor(self._value(choice.predicate, scope))
            if choice.switch.op == "Switch":
                results = carrying.cond(g, _truth(g, chosen), partial(branch, 1), partial(branch, 0))
            else:
                results = from_slot(0)
        refs = [*(Ref(merge.name) for merge in choice.merges), *(Ref(merge.name, 1) for merge in counted)]
        return dict(zip(refs, results, strict=True))

    def _loop(self, loop: Loop, scope: Scope) -> dict[Ref, Item]:
        state = {ref: self._value(first, scope) for ref, first in loop.start.items()}

        def run(block: Block, values: Sequence[Item]) -> list[Item]:
            return self.run(block, scope.new_child(state | dict(zip(loop.carried, values, strict=True))))

        def condition(values: Sequence[Item]) -> Value:
            return _truth(self.g, _tensor(run(loop.condition, values)[0]))

        with self.g.layer(loop.name, "While"):
            start = [state[ref] for ref in loop.carried]
            collected = [(state[ref], write) for ref, write in loop.collected.items()]
            results = carrying.loop(self.g, start, condition, partial(run, loop.body), collected)
        final = state | dict(zip([*loop.carried, *loop.collected], results, strict=True))
        return {exit: final[variable] for exit, variable in loop.exits.items()}


def _tensor(item: Item) -> Value:
    if isinstance(item, TensorList):
        raise RegraftError("its condition is a list")
    return item


def _truth(g: Builder, flag: Value) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty. One bool is itself, at any rank."""
    if g.dtype(flag).kind != "b" and g.rank(flag):
        return g.op("Greater", g.op("Size", flag), 0)
    return g.cast(flag, bool)
