"""Build the blocks of a schedule."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.traversal import reach
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.dataflow import list_control_flow
from regraft.lower.dataflow.pruning import Pruned
from regraft.lower.dataflow.schedule import Block, Choice, Loop, Scheduler, Writes, operands
from regraft.lower.dataflow.tensor_lists import Item, TensorList
from regraft.lower.dataflow.tracer import STRUCTURAL, SWITCHES

MAX_BUILT_NESTING = 24  # protobuf does not parse an ONNX file that nests much deeper
_LONGEST_LADDER = 8

Scope = ChainMap[Ref, Item]
Arm = Callable[[], list[Item]]
Apply = Callable[[Node, Sequence[Item]], Sequence[Item | None]]


def walk(g: Builder, pruned: Pruned, given: Mapping[Ref, Value], apply: Apply, writes: Writes) -> dict[Ref, Value]:
    """The tensors outside any branch or loop, in the order of computing. `given` has a value for each of `pruned.fed`.

    `apply(node, inputs)` returns the results of an ordinary node, with None for what it cannot give.
    `writes` tells which nodes write to lists, so that a loop can collect their items in linear time.
    """
    walker, scope = _Walker(g, pruned, apply), Scope(dict(given))
    results = walker.run(Scheduler(pruned, writes).block(pruned.outputs), scope)
    for ref, result in zip(pruned.outputs, results, strict=True):
        if isinstance(result, TensorList):
            raise RegraftError(f"{ref} is a list of tensors", "fetch the op that stacks it")
    return {ref: x for ref, x in scope.items() if isinstance(x, Value) and pruned.guards.of(ref) == frozenset()}


def walk_in_order(g: Builder, pruned: Pruned, given: Mapping[Ref, Value], apply: Apply) -> dict[Ref, Value]:
    """The same for a graph with no control flow, whose nodes are built in the order in which they are listed."""
    walker, scope = _Walker(g, pruned, apply), Scope(dict(given))
    for node in pruned.nodes.values():
        scope.update({ref: x for ref, x in walker.ordinary(node, scope).items() if ref not in given})
    walker.run(Block((), pruned.outputs, ()), scope)  # refuses an output that its node did not give
    return {ref: x for ref, x in scope.items() if isinstance(x, Value)}


@dataclass
class _Walker:
    g: Builder
    pruned: Pruned
    apply: Apply
    depth: int = 0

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
        if node.op not in STRUCTURAL:
            return self.ordinary(node, scope)
        refs = operands(node, self.pruned)
        inputs = [self._value(ref, scope) for ref in refs]
        if node.op == "Merge":
            return {Ref(node.name): inputs[0], Ref(node.name, 1): self._position(node, refs[0])}
        if node.op in SWITCHES:
            return dict.fromkeys(self.pruned.results[node.name], inputs[0])
        return {Ref(node.name): inputs[0]}

    def ordinary(self, node: Node, scope: Scope) -> dict[Ref, Item]:
        inputs = [self._value(ref, scope) for ref in node.inputs]
        return {Ref(node.name, slot): x for slot, x in enumerate(self.apply(node, inputs)) if x is not None}

    def _position(self, merge: Node, ref: Ref) -> Value:
        return self.g.constant(merge.inputs.index(ref), "int32")

    def _choice(self, choice: Choice, scope: Scope) -> dict[Ref, Item]:
        g = self.g
        with g.layer(str(choice), "If"):
            chosen = _tensor(self._value(choice.predicate, scope))
            arms: list[Arm] = [partial(self._branch, choice, slot, scope) for slot in range(len(choice.branches))]
            if choice.switch.op != "Switch":
                outside = g.op("Less", chosen, 0)  # any index out of range takes the last branch
                results = self._tree(g.op("Where", outside, len(arms) - 1, chosen), arms)
            elif _rungs(choice) > _LONGEST_LADDER:
                flags, arms = self._ladder(choice, scope)
                results = self._tree(_first_true(g, flags), arms)
            else:
                results = self._cond(_truth(g, chosen), arms[1], arms[0])
        return dict(zip(self._results_of(choice), results, strict=True))

    def _results_of(self, choice: Choice) -> list[Ref]:
        positions = (Ref(merge.name, 1) for merge in choice.merges)
        return [*(Ref(merge.name) for merge in choice.merges), *(ref for ref in positions if ref in self.pruned.read)]

    def _branch(self, choice: Choice, slot: int, scope: Scope) -> list[Item]:
        return self._with_positions(choice, slot, self.run(choice.branches[slot], scope.new_child()))

    def _with_positions(self, choice: Choice, slot: int, results: list[Item]) -> list[Item]:
        taken = zip(choice.merges, choice.branches[slot].results, strict=True)
        return [*results, *(self._position(x, ref) for x, ref in taken if Ref(x.name, 1) in self.pruned.read)]

    def _cond(self, flag: Value, then: Arm, otherwise: Arm) -> list[Item]:
        if self.depth >= MAX_BUILT_NESTING:
            raise RegraftError("branches nest too deeply", f"at most {MAX_BUILT_NESTING} levels are supported")
        self.depth += 1
        try:
            return list_control_flow.cond(self.g, flag, then, otherwise)
        finally:
            self.depth -= 1

    def _tree(self, index: Value, arms: Sequence[Arm], first: int = 0) -> list[Item]:
        """The results of one of `arms`, which are counted from `first`. Halving them keeps the nesting shallow."""
        if len(arms) == 1:
            return arms[0]()
        half = len(arms) // 2
        low, high = (
            partial(self._tree, index, arms[:half], first),
            partial(self._tree, index, arms[half:], first + half),
        )
        return self._cond(self.g.op("Less", index, first + half), low, high)

    def _ladder(self, choice: Choice, scope: Scope) -> tuple[list[Value], list[Arm]]:
        """The conditions of an `if`, `elif`, ..., `else`, and its branches."""
        flag = _truth(self.g, _tensor(self._value(choice.predicate, scope)))
        then, block = partial(self._branch, choice, 1, scope), choice.branches[0]
        if (rung := _next_rung(choice)) is None:
            return [flag], [then, partial(self._branch, choice, 0, scope)]
        at, inside = block.steps.index(rung), scope.new_child()
        self.run(Block(block.steps[:at], (), ()), inside)
        flags, arms = self._ladder(rung, inside)

        def finished(arm: Arm) -> list[Item]:
            made = inside.new_child(dict(zip(self._results_of(rung), arm(), strict=True)))
            return self._with_positions(choice, 0, self.run(replace(block, steps=block.steps[at + 1 :]), made))

        return [flag, *flags], [then, *(partial(finished, arm) for arm in arms)]

    def _loop(self, loop: Loop, scope: Scope) -> dict[Ref, Item]:
        state = {ref: self._value(first, scope) for ref, first in loop.start.items()}

        def run(block: Block, values: Sequence[Item]) -> list[Item]:
            return self.run(block, scope.new_child(state | dict(zip(loop.carried, values, strict=True))))

        def condition(values: Sequence[Item]) -> Value:
            return _truth(self.g, _tensor(run(loop.condition, values)[0]))

        with self.g.layer(loop.name, "While"):
            start = [state[ref] for ref in loop.carried]
            collected = [(state[ref], write) for ref, write in loop.collected.items()]
            results = list_control_flow.loop(self.g, start, condition, partial(run, loop.body), collected)
        final = state | dict(zip([*loop.carried, *loop.collected], results, strict=True))
        return {exit: final[variable] for exit, variable in loop.exits.items()}


def _next_rung(choice: Choice) -> Choice | None:
    """The condition that a branch for false consists of, if it computes nothing else."""
    steps = choice.branches[0].steps
    busy = [step for step in steps if not isinstance(step, Node) or step.op not in (*STRUCTURAL, "Const")]
    return busy[0] if len(busy) == 1 and isinstance(busy[0], Choice) and busy[0].switch.op == "Switch" else None


def _rungs(choice: Choice) -> int:
    return len(reach([choice], lambda rung: filter(None, [_next_rung(rung)])))


def _first_true(g: Builder, flags: Sequence[Value]) -> Value:
    index = g.constant(len(flags))
    for position, flag in reversed(list(enumerate(flags))):
        index = g.op("Where", g.op("Reshape", flag, []), position, index)
    return index


def _tensor(item: Item) -> Value:
    if isinstance(item, TensorList):
        raise RegraftError("its condition is a list")
    return item


def _truth(g: Builder, flag: Value) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty. One bool is itself, at any rank."""
    if g.dtype(flag).kind != "b" and g.rank(flag):
        return g.op("Greater", g.op("Size", flag), 0)
    return g.cast(flag, bool)
