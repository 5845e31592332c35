"""Conditions and loops, for lowerings. Branches and bodies are Python functions that build with the same builder."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value

MAX_LOOP_NESTING = 6  # in a source: each level at least doubles the time that `loop` takes

Branch = Callable[[], Sequence[Value]]
Condition = Callable[[list[Value]], Value]
Body = Callable[[list[Value]], Sequence[Value]]


def cond(g: Builder, predicate: Value, then: Branch, otherwise: Branch) -> list[Value]:
    """If the predicate is known, only its branch is built, and the other may hold anything."""
    if (known := g.known(predicate)) is not None:
        return list((then if known.item() else otherwise)())
    yes, no = g.subgraph([], then), g.subgraph([], otherwise)
    results = [_either(a, b) for a, b in zip(yes.outputs, no.outputs, strict=True)]
    g.node("If", [predicate], [ir.AttrGraph("then_branch", yes), ir.AttrGraph("else_branch", no)], results)
    return results


def loop(g: Builder, start: Sequence[Value], condition: Condition, body: Body) -> list[Value]:
    """`while condition(values): values = body(values)`.

    The body is built several times. At first every value is taken to stay as it starts; those that prove not to are
    carried, with as much of their shapes as holds. So weights and constants that merely pass through stay known.

    Whatever more the body returns is stacked over the iterations, and follows the values in the result, unless the
    loop is known never to run.
    """
    first = _scalar(g, condition(list(start)))
    if (known := g.known(first)) is not None and not known.item():
        return list(start)
    carried: dict[int, Value] = {}
    while True:
        inner, after = _body(g, start, carried, condition, body)
        wider = {i: _either(carried.get(i, start[i]), y) for i, y in after.items()}
        if all(i in carried and wider[i].shape == carried[i].shape for i in wider):
            break
        carried = dict(sorted((carried | wider).items()))
    results = {i: _either(value, value) for i, value in carried.items()}
    stacks = [
        Value(type=y.type, shape=None if y.shape is None else ir.Shape([None, *y.shape]))
        for y in inner.outputs[1 + len(carried) :]
    ]
    if outputs := [*results.values(), *stacks]:
        g.node("Loop", [None, first, *(start[i] for i in carried)], [ir.AttrGraph("body", inner)], outputs)
    return [*(results.get(i, value) for i, value in enumerate(start)), *stacks]


def _body(
    g: Builder, start: Sequence[Value], carried: dict[int, Value], condition: Condition, body: Body
) -> tuple[ir.Graph, dict[int, Value]]:
    """One attempt at the body, and what becomes of each value that is carried or does not stay as it was."""
    inside = {i: _either(value, value) for i, value in carried.items()}
    before = [inside.get(i, value) for i, value in enumerate(start)]
    changed: dict[int, Value] = {}

    def step() -> list[Value]:
        made = list(body(list(before)))
        after, stacked = made[: len(start)], made[len(start) :]
        changed.update((i, y) for i, (x, y) in enumerate(zip(before, after, strict=True)) if i in inside or y is not x)
        return [_scalar(g, condition(after)), *(after[i] for i in inside), *stacked]

    counter, going = (Value(type=ir.TensorType(t), shape=ir.Shape([])) for t in (ir.DataType.INT64, ir.DataType.BOOL))
    return g.subgraph([counter, going, *inside.values()], step), changed


def _scalar(g: Builder, flag: Value) -> Value:
    return g.op("Reshape", g.cast(flag, np.bool_), [])


def _either(a: Value, b: Value) -> Value:
    """A new value of a type that holds for both."""
    if a.type != b.type:
        raise RegraftError(f"a value is {a.type} on one path and {b.type} on the other")
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Value(type=a.type)
    return Value(type=a.type, shape=ir.Shape([x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)]))
