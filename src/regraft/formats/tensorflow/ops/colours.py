"""Colour adjustments. The last axis holds red, green and blue, or hue, saturation and value."""

import numpy as np

from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.formulas import Term, apply, larger, smaller, where


def _channels(x: Term) -> list[Term]:
    return [x.op("Gather", [index], axis=-1) for index in range(3)]


def _fraction(x: Term) -> Term:
    return x - x.op("Floor")


def _hue(rgb: Term) -> tuple[Term, Term, Term]:
    """The hue, the brightest channel, and how far the darkest lies below it."""
    red, green, blue = _channels(rgb)
    value = rgb.op("ReduceMax", [-1])
    chroma = value - rgb.op("ReduceMin", [-1])
    sixths = where(
        red == value,
        (green - blue) / chroma,
        where(green == value, (blue - red) / chroma + 2, (red - green) / chroma + 4),
    )
    return where(chroma > 0, _fraction(sixths / 6), 0), value, chroma


def _rgb(hue: Term, value: Term, chroma: Term) -> Term:
    dtype = hue.g.dtype(hue.value)
    distance = abs(hue * 6 - np.array([3, 2, 4], dtype))
    share = (distance * np.array([1, -1, -1], dtype) + np.array([-1, 2, 2], dtype)).op("Clip", 0, 1)
    return value - chroma * (1 - share)


def _to_hsv(rgb: Term) -> Term:
    hue, value, chroma = _hue(rgb)
    saturation = where(value > 0, chroma / value, 0)
    return apply("Concat", hue, saturation, value, axis=-1)


def _from_hsv(hsv: Term) -> Term:
    hue, saturation, value = _channels(hsv)
    return _rgb(hue, value, saturation * value)


def _adjust_hue(rgb: Term, delta: Term) -> Term:
    hue, value, chroma = _hue(rgb)
    return _rgb(_fraction(hue + delta.like(rgb)), value, chroma)


def _adjust_saturation(rgb: Term, scale: Term) -> Term:
    hue, saturation, value = _channels(_to_hsv(rgb))
    return _rgb(hue, value, smaller(larger(saturation * scale.like(rgb), 0), 1) * value)


def _adjust_contrast(x: Term, factor: Term) -> Term:
    mean = x.op("ReduceMean", [-3, -2])
    return (x - mean) * factor.like(x) + mean


tensorflow_op.formulas(
    {
        "AdjustContrastv2": _adjust_contrast,
        "AdjustHue": _adjust_hue,
        "AdjustSaturation": _adjust_saturation,
        "HSVToRGB": _from_hsv,
        "RGBToHSV": _to_hsv,
    }
)
