"""Inline a subgraph and those that it calls, as one graph of TensorFlow 1's kind, which the driver walks.

IF becomes a Switch and Merges, WHILE becomes a frame, and a composite op becomes its decomposition. Every variable goes
through each branch and loop beside the operands. Those that are left alone there are pruned again.
"""

from collections.abc import Callable, Mapping, Sequence

from regraft.core.dataflow import Node, Ref
from regraft.formats.tflite.lowering import variables
from regraft.formats.tflite.lowering.scopes import Handle, Operand, Scope, misfit, only_refs
from regraft.formats.tflite.network import Operator, Subgraph
from regraft.lower.dataflow import STRUCTURAL

MAX_CALL_DEPTH = 32

_DRIVERS_OPS = frozenset([*STRUCTURAL, "Const"])


def inline(scope: Scope, subgraph: Subgraph, arguments: Sequence[Operand]) -> list[Operand]:
    """Add the subgraph's nodes, and return its outputs."""
    scope.table.spend(len(subgraph.operators) + len(subgraph.inputs) + len(subgraph.outputs))
    scope.operands.update(zip(subgraph.inputs, arguments, strict=True))
    for op in subgraph.operators:
        HANDLERS.get(op.type, _ordinary)(scope, op)
    return list(map(scope.operand, subgraph.outputs))


def call(scope: Scope, op: Operator, role: str, arguments: Sequence[Operand], results: int) -> list[Operand]:
    """Inline the subgraph that has this role for `op`, which expects so many `results`."""
    callee = scope.table.callee(op, role)
    if (len(callee.inputs), len(callee.outputs)) != (len(arguments), results):
        found = f"{len(callee.inputs)} inputs and {len(callee.outputs)} outputs"
        raise misfit(op, f"its {role} subgraph has {found}, and needs {len(arguments)} and {results}")
    if scope.depth > MAX_CALL_DEPTH:
        raise misfit(op, f"its subgraph calls itself, or lies over {MAX_CALL_DEPTH} calls deep")
    return inline(scope, callee, arguments)


def _ordinary(scope: Scope, op: Operator) -> None:
    operands, name = scope.arguments(op), scope.name(op)
    inputs, problems = only_refs(operands), [f"{x.name}: {x.problem}" for x in op.outputs if x.problem]
    if len(inputs) < len(operands):
        problems.append("it is not supported on a variable or a table")
    for handle in (x for x in operands if isinstance(x, Handle)):  # it may assign them, so later reads must stop too
        scope.latest.update((x, Ref(name)) for x in scope.latest if isinstance(x, Handle) and x.name == handle.name)
    kind = f"custom {op.type}" if op.type in _DRIVERS_OPS else op.type
    scope.table.add(Node(name, kind, tuple(inputs), scope.control, op.options, problem=tuple(problems[:1])))
    scope.table.operators[name] = op
    scope.define(op, [Ref(name, slot) for slot in range(len(op.outputs))])
    states = enumerate(variables.states_of(op), len(op.outputs))
    scope.latest.update((tensor, Ref(name, slot)) for slot, tensor in states if tensor in scope.latest)


def _call_once(scope: Scope, op: Operator) -> None:
    """It has been inlined already, to find the variables' starting values."""
    if scope.depth:
        raise misfit(op, "it is supported only in the subgraph that runs")


def _composite(scope: Scope, op: Operator) -> None:
    results = enumerate(call(scope.inner(), op, "decomposition", scope.arguments(op), len(op.outputs)))
    scope.define(op, [scope.result(op, slot, "Identity", x) if isinstance(x, Ref) else x for slot, x in results])


def _stem(op: Operator) -> str:
    """How the names of an op's plumbing begin."""
    return op.outputs[0].name if op.outputs else op.type


def _same_handle(op: Operator, first: Operand, second: Operand) -> Operand:
    if first != second:
        raise misfit(op, "which variable it gives depends on the run")
    return first


