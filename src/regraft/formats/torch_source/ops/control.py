"""Conditions and loops, as Python's own. ONNX's sequences are Python's lists."""

from collections.abc import Sequence

import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.formats.torch_source.counting import counters_and_limits, increment
from regraft.formats.torch_source.syntax import Expr, Statement, Var, expr, name, starred, torch
from regraft.formats.torch_source.translator import Number, Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported, holds
from regraft.graph.common import GUARD, Value, layer_of, static_shape


@translates("If")
def condition(t: Translator, predicate: Value, *, then_branch: ir.Graph, else_branch: ir.Graph) -> list[Var]:
    test = t.number(predicate)
    results = [Var("result", holds(y), mutable=True) for y in t.node.outputs]
    bodies = []
    for branch in (then_branch, else_branch):
        with t.nested() as body:
            t.translate(branch)
            _assign(t, results, [t(y) for y in branch.outputs])
        bodies.append(body)
    t.body.append(Statement("if", (), expr(test), tuple(bodies)))
    return results


@translates("Loop")
def loop(t: Translator, trips: Value | None, first: Value, *start: Value, body: ir.Graph) -> list[Expr | Array]:
    """The graph has one form of loop, `while going`. It has no trip count: a counter is a value like any other."""
    if trips is not None or body.inputs[0].uses() or body.inputs[1].uses():
        raise Unsupported("it has a trip count")
    counters, limits = counters_and_limits(t, body, first, start)
    step = Var("step", "number")
    carried = {
        k: _carrier(t, x, body.inputs[k + 2], body.outputs[k + 1]) for k, x in enumerate(start) if k not in counters
    }
    for k, x in enumerate(body.inputs[2:]):
        t.terms[x] = _term(t, carried.get(k, step))
    updates = {var: (start[k], body.outputs[k + 1]) for k, var in carried.items()}  # the first value, and the next
    going = Var("going", "number", mutable=True)
    if not counters:
        updates[going] = first, body.outputs[0]
    statements, stacks = _body(t, body, updates, body.outputs[len(start) + 1 :])
    if not counters:
        t.body.append(Statement("while", (), going, (statements,)))
        return [*(_term(t, var) for var in carried.values()), *stacks]
    stop = t.let_number(_least(t, limits), "steps")
    is_whole = all(t.numbers(limit) is not None for limit in limits)  # to TorchScript, an `item()` may be a float
    t.body.append(Statement("for", (step,), name("range")(stop if is_whole else name("int")(stop)), (statements,)))
    done = t.array([t.let_number(name("max")(stop, 0), "steps")]).reshape(())
    return [*(_term(t, carried[k]) if k in carried else done for k in range(len(start))), *stacks]


def _body(
    t: Translator, body: ir.Graph, updates: dict[Var, tuple[Value, Value]], items: Sequence[Value]
) -> tuple[list[Statement], list[Expr]]:
    """Start the variables. Returns the statements of one iteration, and the stack of each of its `items`."""

    def values(side: int) -> list[Expr]:
        return [expr(t.number(x[side])) if var.holds == "number" else t(x[side]) for var, x in updates.items()]

    t.body += [Statement("start", (var,), x) for var, x in zip(updates, values(0), strict=True)]
    scans = {Var("outputs", "list", mutable=True): y for y in items}
    t.body += [Statement("assign", (var,), expr([])) for var in scans]
    with t.nested() as statements:
        t.translate(body, [*body.outputs[1:], body.outputs[0]])
        t.body += [Statement("append", (var,), var.append(t(y))) for var, y in scans.items()]
        _assign(t, list(updates), values(1))
    return statements, [_stacked(t, var, y) for var, y in scans.items()]


def _stacked(t: Translator, items: Var, item: Value) -> Expr:
    """`torch.stack` refuses a loop that never ran. Where an item's shape is known, the result is then empty."""
    if (shape := static_shape(item)) is None or t.known(t.node.inputs[1]) is not None:
        return torch.stack(items)
    return Expr("choice", "", [torch.stack(items), items, t.new("zeros", item, (0, *shape))])


