"""Match the ops that lead to a value.

A pattern is `(op, *inputs)`. An input is a pattern, a list of patterns of which any will do, a number that a constant
must be close to, or a name. A name takes any value, and the same one wherever it stands. A pattern may leave out an
op's last inputs, such as a Reshape's target, and the caller must then check those.
"""

import math
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from regraft.formats.torch_source.value_facts import Facts
from regraft.graph.common import Value, made_by

Pattern = object  # a tuple, a list, a number or a name, as above
Found = dict[str, Value]

_COMMUTATIVE = ("Add", "Mul", "Max", "Min")


def match(t: Facts, pattern: Pattern, value: Value) -> Found | None:
    return next(matches(t, pattern, value, {}), None)


def matches(t: Facts, pattern: Pattern, value: Value | None, found: Found) -> Iterator[Found]:
    """`("=", name, pattern)` also names what the pattern matched."""
    if value is None:
        return
    if isinstance(pattern, str):
        if found.get(pattern, value) is value:
            yield {**found, pattern: value}
    elif isinstance(pattern, list):
        for option in pattern:
            yield from matches(t, option, value, found)
    elif not isinstance(pattern, tuple):
        assert isinstance(pattern, int | float), pattern
        number = t.literal(value)
        if number is not None and not value.shape and math.isclose(number, pattern, rel_tol=2e-7):
            yield found
    elif pattern[0] == "=":
        yield from _all(t, pattern[1:], [value, value], found)
    elif (node := made_by(value, pattern[0])) is not None:
        for inputs in _orders(node, len(pattern) - 1):
            yield from _all(t, pattern[1:], inputs, found)


def _orders(node: ir.Node, count: int) -> list[Sequence[Value | None]]:
    """The ways to set a node's inputs against a pattern of `count`. A third term of a Max must not go unseen."""
    if node.op_type in _COMMUTATIVE:
        return [node.inputs, node.inputs[::-1]] if len(node.inputs) == count else []
    return [node.inputs] if len(node.inputs) >= count else []


def _all(t: Facts, patterns: Sequence[Pattern], values: Sequence[Value | None], found: Found) -> Iterator[Found]:
    if not patterns:
        yield found
        return
    for more in matches(t, patterns[0], values[0], found):
        yield from _all(t, patterns[1:], values[1:], more)


def only_use(value: Value) -> bool:
    """Whether one op alone reads it, apart from those that only ask for its shape."""
    readers = [node for node, _ in value.uses() if node.op_type != "Shape"]
    return len(readers) == 1 and not value.is_graph_output()
