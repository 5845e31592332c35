"""Complex numbers, and Fourier transforms over the last axes.

ONNX has no arithmetic on complex dtypes. A complex tensor is therefore a node that marks two real ones as its parts,
and that the functions here look through. It cannot be fed or fetched.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import DType
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of, onnx_type
from regraft.graph.formulas import Term, compute, larger
from regraft.graph.numpy_ops import REARRANGING
from regraft.ops.shapes import count_to, full_like
from regraft.ops.sizes import Size, fixed
from regraft.ops.slicing import part


def complex_of(g: Builder, real: Value, imaginary: Value | None = None) -> Value:
    imaginary = full_like(g, real, 0) if imaginary is None else imaginary
    dtype = onnx_type(np.result_type(g.dtype(real), np.complex64))
    z = Value(type=ir.TensorType(dtype), shape=None if real.shape is None else real.shape.copy())
    g.node("Complex", [real, imaginary], [], [z])
    return z


def parts_of(g: Builder, z: Value) -> list[Value]:
    node = z.producer()
    if node is not None and node.op_type == "Complex":
        return [x for x in node.inputs if x is not None]
    if (known := g.known(z)) is not None:
        return [g.constant(known.real.copy()), g.constant(known.imag.copy())]
    if node is None or node.op_type not in (*REARRANGING, "Pad"):
        raise RegraftError("a complex tensor must come from a transform or from its parts", "feed the real tensors")
    inputs = [parts_of(g, x) if x is not None and g.dtype(x).kind == "c" else [x, x] for x in node.inputs]
    results = (
        g.ops(node.op_type, len(node.outputs), *side, **attributes_of(node)) for side in zip(*inputs, strict=True)
    )
    return [outputs[node.outputs.index(z)] for outputs in results]


def magnitude(g: Builder, z: Value) -> Value:
    real, imaginary = (Term(g, x) for x in parts_of(g, z))
    return (real * real + imaginary * imaginary).op("Sqrt").value


def cast(g: Builder, x: Value, target: DType) -> Value:
    """Either type may be complex. A cast from that to a real one keeps the real part."""
    source = g.dtype(x)
    if source.kind != "c" and target.kind != "c":
        return g.cast(x, target)
    parts = parts_of(g, x) if source.kind == "c" else [x]
    if target.kind != "c":
        return g.cast(parts[0], target)
    return complex_of(g, *(g.cast(part, np.finfo(target).dtype) for part in parts))


def _quotient(a: Term, b: Term, c: Term, d: Term) -> tuple[Term, Term]:
    """In float64, so that the squares of float32 parts neither overflow nor vanish."""
    p, q, r, s = (x.cast(np.float64) for x in (a, b, c, d))
    norm = r * r + s * s
    return ((p * r + q * s) / norm).like(a), ((q * r - p * s) / norm).like(a)


# From the real and imaginary parts of each operand to those of the result.
_ARITHMETIC: dict[str, Callable[..., tuple[Term, Term]]] = {
    "add": lambda a, b, c, d: (a + c, b + d),
    "div": _quotient,
    "exp": lambda a, b: (a.op("Exp") * b.op("Cos"), a.op("Exp") * b.op("Sin")),
    "mul": lambda a, b, c, d: (a * c - b * d, a * d + b * c),
    "neg": lambda a, b: (-a, -b),
    "sub": lambda a, b, c, d: (a - c, b - d),
}


def complex_arithmetic(g: Builder, name: str, *operands: Value) -> Value:
    return complex_of(g, *compute(g, _ARITHMETIC[name], *(x for z in operands for x in parts_of(g, z))))


def _transform(g: Builder, parts: list[Value], axis: int, inverse: bool = False) -> list[Value]:
    """One axis, counted from the end. In float32, ONNX Runtime's transform of most lengths loses three digits."""
    shape, dtype = g.shape(parts[0]), g.dtype(parts[0])
    pairs = g.op("Concat", *(g.op("Unsqueeze", x, [0, -1]) for x in parts), axis=-1)  # DFT wants a batch
    y = g.op("DFT", g.cast(pairs, np.float64), axis=len(shape) + axis + 1, inverse=inverse)
    y = g.op("Squeeze", g.cast(g.declare(y, (1, *shape, 2)), dtype), [0])
    return [g.op("Gather", y, index, axis=-1) for index in (0, 1)]


def _fitted(g: Builder, x: Value, axis: int, length: Size) -> Value:
    """Cut, or padded with zeros."""
    missing = compute(g, lambda own, length: larger(length - own, 0), g.size(x, axis), length)
    shape = list(g.shape(x))
    shape[axis] = fixed([length])[0]
    padded = x if missing == 0 else g.op("Pad", x, g.ints([0, missing]), None, [g.rank(x) + axis])
    return g.declare(part(g, padded, axis, 0, length), tuple(shape))


def _half(g: Builder, length: Size) -> Size:
    return length // 2 + 1 if isinstance(length, int) else (Term(g, length) // 2 + 1).value


def fourier(g: Builder, z: Value, axis_count: int, *, inverse: bool = False) -> Value:
    parts = parts_of(g, z)
    for axis in range(-axis_count, 0):
        parts = _transform(g, parts, axis, inverse=inverse)
    return complex_of(g, *parts)


def real_fourier(g: Builder, x: Value, lengths: Sequence[Size]) -> Value:
    """The last axes are cut or padded to `lengths`. Of the very last, half of the spectrum is given."""
    whole = _transform(g, [_fitted(g, x, -1, lengths[-1])], -1)
    parts = [_fitted(g, y, -1, _half(g, lengths[-1])) for y in whole]
    for axis in range(-len(lengths), -1):
        parts = _transform(g, [_fitted(g, y, axis, lengths[axis]) for y in parts], axis)
    return complex_of(g, *parts)


def inverse_real_fourier(g: Builder, z: Value, lengths: Sequence[Size]) -> Value:
    """The missing half of the spectrum mirrors the given half, so it is enough to count that twice."""
    parts = parts_of(g, z)
    for axis in range(-len(lengths), -1):
        parts = _transform(g, [_fitted(g, x, axis, lengths[axis]) for x in parts], axis, inverse=True)
    half = _half(g, lengths[-1])
    index = Term(g, count_to(g, half))
    weight = 2 - ((index == 0) | (index * 2 == lengths[-1])).cast(g.dtype(parts[0]))
    parts = [_fitted(g, (weight * _fitted(g, x, -1, half)).value, -1, lengths[-1]) for x in parts]
    return _transform(g, parts, -1, inverse=True)[0]
