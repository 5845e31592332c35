"""Fourier transforms, complex numbers and audio features."""

import math
from collections.abc import Callable

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.window import Window
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, term, where
from regraft.ops import spectra
from regraft.ops.operands import ranked
from regraft.ops.shapes import count_to
from regraft.ops.sizes import entries
from regraft.ops.special_functions import atan2
from regraft.ops.spectra import complex_of, parts_of
from regraft.ops.windows import patches


@tensorflow_op("Complex")
def from_parts(g: Builder, node: Node, real: Value, imaginary: Value) -> Value:
    shape = g.op("Shape", g.op("Add", real, imaginary))
    return complex_of(g, g.op("Expand", real, shape), g.op("Expand", imaginary, shape))


@tensorflow_op("Angle", "ComplexAbs", "Conj", "Imag", "Real")
def from_complex(g: Builder, node: Node, z: Value) -> Value:
    real, imaginary = parts_of(g, z)
    if node.op == "ComplexAbs":
        return spectra.magnitude(g, z)
    if node.op == "Conj":
        return complex_of(g, real, g.op("Neg", imaginary))
    formulas: dict[str, Callable[[Term, Term], Term]] = {
        "Angle": lambda x, y: atan2(y, x),
        "Imag": lambda x, y: y,
        "Real": lambda x, y: x,
    }
    return formulas[node.op](Term(g, real), Term(g, imaginary)).value


_ARITHMETIC = {"AddV2": "add", "RealDiv": "div"} | {op: op.lower() for op in "Add Div Exp Mul Neg Sub".split()}


def is_complex_arithmetic(g: Builder, node: Node, *inputs: Value) -> bool:
    return node.op in _ARITHMETIC and any(g.dtype(x).kind == "c" for x in inputs)


def complex_arithmetic(g: Builder, node: Node, *inputs: Value) -> Value:
    return spectra.complex_arithmetic(g, _ARITHMETIC[node.op], *inputs)


def _axis_count(node: Node) -> int:
    return int(node.op[-2]) if node.op.endswith("D") else 1


@tensorflow_op("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D")
def fourier(g: Builder, node: Node, z: Value) -> Value:
    return spectra.fourier(g, z, _axis_count(node), inverse=node.op.startswith("I"))


@tensorflow_op("IRFFT", "IRFFT2D", "IRFFT3D", "RFFT", "RFFT2D", "RFFT3D")
def real_fourier(g: Builder, node: Node, x: Value, fft_length: Value) -> Value:
    transform = spectra.inverse_real_fourier if node.op.startswith("I") else spectra.real_fourier
    return transform(g, x, entries(g, fft_length, _axis_count(node)))


@tensorflow_op("AudioSpectrogram")
def spectrogram(g: Builder, node: Node, audio: Value) -> Value:
    """From (samples, channels) to (channels, frames, bins), under a periodic Hann window."""
    size, stride = node.attr("window_size"), node.attr("stride")
    signal = g.op("Unsqueeze", g.transpose(g.cast(audio, np.float64), [1, 0]), [0])
    frames = g.op("Squeeze", patches(g, signal, Window.of([size], strides=[stride])), [0])
    hann = 0.5 - 0.5 * (Term(g, count_to(g, size)).cast(np.float64) * (2 * math.pi / size)).op("Cos")
    spectrum = spectra.real_fourier(g, (hann * frames).value, [1 << (size - 1).bit_length()])
    power = compute(g, lambda x, y: x * x + y * y, *parts_of(g, spectrum))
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
