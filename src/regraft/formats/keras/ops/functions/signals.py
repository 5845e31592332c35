"""Fourier transforms, frames and spectrograms. Keras 3 passes a complex tensor as the pair of its parts."""

import functools
import math

import numpy as np

from regraft.core.dtypes import Array
from regraft.formats.keras.ops.functions.arguments import axes_of, chosen, tensor
from regraft.formats.keras.ops.functions.indexing import roll
from regraft.formats.keras.ops.functions.tables import keras_op, keras_ops, tf_function, tf_functions
from regraft.formats.keras.reading.network import Json
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger
from regraft.ops import spectra
from regraft.ops.operands import MOST_RESULTS, axis_of, within
from regraft.ops.padding import pad, pad_space
from regraft.ops.shapes import count_to
from regraft.ops.sizes import known_size

_WINDOWS = {"hann": 0.5, "hamming": 0.54}  # the mean of each raised cosine


@tf_function("signal.frame")
def frames(
    g: Builder,
    x: Value,
    frame_length: int,
    frame_step: int,
    pad_end: bool = False,
    pad_value: float = 0,
    axis: int = -1,
) -> Value:
    at, step = axis_of(g, x, axis), within("frame_step", frame_step, 1, 1 << 31)
    count = compute(g, lambda n: larger(n + step - (1 if pad_end else frame_length), 0) // step, g.size(x, at))
    if pad_end:
        x = pad_space(g, x, [0], [frame_length], np.array(pad_value, g.dtype(x)), first=at)
    places = (Term(g, count_to(g, count)) * step).op("Unsqueeze", [1]) + count_to(g, frame_length)
    return g.op("Gather", x, places.value, axis=at)


def _window(name: str, length: int) -> Array:
    """TensorFlow's periodic window, which is symmetric if its length is odd."""
    mean, count = _WINDOWS[chosen("window", name, *_WINDOWS)], within("the window's length", length, 1, 1 << 20)
    period = count - count % 2
    return mean - (1 - mean) * np.cos(2 * np.pi * np.arange(count) / period) if period else np.ones(1)


@tf_function("signal.stft")
def short_time_fourier(
    g: Builder, x: Value, frame_length: int, frame_step: int, fft_length: int | None = None, pad_end: bool = False
) -> Value:
    y = Term(g, frames(g, x, frame_length, frame_step, pad_end)) * _window("hann", frame_length).astype(g.dtype(x))
    return spectra.real_fourier(g, y.value, [fft_length or 1 << (frame_length - 1).bit_length()])


@keras_op("STFT")
def centred_fourier(
    g: Builder,
    x: Value,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Json = "hann",
    center: bool = True,
) -> list[Value]:
    """The window lies in the middle of each frame, which has the length of the transform."""
    if center:
        x = pad(g, x, g.constant([[0, 0]] * (g.rank(x) - 1) + [[fft_length // 2] * 2]), mode="reflect")
    y = Term(g, frames(g, x, fft_length, sequence_stride))
    if window is not None:
        spare = within("fft_length", fft_length, sequence_length, 1 << 20) - sequence_length
        weights = _window(window, sequence_length) if isinstance(window, str) else np.asarray(window)
        y = y * np.pad(weights, (spare // 2, spare - spare // 2)).astype(g.dtype(x))
    return spectra.parts_of(g, spectra.real_fourier(g, y.value, [fft_length]))


def _cosines(g: Builder, x: Value, count: int | None = None) -> Array:
    """The matrix of the second kind of cosine transform."""
    own = known_size(g.shape(x)[-1], "the size of its last axis")
    size = within("its length", count or own, 1, math.isqrt(MOST_RESULTS << 8))
    cells = np.arange(own)[:, None]
    matrix: Array = 2 * np.cos(np.pi * (cells + 0.5) * np.arange(size) / size) * (cells < size)
    return matrix


@tf_function("signal.dct")
def cosine_transform(
    g: Builder, x: Value, type: int = 2, n: int | None = None, axis: int = -1, norm: Json = None
) -> Value:
    chosen("type and axis", (type, axis), (2, -1))
    matrix = _cosines(g, x, n)
    if chosen("norm", norm, None, "ortho"):
        matrix = matrix / np.sqrt(matrix.shape[1] * np.where(np.arange(matrix.shape[1]), 2, 4))
    return g.op("MatMul", x, tensor(g, matrix, g.dtype(x)))


@tf_function("signal.mfccs_from_log_mel_spectrograms")
def cepstrum(g: Builder, x: Value) -> Value:
    matrix = _cosines(g, x)
    return g.op("MatMul", x, tensor(g, matrix / math.sqrt(2 * len(matrix)), g.dtype(x)))


@keras_op("RFFT")
def real_fourier(g: Builder, x: Value, fft_length: int | None = None) -> list[Value]:
    return spectra.parts_of(g, spectra.real_fourier(g, x, [fft_length or g.size(x, -1)]))


@keras_op("IRFFT")
def inverse_real_fourier(g: Builder, pair: list[Value], fft_length: int | None = None) -> Value:
    length = fft_length or compute(g, lambda half: 2 * (half - 1), g.size(pair[0], -1))
    return spectra.inverse_real_fourier(g, spectra.complex_of(g, *pair), [length])


def _shift(sign: int, g: Builder, x: Value, axes: Json = None) -> Value:
    shifted = axes_of(g, x, axes)
    return roll(g, x, [compute(g, lambda n: n // 2 * sign, g.size(x, axis)) for axis in shifted], shifted)


def _of_pair(count: int, inverse: bool, g: Builder, pair: list[Value]) -> list[Value]:
    return spectra.parts_of(g, spectra.fourier(g, spectra.complex_of(g, *pair), count, inverse=inverse))


for _count, _end in enumerate(("", "2d", "3d"), 1):
    tf_functions(
        {
            f"signal.fft{_end}": functools.partial(spectra.fourier, axis_count=_count),
            f"signal.ifft{_end}": functools.partial(spectra.fourier, axis_count=_count, inverse=True),
        }
    )
tf_functions({"signal.fftshift": functools.partial(_shift, 1), "signal.ifftshift": functools.partial(_shift, -1)})
keras_ops(
    {
        "ExtractSequences": lambda g, x, sequence_length, sequence_stride: frames(
            g, x, sequence_length, sequence_stride
        ),
        "FFT": functools.partial(_of_pair, 1, False),
        "FFT2": functools.partial(_of_pair, 2, False),
        "IFFT2": functools.partial(_of_pair, 2, True),
    }
)