def _if(scope: Scope, op: Operator) -> None:
    table, stem, arguments = scope.table, _stem(op), scope.arguments(op)
    if not arguments or not isinstance(flag := arguments[0], Ref):
        raise misfit(op, "it has no condition")
    switch = table.add_plumbing(f"{stem}/switch", "Switch", [flag, flag], scope.control)
    anchors = (table.add_plumbing(f"{stem}/branch", "Identity", [Ref(switch.node, slot)]) for slot in (0, 1))
    otherwise, then = (scope.branch(anchor, scope.latest) for anchor in anchors)

    def ends(no: Ref, yes: Ref) -> list[Ref]:
        sides = ((no, otherwise), (yes, then))
        return [table.add_plumbing(f"{stem}/result", "Identity", [x], side.control) for x, side in sides]

    def merged(slot: int, no: Operand, yes: Operand) -> Operand:
        if isinstance(no, Ref) and isinstance(yes, Ref):
            return scope.result(op, slot, "Merge", *ends(no, yes))
        return _same_handle(op, no, yes)

    nos = call(otherwise, op, "else", arguments[1:], len(op.outputs))
    yeses = call(then, op, "then", arguments[1:], len(op.outputs))
    for variable, before in scope.latest.items():
        if (after := (otherwise.latest[variable], then.latest[variable])) != (before, before):
            scope.latest[variable] = table.add_plumbing(f"{stem}/variable", "Merge", ends(*after))
    scope.define(op, [merged(slot, *pair) for slot, pair in enumerate(zip(nos, yeses, strict=True))])


class _Loop:
    """The slots of a loop are its operands, and then all variables. Those that hold no handle go around it."""

    def __init__(self, scope: Scope, op: Operator) -> None:
        self._scope, self._op, self._table, self._stem = scope, op, scope.table, _stem(op)
        self._count = len(arguments := scope.arguments(op))
        self._start = [*arguments, *scope.latest.values()]
        self._carried = {slot: x for slot, x in enumerate(self._start) if isinstance(x, Ref)}
        if not self._carried:
            raise misfit(op, "nothing changes from one iteration to the next")

    def inline(self) -> None:
        table, stem = self._table, self._stem
        nexts = {slot: Ref(table.fresh(f"{stem}/next")) for slot in self._carried}
        frame, merges = table.fresh(f"{stem}/frame"), {}
        for slot, first in self._carried.items():
            enter = table.add_plumbing(f"{stem}/enter", "Enter", [first], self._scope.control, frame_name=frame)
            merges[slot] = table.add_plumbing(f"{stem}/merge", "Merge", [enter, nexts[slot]])
        going = self._condition(merges)
        switches = {slot: table.add_plumbing(f"{stem}/switch", "Switch", [x, going]) for slot, x in merges.items()}
        body, after = self._call("body", {slot: Ref(x.node, 1) for slot, x in switches.items()}, self._count)
        for slot, result in enumerate(after):
            if slot in nexts and isinstance(result, Ref):
                table.add(Node(nexts[slot].node, "NextIteration", (result,), body.control, added=True))
            else:
                _same_handle(self._op, self._start[slot], result)
        self._leave(switches, after)

    def _condition(self, merges: Mapping[int, Ref]) -> Ref:
        inner, (flag, *latest) = self._call("cond", merges, 1)
        if not isinstance(flag, Ref) or latest != [x for slot, x in merges.items() if slot >= self._count]:
            raise misfit(self._op, "its condition must give a flag, and assign no variable")
        return self._table.add_plumbing(f"{self._stem}/going", "LoopCond", [flag], inner.control)

    def _call(self, role: str, carried: Mapping[int, Ref], results: int) -> tuple[Scope, list[Operand]]:
        """The call's scope, and its results followed by the variables."""
        now = [carried.get(slot, x) for slot, x in enumerate(self._start)]
        anchor = self._table.add_plumbing(f"{self._stem}/{role}", "Identity", [next(iter(carried.values()))])
        inner = self._scope.branch(anchor, dict(zip(self._scope.latest, only_refs(now[self._count :]), strict=True)))
        return inner, [*call(inner, self._op, role, now[: self._count], results), *inner.latest.values()]

    def _leave(self, switches: Mapping[int, Ref], after: Sequence[Operand]) -> None:
        scope, op = self._scope, self._op
        for slot, variable in enumerate(scope.latest, self._count):
            if after[slot] != Ref(switches[slot].node, 1):
                scope.latest[variable] = self._table.add_plumbing(f"{self._stem}/variable", "Exit", [switches[slot]])
        operands = enumerate(self._start[: self._count])
        scope.define(op, [scope.result(op, at, "Exit", switches[at]) if at in switches else x for at, x in operands])


HANDLERS: dict[str, Callable[[Scope, Operator], None]] = variables.HANDLERS | {
    "CALL_ONCE": _call_once,
    "IF": _if,
    "STABLEHLO_COMPOSITE": _composite,
    "WHILE": lambda scope, op: _Loop(scope, op).inline(),
}
