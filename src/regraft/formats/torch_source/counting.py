"""Recognise the loops that only count, as `for step in range(n)` does."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from regraft.formats.torch_source.value_facts import Facts
from regraft.graph.common import Value, argument_of, made_by, static_shape


def increment(t: Facts, inside: Value, after: Value) -> int | None:
    """The constant that an iteration adds to a loop's integer variable, if that is all that it does to it."""
    node = made_by(copied(after), "Add")
    if node is None or node.inputs[0] is not inside or static_shape(inside) != ():
        return None
    step = t.known(node.inputs[1])
    return None if step is None or step.ndim or step.dtype.kind != "i" else int(step)


def counters_and_limits(t: Facts, body: ir.Graph, first: Value, start: Sequence[Value]) -> tuple[set[int], list[Value]]:
    """If the loop only counts up from 0 to limits that it does not change: its counters, and those limits."""
    pairs = enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False))
    counters = {k for k, (x, y) in pairs if increment(t, x, y) == 1 and _is_zero(t, start[k])}
    counts = {copied(body.outputs[k + 1]) for k in counters}
    limits = _limits(t, body.outputs[0], counts.__contains__)
    # The first test must be the same one: otherwise the loop may run once even if a limit is 0.
    before = _limits(t, first, lambda x: _is_zero(t, x))
    if not limits or before is None or any(limit.graph is body for limit in limits):
        return set(), []
    unsure = {limit for limit in limits if (known := t.known(limit)) is None or not known.item() > 0}
    return (counters, limits) if unsure == set(before) else (set(), [])


def _limits(t: Facts, test: Value, is_count: Callable[[Value], bool]) -> list[Value] | None:
    """Of a test such as `count < a and count < b`. Parts that are known to hold are left out."""
    if (known := t.known(test)) is not None:
        return [] if known.all() else None
    node = copied(test).producer()
    given = [] if node is None else [x for x in node.inputs if x is not None]
    if node is not None and node.op_type == "And":
        left, right = (_limits(t, x, is_count) for x in given)
        return None if left is None or right is None else left + right
    return given[1:] if node is not None and node.op_type == "Less" and is_count(given[0]) else None


def _is_zero(t: Facts, value: Value) -> bool:
    return (known := t.known(value)) is not None and not known.any()


def copied(value: Value) -> Value:
    return argument_of(value, "Identity") or value
