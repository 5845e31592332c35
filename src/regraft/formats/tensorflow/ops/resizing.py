"""Resizing images, and its gradients."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, polynomial, where
from regraft.ops import resize as resizing
from regraft.ops.indexing import hot
from regraft.ops.layout import CHANNELS_LAST
from regraft.ops.operands import ranked
from regraft.ops.resize import Coordinates, Method, image_size, mix_cells, real_range, real_size, taps


def coordinates_of(node: Node) -> Coordinates:
    corners = node.attr("resize_align_corners" if node.op.startswith("Fused") else "align_corners", False)
    return resizing.coordinates_from(align_corners=corners, half_pixel=node.attr("half_pixel_centers", False))


def _method(node: Node) -> Method:
    return "nearest" if "Nearest" in node.op else "cubic" if "Bicubic" in node.op else "linear"


@tensorflow_op("ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor")
def resize(g: Builder, node: Node, x: Value, size: Value) -> Value:
    sizes = image_size(g, size)
    return resizing.resize(g, x, sizes, method=_method(node), coordinates=coordinates_of(node), layout=CHANNELS_LAST)


@tensorflow_op("ResizeArea")
def resize_by_area(g: Builder, node: Node, x: Value, size: Value) -> Value:
    return resizing.resize_by_area(g, x, image_size(g, size), coordinates=coordinates_of(node))


def _lanczos(radius: int, d: Term) -> Term:
    angle = d * math.pi
    wave = angle.op("Sin") * (angle / radius).op("Sin") * radius / (angle * angle)
    return where(d > radius, 0, where(d <= 1e-3, 1, wave))


def _cubic(near: list[float], far: list[float], d: Term) -> Term:
    return where(d < 1, polynomial(d, near), where(d < 2, polynomial(d, far), 0))


# The weight of a cell at the distance d.
_KERNELS: dict[str, Callable[[Term], Term]] = {
    **{f"lanczos{radius}": functools.partial(_lanczos, radius) for radius in (3, 1, 5)},
    "box": lambda d: ((d < 0.5).like(d) + (d <= 0.5).like(d)) / 2,
    "gaussian": lambda d: where(d < 1.5, (d * d * -2).op("Exp"), 0),
    "keyscubic": functools.partial(_cubic, [1.5, -2.5, 0, 1], [-0.5, 2.5, -4, 2]),
    "mitchellcubic": functools.partial(_cubic, [7 / 6, -2, 0, 8 / 9], [-7 / 18, 2, -10 / 3, 16 / 9]),
    "triangle": lambda d: larger(1 - d, 0),
}


@tensorflow_op("ScaleAndTranslate")
def resample(g: Builder, node: Node, x: Value, size: Value, scales: Value, shifts: Value) -> Value:
    """`tf.image.resize` with antialiasing, which widens the kernel as the image shrinks, or with a rarer kernel."""
    kernel, x = _KERNELS[node.choice("kernel_type", *_KERNELS)], g.cast(ranked(g, x, 4), np.float32)
    for axis, new in enumerate(image_size(g, size), 1):
        old = g.size(x, axis)
        scale, shift = (Term(g, g.op("Gather", pair, axis - 1)) for pair in (scales, shifts))
        cell, index = (real_range(g, count) + 0.5 for count in (old, new))
        step = 1 / scale
        place = index * step - step * shift
        distance = abs(cell.op("Unsqueeze", [1]) - place)
        weights = kernel(distance * (1 / larger(step, 1)) if node.attr("antialias", True) else distance)
        whole = weights.op("ReduceSum", [0])
        x = mix_cells(
            g, x, axis, where((place >= 0) & (place <= real_size(g, old)) & (whole != 0), weights / whole, 0).value
        )
    return x


@tensorflow_op("ResizeBicubicGrad", "ResizeBilinearGrad", "ResizeNearestNeighborGrad")
def resize_gradient(g: Builder, node: Node, dy: Value, original: Value) -> Value:
    """`original` is the image's size for the nearest neighbour, and the image for the others."""
    nearest = "Nearest" in node.op
    old = image_size(g, original) if nearest else [g.size(ranked(g, original, 4), axis) for axis in (1, 2)]
    for axis, size in enumerate(old, 1):
        parts = []
        for cells, weight in taps(g, size, g.size(ranked(g, dy, 4), axis), _method(node), coordinates_of(node)):
            chosen = Term(g, hot(g, cells.value, size)).cast(np.float32)
            parts.append(chosen if weight is None else chosen * weight.op("Unsqueeze", [1]))
        dy = mix_cells(g, dy, axis, functools.reduce(operator.add, parts).value)
    return dy if nearest else g.cast(dy, g.dtype(original))
