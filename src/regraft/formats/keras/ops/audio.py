"""The layers that make spectrograms."""

import math

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.window import Window
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.ops.functions.signals import centred_fourier
from regraft.formats.keras.reading.values import EPSILON
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger
from regraft.ops.convolution import convolve
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.operands import within
from regraft.ops.shapes import reshape, swap_axes
from regraft.ops.sizes import product
from regraft.ops.special_functions import atan2

_DECIBELS = 10 / math.log(10)


def _mel_filters(layer: LayerCall, bins: int) -> Array:
    """Triangles that are evenly spaced in mels, with a row for each bin of the spectrum."""
    rate, count = layer.attr("sampling_rate"), within("num_mel_bins", layer.attr("num_mel_bins"), 1, 4096)
    ends = np.array([layer.attr("min_freq"), layer.attr("max_freq", None) or rate // 2])
    low, high = np.log1p(ends / 700)
    mels, edges = np.log1p(np.linspace(0, rate / 2, bins) / 700)[:, None], np.linspace(low, high, count + 2)
    filters: Array = np.maximum(1 - abs(mels - edges[1:-1]) / (edges[1] - edges[0]), 0)
    filters[0] = 0
    return filters


@keras_layer("MelSpectrogram")
def mel_spectrogram(g: Builder, layer: LayerCall, x: Value) -> Value:
    """In decibels, the floor follows the loudest cell of the whole batch."""
    length = within("fft_length", layer.attr("fft_length"), 1, 1 << 16)
    frames = layer.attr("sequence_length", None) or length, layer.attr("sequence_stride"), length
    real, imaginary = (Term(g, part) for part in centred_fourier(g, layer.cast(x), *frames, layer.attr("window")))
    power = (real * real + imaginary * imaginary).op("Pow", layer.attr("mag_exp") / 2)
    y = power @ _mel_filters(layer, length // 2 + 1).astype(layer.dtype)
    least, reference, span = (layer.attr(key) for key in ("min_power", "ref_power", "top_db"))
    if layer.attr("power_to_db"):
        y = (larger(y, least).op("Log") - math.log(max(abs(reference), least))) * _DECIBELS
        y = larger(y, y.op("ReduceMax") - span)
    return swap_axes(g, y.value, -2, -1)


def _spectrum(real: Term, imaginary: Term, mode: str) -> Term:
    """Of (rows, bins, frames)."""
    if mode in ("angle", "stft"):
        return atan2(imaginary, real) if mode == "angle" else real.op("Concat", imaginary, axis=1)
    power = real * real + imaginary * imaginary
    if mode == "psd":  # all but the first bin and the last stand for two
        return power + power.op("Slice", [1], [-1], [1]).op("Pad", [0, 1, 0, 0, 1, 0])
    magnitude = larger(power, EPSILON).op("Sqrt")
    return magnitude if mode == "magnitude" else magnitude.op("Log")


@keras_layer("STFTSpectrogram")
def stft_spectrogram(g: Builder, layer: LayerCall, x: Value) -> Value:
    """Each channel is convolved with the stored kernels, which hold the window and the scaling."""
    layer.ignore("fft_length", "window", "periodic", "scaling")
    mode = layer.choice("mode", "log", "psd", "magnitude", "real", "imag", "angle", "stft")
    (length,), is_same = layer.sizes("frame_length", 1), layer.choice("padding", "valid", "same") == "same"
    window = Window.of(
        [length], strides=layer.sizes("frame_step", 1, length // 2 or 1), same="SAME_UPPER" if is_same else None
    )
    x = layer.layout.enter(g, layer.cast(x), 3)
    batch, channels, samples = g.sizes(x)
    rows = reshape(g, x, [product(g, [batch, channels]), 1, samples])
    kernels = (layer.weight(role, (length, 1, None)) for role in ("real_kernel", "imag_kernel") if layer.has(role))
    parts = [Term(g, convolve(g, rows, k, window=window, layout=CHANNELS_FIRST, kernel_layout="hwio")) for k in kernels]
    y = (parts[0] if len(parts) == 1 else _spectrum(parts[0], parts[1], mode)).value
    _, bins, frames = g.sizes(y)
    if layer.attr("expand_dims", False):
        return layer.layout.leave(g, g.transpose(reshape(g, y, [batch, channels, bins, frames]), [0, 1, 3, 2]))
    return layer.layout.leave(g, reshape(g, y, [batch, product(g, [channels, bins]), frames]))
