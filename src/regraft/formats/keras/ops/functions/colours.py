"""Colour spaces, adjustments of colour, and the dtypes of images."""

import functools
import math

import numpy as np

from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError
from regraft.formats.keras.ops.functions.arguments import floating, operand, tensor
from regraft.formats.keras.ops.functions.elementwise import saturate_cast
from regraft.formats.keras.ops.functions.graph_ops import graph_op
from regraft.formats.keras.ops.functions.images import in_layout
from regraft.formats.keras.ops.functions.tables import Function, keras_op, keras_ops, tf_function, tf_functions
from regraft.formats.keras.reading.network import Json, Version
from regraft.formats.keras.reading.values import FLOAT, dtype_of
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger
from regraft.ops.normalisation import standardise
from regraft.ops.operands import limits
from regraft.ops.sizes import product

_GREY = [[0.2989], [0.587], [0.114]]
_COLOUR_SPACES = {  # a row for each old channel
    "rgb_to_yiq": [[0.299, 0.59590059, 0.2115], [0.587, -0.27455667, -0.52273617], [0.114, -0.32134392, 0.31119955]],
    "yiq_to_rgb": [[1, 1, 1], [0.95598634, -0.27201283, -1.10674021], [0.6208248, -0.64720424, 1.70423049]],
    "rgb_to_yuv": [
        [0.299, -0.14714119, 0.61497538],
        [0.587, -0.28886916, -0.51496512],
        [0.114, 0.43601035, -0.10001026],
    ],
    "yuv_to_rgb": [[1, 1, 1], [0, -0.394642334, 2.03206185], [1.13988303, -0.58062185, 0]],
}


@tf_function("image.convert_image_dtype")
def convert_dtype(g: Builder, x: Value, dtype: Json, saturate: bool = False) -> Value:
    """Floats run from 0 to 1, and integers from 0 to their largest."""
    source, target = g.dtype(x), dtype if isinstance(dtype, np.dtype) else dtype_of(dtype)
    if source == target or (is_float(source) and is_float(target)):
        return g.cast(x, target)
    if is_float(target):
        return (Term(g, x).cast(target) * (1 / int(limits(source).max))).value
    if not is_float(source):
        raise RegraftError("it is not supported from one type of integer to another")
    y = (Term(g, x) * (int(limits(target).max) + 0.5)).value
    return saturate_cast(g, y, target) if saturate else g.cast(y, target)


def _adjusting(function: Function, saturate: bool = True) -> Function:
    """An image of integers is adjusted as floats."""

    @functools.wraps(function)
    def of_any_dtype(g: Builder, x: Value, *args: Json, **kwargs: Json) -> Value:
        y = function(g, Term(g, convert_dtype(g, x, FLOAT)), *args, **kwargs)
        return convert_dtype(g, tensor(g, y), g.dtype(x), saturate)

    return of_any_dtype


def _adjusted(op: str, x: Term, amount: Json) -> Value:
    return graph_op(x.g, op, x, tensor(x.g, amount, FLOAT))[0]


@tf_function("image.per_image_standardization")
def standardise_images(g: Builder, x: Value) -> Term:
    y = operand(g, x, FLOAT)
    _, mean, variance = standardise(g, y.value, list(range(g.rank(x)))[-3:], eps=0)
    least = 1 / operand(g, product(g, g.sizes(x)[-3:]), FLOAT).op("Sqrt")
    return (y - mean) / larger(Term(g, variance).op("Sqrt"), least)


def _mixed(matrix: Json, g: Builder, x: Json) -> Term:
    y = floating(g, x)
    return y @ tensor(g, matrix, g.dtype(y.value))


@tf_function("image.psnr")
@keras_op("PSNR")
def peak_signal_to_noise(g: Builder, a: Value, b: Json, max_val: float, version: Version | None = None) -> Term:
    """TensorFlow gives one for each image, and Keras 3 one for all."""
    if version is None and not is_float(g.dtype(a)):
        raise RegraftError("it is not supported on images of integers")
    error = floating(g, a) - floating(g, b)
    noise = (error * error).op("ReduceMean", None if version else [-3, -2, -1], keepdims=0)
    return (max_val * max_val / noise).op("Log") * (10 / math.log(10))


tf_functions(
    {
        **{f"image.{name}": functools.partial(_mixed, matrix) for name, matrix in _COLOUR_SPACES.items()},
        "image.adjust_brightness": _adjusting(lambda g, x, delta: x + tensor(g, delta, FLOAT)),
        "image.adjust_contrast": _adjusting(
            lambda g, x, contrast_factor: _adjusted("AdjustContrastv2", x, contrast_factor)
        ),
        "image.adjust_gamma": _adjusting(lambda g, x, gamma=1, gain=1: x.op("Pow", tensor(g, gamma, FLOAT)) * gain),
        "image.adjust_hue": _adjusting(lambda g, x, delta: _adjusted("AdjustHue", x, delta), False),
        "image.adjust_saturation": _adjusting(
            lambda g, x, saturation_factor: _adjusted("AdjustSaturation", x, saturation_factor), False
        ),
        "image.grayscale_to_rgb": lambda g, x: g.op("Concat", x, x, x, axis=-1),
        "image.hsv_to_rgb": lambda g, x: graph_op(g, "HSVToRGB", x),
        "image.rgb_to_grayscale": _adjusting(lambda g, x: _mixed(_GREY, g, x), False),
        "image.rgb_to_hsv": lambda g, x: graph_op(g, "RGBToHSV", x),
    }
)
keras_ops(
    {
        "HSVToRGB": in_layout(lambda g, x: graph_op(g, "HSVToRGB", x)[0]),
        "RGBToGrayscale": in_layout(lambda g, x: x if g.shape(x)[3] == 1 else _mixed(_GREY, g, x).cast(g.dtype(x))),
        "RGBToHSV": in_layout(lambda g, x: graph_op(g, "RGBToHSV", x)[0]),
    }
)
