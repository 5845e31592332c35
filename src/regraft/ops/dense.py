"""Dense layers, and products of matrices and vectors."""

import string
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.einsum_equations import labels_of, subscripts_of
from regraft.graph.formulas import Term
from regraft.graph.type_inference import Misfit
from regraft.ops.layout import CHANNELS_FIRST, Layout
from regraft.ops.operands import ranked
from regraft.ops.shapes import flatten, move_axis, unsqueeze


def dense(g: Builder, x: Value, kernel: Value, bias: Value | None = None) -> Value:
    """A dense layer on the last axis. `kernel` is (in, out)."""
    y = g.op("MatMul", x, kernel)
    return y if bias is None else g.op("Add", y, bias)


def flat_dense(
    g: Builder, x: Value, kernel: Value, bias: Value | None = None, *, axis: int = 1, outputs_first: bool = True
) -> Value:
    """A dense layer on all axes from `axis` on, taken as one. `kernel` is (out, in), or else (in, out)."""
    rows = flatten(g, x, axis)
    y = g.op("Gemm", rows, kernel, bias, transB=outputs_first)
    return y if axis == 1 else g.op("Reshape", y, g.ints([*g.sizes(x)[:axis], g.size(y, 1)]))


def add_bias(g: Builder, x: Value, bias: Value, *, layout: Layout) -> Value:
    if x.shape is not None and bias.shape is not None and g.rank(x) > 1 and g.rank(bias) == 1:
        channels, biases = g.shape(x)[1 if layout is CHANNELS_FIRST else -1], g.shape(bias)[0]
        if len({channels, biases} - {None}) > 1:
            raise Misfit(f"an input with {channels} channels does not fit {biases} biases")
    if layout is CHANNELS_FIRST:
        bias = unsqueeze(g, ranked(g, bias, 1), range(1, g.rank(x) - 1))
    return g.op("Add", x, bias)


def matmul(g: Builder, a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """The product of the last two axes. Those before them broadcast."""
    return g.op("MatMul", move_axis(g, a, -1, -2) if transpose_a else a, move_axis(g, b, -1, -2) if transpose_b else b)


def tensordot(g: Builder, a: Value, b: Value, axes_a: Sequence[int], axes_b: Sequence[int]) -> Value:
    """Sum over these pairs of axes. The result has the other axes of `a`, and then those of `b`."""
    if (list(axes_a), list(axes_b), g.rank(b)) == ([g.rank(a) - 1], [0], 2):
        return g.op("MatMul", a, b)
    left, right = string.ascii_lowercase[: g.rank(a)], list(string.ascii_lowercase[g.rank(a) :][: g.rank(b)])
    for first, second in zip(axes_a, axes_b, strict=True):
        right[second] = left[first]
    kept = "".join(label for label in [*left, *right] if (label in left) != (label in right))
    return einsum(g, f"{left},{''.join(right)}->{kept}", a, b)


def einsum(g: Builder, equation: str, *xs: Value) -> Value:
    """ONNX wants lower-case labels, and as many axes under each ellipsis. It infers little more than the rank."""
    left, right = subscripts_of(equation)
    equation = f"{','.join(left)}->{right}"
    spare = (letter for letter in string.ascii_lowercase if letter not in equation)
    equation = equation.translate({ord(c): next(spare) for c in sorted(set(equation)) if c.isupper()})
    if any(x.shape is None for x in xs):
        return g.op("Einsum", *xs, equation=equation)
    left, right = subscripts_of(equation)
    operands, found = list(zip(left, xs, strict=True)), defaultdict(list)
    for subscripts, x in operands:
        for label, size in zip(labels_of(subscripts, g.rank(x)), g.shape(x), strict=True):
            found[label].append(size)
    hidden, aligned = sum(not label.isalpha() for label in found), []
    for subscripts, x in operands:
        at = subscripts.find("...")
        missing = hidden - (g.rank(x) - len(subscripts) + 3) if at >= 0 else 0
        aligned.append(unsqueeze(g, x, range(at, at + missing)))
    y = g.op("Einsum", *aligned, equation=equation)
    y.shape, rank = None, len(right.replace("...", "")) + hidden
    return g.declare(y, tuple(_broadcast(found[label]) for label in labels_of(right, rank)))


def _broadcast(sizes: list[int | None]) -> int | None:
    return next((size for size in sizes if size not in (None, 1)), None if None in sizes else 1)


def cross(g: Builder, a: Value, b: Value) -> Value:
    def rolled(x: Value, steps: int) -> Term:
        return Term(g, g.op("Gather", x, np.roll(np.arange(3), -steps), axis=-1))

    return (rolled(a, 1) * rolled(b, 2) - rolled(a, 2) * rolled(b, 1)).value
