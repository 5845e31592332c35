"""Fourier transforms, complex numbers and audio features.

ONNX has no arithmetic on complex dtypes. A complex tensor is therefore a node that marks two real ones as its parts,
and that the ops here look through. It cannot be fed or fetched.
"""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of, onnx_type
from regraft.graph.formulas import Term, compute, larger, term, where
from regraft.graph.numpy_ops import REARRANGING
from regraft.ops.operands import ranked
from regraft.ops.shapes import count_to, full_like
from regraft.ops.sizes import Size, entries, fixed
from regraft.ops.slicing import part
from regraft.ops.special_functions import atan2
from regraft.ops.windows import patches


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


@tensorflow_op("Complex")
def from_parts(g: Builder, node: Node, real: Value, imaginary: Value) -> Value:
    shape = g.op("Shape", g.op("Add", real, imaginary))
    return complex_of(g, g.op("Expand", real, shape), g.op("Expand", imaginary, shape))


@tensorflow_op("Angle", "ComplexAbs", "Conj", "Imag", "Real")
def from_complex(g: Builder, node: Node, z: Value) -> Value:
    real, imaginary = parts_of(g, z)
    if node.op == "Conj":
        return complex_of(g, real, g.op("Neg", imaginary))
    formulas: dict[str, Callable[[Term, Term], Term]] = {
        "Angle": lambda x, y: atan2(y, x),
        "ComplexAbs": lambda x, y: (x * x + y * y).op("Sqrt"),
        "Imag": lambda x, y: y,
        "Real": lambda x, y: x,
    }
    return formulas[node.op](Term(g, real), Term(g, imaginary)).value


def _quotient(a: Term, b: Term, c: Term, d: Term) -> tuple[Term, Term]:
    """In float64, so that the squares of float32 parts neither overflow nor vanish."""
    p, q, r, s = (x.cast(np.float64) for x in (a, b, c, d))
    norm = r * r + s * s
    return ((p * r + q * s) / norm).like(a), ((q * r - p * s) / norm).like(a)


# From the real and imaginary parts of each operand to those of the result.
_ARITHMETIC: dict[str, Callable[..., tuple[Term, Term]]] = {
    **dict.fromkeys(["Add", "AddV2"], lambda a, b, c, d: (a + c, b + d)),
    **dict.fromkeys(["Div", "RealDiv"], _quotient),
    "Exp": lambda a, b: (a.op("Exp") * b.op("Cos"), a.op("Exp") * b.op("Sin")),
    "Mul": lambda a, b, c, d: (a * c - b * d, a * d + b * c),
    "Neg": lambda a, b: (-a, -b),
    "Sub": lambda a, b, c, d: (a - c, b - d),
}


def is_complex_arithmetic(g: Builder, node: Node, *inputs: Value) -> bool:
    return node.op in _ARITHMETIC and any(g.dtype(x).kind == "c" for x in inputs)


def complex_arithmetic(g: Builder, node: Node, *inputs: Value) -> Value:
    return complex_of(g, *compute(g, _ARITHMETIC[node.op], *(x for z in inputs for x in parts_of(g, z))))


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


def _axes(node: Node) -> range:
    return range(-int(node.op[-2]) if node.op.endswith("D") else -1, 0)


def _half(g: Builder, length: Size) -> Size:
    return length // 2 + 1 if isinstance(length, int) else (Term(g, length) // 2 + 1).value


def _real_transform(g: Builder, x: Value, length: Size) -> list[Value]:
    return [_fitted(g, y, -1, _half(g, length)) for y in _transform(g, [_fitted(g, x, -1, length)], -1)]


@tensorflow_op("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")
def fourier(g: Builder, node: Node, z: Value) -> Value:
    parts = parts_of(g, z)
    for axis in _axes(node):
        parts = _transform(g, parts, axis, inverse=node.op.startswith("I"))
    return complex_of(g, *parts)


