"""Resizing and cropping as `tf.image` does them, for layers and for functions. Images have their channels last."""

from collections.abc import Callable, Sequence

import numpy as np

from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute, larger, plain, smaller, term
from regraft.ops.layout import CHANNELS_FIRST, CHANNELS_LAST, Layout
from regraft.ops.padding import pad_space
from regraft.ops.resampling import KERNELS, resample
from regraft.ops.resize import Method, real_size, resize, resize_by_area
from regraft.ops.sizes import Size
from regraft.ops.slicing import slice_by_size

METHODS = ("nearest", "bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic")
PLAIN_METHODS: dict[str, Method] = {"bilinear": "linear", "nearest": "nearest", "bicubic": "cubic"}


def on_images(g: Builder, x: Value, layout: Layout, change: Callable[[Value], Value]) -> Value:
    """`change` is given a batch with its channels last, also for one image."""
    if g.rank(x) == 3:
        return g.op("Squeeze", on_images(g, g.op("Unsqueeze", x, [0]), layout, change), [0])
    if g.rank(x) != 4:
        raise RegraftError(f"images have 3 or 4 axes, and its input has {g.rank(x)}")
    return g.channels_first(change(g.channels_last(x))) if layout is CHANNELS_FIRST else change(x)


def resize_images(g: Builder, x: Value, sizes: Sequence[Size], method: str, antialias: bool = False) -> Value:
    """The result is float32, unless it only takes the nearest cells."""
    if method not in METHODS:
        raise RegraftError(f"the interpolation {method} is not supported", f"supported: {', '.join(METHODS)}")
    if method == "area":
        return resize_by_area(g, x, sizes, coordinates="asymmetric")
    if method == "nearest" or (method in PLAIN_METHODS and not antialias):
        return resize(g, x, sizes, method=PLAIN_METHODS[method], coordinates="half_pixel", layout=CHANNELS_LAST)
    scales = [real_size(g, new) / real_size(g, g.size(x, axis)) for axis, new in enumerate(sizes, 1)]
    kernel = KERNELS[{"bilinear": "triangle", "bicubic": "keyscubic"}.get(method, method)]
    return resample(g, x, sizes, scales, [0, 0], kernel=kernel, antialias=antialias)


def crop(g: Builder, x: Value, starts: Sequence[Size], sizes: Sequence[Size]) -> Value:
    return slice_by_size(g, x, [0, *starts, 0], [-1, *sizes, -1])


def margins(g: Builder, outer: Sequence[Size], inner: Sequence[Size]) -> list[Size]:
    """Before each axis, where `inner` lies in the middle. An odd cell comes after it."""
    return [compute(g, lambda whole, part: (whole - part) // 2, *pair) for pair in zip(outer, inner, strict=True)]


def crop_centre(g: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    return crop(g, x, margins(g, g.sizes(x)[1:3], sizes), sizes)


def _in_aspect(g: Builder, x: Value, sizes: Sequence[Size]) -> list[tuple[Size, Size]]:
    """The height and the width, each with what it would be if the other one stayed."""
    height, width, new_height, new_width = (term(g, size) for size in (*g.sizes(x)[1:3], *sizes))
    return [
        (plain(height), plain(width * new_height // new_width)),
        (plain(width), plain(height * new_width // new_height)),
    ]


def crop_to_aspect(g: Builder, x: Value, sizes: Sequence[Size]) -> Value:
    kept = [compute(g, lambda own, fit: larger(smaller(own, fit), 1), *pair) for pair in _in_aspect(g, x, sizes)]
    return crop_centre(g, x, kept)


def pad_to_aspect(g: Builder, x: Value, sizes: Sequence[Size], fill: float) -> Value:
    """Both sides get the same margin."""
    sides = [compute(g, lambda own, fit: larger(fit - own, 0) // 2, *pair) for pair in _in_aspect(g, x, sizes)]
    dtype = g.dtype(x)
    return pad_space(g, x, sides, sides, np.array(fill if is_float(dtype) else int(fill), dtype), first=1)