def _least(t: Translator, limits: Sequence[Value]) -> Number:
    bounds = list(dict.fromkeys(map(t.number, limits)))
    return min(bounds) if len(bounds) == 1 or all(isinstance(n, int) for n in bounds) else name("min")(*bounds)


def _carrier(t: Translator, start: Value, inside: Value, after: Value) -> Var:
    """Only a count is one of Python's numbers. Anything else might overflow, which those would not."""
    if t.numbers(start) is not None and increment(t, inside, after) is not None:
        return Var("count", "number", mutable=True)
    return Var("items" if holds(inside) == "list" else "state", holds(inside), mutable=True)


def _term(t: Translator, var: Var) -> Expr | Array:
    return t.array([var]).reshape(()) if var.holds == "number" else var


def _assign(t: Translator, targets: Sequence[Var], values: Sequence[Expr]) -> None:
    """Give all targets their values at once. Where it is safe, the statement that makes a value assigns it."""
    values = [t.let(x, "", var.holds) if x.parts else x for var, x in zip(targets, values, strict=True)]
    waiting = {}
    for target, value in zip(targets, values, strict=True):
        at = next((at for at, statement in enumerate(t.body) if value in statement.targets), None)
        once = isinstance(value, Var) and not value.mutable and values.count(value) == 1 and target not in values
        if at is not None and once and not any(target in later.reads() for later in t.body[at + 1 :]):
            t.body[at].targets = tuple(target if var is value else var for var in t.body[at].targets)
            for later in t.body[at + 1 :]:
                later.rewrite({value: target})
        elif value is not target:
            waiting[target] = value
    for target, value in waiting.items():
        if value in waiting:
            waiting[target] = Var("previous", target.holds)
            t.body.append(Statement("assign", (waiting[target],), value))  # type: ignore[arg-type]
    t.body += [Statement("assign", (target,), value) for target, value in waiting.items()]


@translates("SequenceEmpty", "SequenceConstruct")
def new_list(t: Translator, *xs: Value) -> Expr:
    return expr([t(x) for x in xs])


@translates("SequenceInsert")
def insert(t: Translator, items: Value, x: Value, position: Value | None = None) -> Expr:
    if position is None:
        return expr([starred(t(items)), t(x)])
    at = t.number(position)
    return expr([starred(t(items)[:at]), t(x), starred(t(items)[at:])])


@translates("SequenceErase")
def erase(t: Translator, items: Value, position: Value | None = None) -> Expr:
    if position is None:
        return t(items)[:-1]
    at = t.number(position)
    return t(items)[:at] + t(items)[at:][1:]


@translates("SequenceAt")
def item(t: Translator, items: Value, position: Value) -> Expr:
    return t(items)[t.number(position)]


@translates("SequenceLength")
def length(t: Translator, items: Value) -> Array:
    return t.array([t.let_number(name("len")(t(items)), "count")]).reshape(())


@translates("ConcatFromSequence")
def join(t: Translator, items: Value, *, axis: int, new_axis: int = 0) -> Expr:
    return (torch.stack if new_axis else torch.cat)(t(items), dim=axis or None)


@translates("SplitToSequence")
def split(t: Translator, x: Value, lengths: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Expr:
    if lengths is None:
        return name("list")(t(x).split(1, axis) if keepdims else t(x).unbind(axis))
    return name("list")(t(x).split(t.sizes(lengths) if t.rank(lengths) else t.number(lengths), axis))


@translates(GUARD)
def guard(t: Translator, x: Value, ok: Value, *, message: str) -> Expr:
    helper = "checked_sizes" if t.is_number(ok, [ok]) else "checked"
    return name(helper)(t(x), t.operand(ok, [ok]), f"{layer_of(t.node).name}: {message}")