@tensorflow_op("RFFT", "RFFT2D", "RFFT3D")
def real_fourier(g: Builder, node: Node, x: Value, fft_length: Value) -> Value:
    lengths = entries(g, fft_length, len(_axes(node)))
    parts = _real_transform(g, x, lengths[-1])
    for axis in _axes(node)[:-1]:
        parts = _transform(g, [_fitted(g, x, axis, lengths[axis]) for x in parts], axis)
    return complex_of(g, *parts)


@tensorflow_op("IRFFT", "IRFFT2D", "IRFFT3D")
def inverse_real_fourier(g: Builder, node: Node, z: Value, fft_length: Value) -> Value:
    """The missing half of the spectrum mirrors the given half, so it is enough to count that twice."""
    lengths, parts = entries(g, fft_length, len(_axes(node))), parts_of(g, z)
    for axis in _axes(node)[:-1]:
        parts = _transform(g, [_fitted(g, x, axis, lengths[axis]) for x in parts], axis, inverse=True)
    half = _half(g, lengths[-1])
    index = Term(g, count_to(g, half))
    weight = 2 - ((index == 0) | (index * 2 == lengths[-1])).cast(g.dtype(parts[0]))
    parts = [_fitted(g, (weight * _fitted(g, x, -1, half)).value, -1, lengths[-1]) for x in parts]
    return _transform(g, parts, -1, inverse=True)[0]


@tensorflow_op("AudioSpectrogram")
def spectrogram(g: Builder, node: Node, audio: Value) -> Value:
    """From (samples, channels) to (channels, frames, bins), under a periodic Hann window."""
    size, stride = node.attr("window_size"), node.attr("stride")
    signal = g.op("Unsqueeze", g.transpose(g.cast(audio, np.float64), [1, 0]), [0])
    frames = g.op("Squeeze", patches(g, signal, Window.of([size], strides=[stride])), [0])
    hann = 0.5 - 0.5 * (Term(g, count_to(g, size)).cast(np.float64) * (2 * math.pi / size)).op("Cos")
    power = compute(
        g, lambda x, y: x * x + y * y, *_real_transform(g, (hann * frames).value, 1 << (size - 1).bit_length())
    )
    return g.cast(power if node.attr("magnitude_squared", False) else g.op("Sqrt", power), np.float32)


@tensorflow_op("Mfcc")
def mel_cepstrum(g: Builder, node: Node, power: Value, rate: Value) -> Value:
    """Triangular filters over the magnitudes, evenly spaced in mels; their logarithms; and a cosine transform."""
    low, high = node.attr("lower_frequency_limit", 20.0), node.attr("upper_frequency_limit", 4000.0)
    filters, kept = node.attr("filterbank_channel_count", 40), node.attr("dct_coefficient_count", 13)
    bins = g.size(ranked(g, power, 3), 2)
    index, band, order = (Term(g, count_to(g, n)).cast(np.float64) for n in (bins, filters, kept))
    hertz = Term(g, rate).cast(np.float64) * 0.5 / (term(g, g.cast(g.ints([bins]), np.float64)) - 1)
    used = (index >= (1.5 + low / hertz).op("Floor")) & (index <= (high / hertz).op("Floor"))
    bottom, top = (math.log1p(frequency / 700) for frequency in (low, high))  # the mel's factor cancels
    place = ((1 + index * hertz / 700).op("Log") - bottom) / ((top - bottom) / (filters + 1))
    weights = where(used.op("Unsqueeze", [1]), larger(1 - abs(place.op("Unsqueeze", [1]) - (band + 1)), 0), 0)
    energies: Term = larger(Term(g, power).cast(np.float64).op("Sqrt") @ weights, 1e-12).op("Log")
    cosines: Term = ((band.op("Unsqueeze", [1]) + 0.5) * order * (math.pi / filters)).op("Cos") * math.sqrt(2 / filters)
    return (energies @ cosines).cast(np.float32).value
