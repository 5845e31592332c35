"""Resizing images with a kernel of any width, as TensorFlow does with antialiasing or with a rarer kernel."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, polynomial, where
from regraft.ops.operands import ranked
from regraft.ops.resize import mix_cells, real_range, real_size
from regraft.ops.sizes import Size


def _lanczos(radius: int, d: Term) -> Term:
    angle = d * math.pi
    wave = angle.op("Sin") * (angle / radius).op("Sin") * radius / (angle * angle)
    return where(d > radius, 0, where(d <= 1e-3, 1, wave))


def _cubic(near: list[float], far: list[float], d: Term) -> Term:
    return where(d < 1, polynomial(d, near), where(d < 2, polynomial(d, far), 0))


# The weight of a cell at the distance d.
KERNELS: dict[str, Callable[[Term], Term]] = {
    **{f"lanczos{radius}": functools.partial(_lanczos, radius) for radius in (3, 1, 5)},
    "box": lambda d: ((d < 0.5).like(d) + (d <= 0.5).like(d)) / 2,
    "gaussian": lambda d: where(d < 1.5, (d * d * -2).op("Exp"), 0),
    "keyscubic": functools.partial(_cubic, [1.5, -2.5, 0, 1], [-0.5, 2.5, -4, 2]),
    "mitchellcubic": functools.partial(_cubic, [7 / 6, -2, 0, 8 / 9], [-7 / 18, 2, -10 / 3, 16 / 9]),
    "triangle": lambda d: larger(1 - d, 0),
}


def resample(
    g: Builder,
    x: Value,
    sizes: Sequence[Size],
    scales: Sequence[Term],
    shifts: Sequence[Term | float],
    *,
    kernel: Callable[[Term], Term],
    antialias: bool,
) -> Value:
    """Channels last. Antialiasing widens the kernel as the image shrinks."""
    x = g.cast(ranked(g, x, 4), np.float32)
    for axis, (new, scale, shift) in enumerate(zip(sizes, scales, shifts, strict=True), 1):
        old = g.size(x, axis)
        cell, index = (real_range(g, count) + 0.5 for count in (old, new))
        step = 1 / scale
        place = index * step - step * shift
        distance = abs(cell.op("Unsqueeze", [1]) - place)
        weights = kernel(distance * (1 / larger(step, 1)) if antialias else distance)
        whole = weights.op("ReduceSum", [0])
        inside = (place >= 0) & (place <= real_size(g, old)) & (whole != 0)
        x = mix_cells(g, x, axis, where(inside, weights / whole, 0).value)
    return x
