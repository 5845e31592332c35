"""Resizing images, and its gradients."""

import functools
import operator

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops import resize as resizing
from regraft.ops.indexing import hot
from regraft.ops.layout import CHANNELS_LAST
from regraft.ops.operands import ranked
from regraft.ops.resampling import KERNELS, resample
from regraft.ops.resize import Coordinates, Method, image_size, mix_cells, taps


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


@tensorflow_op("ScaleAndTranslate")
def scale_and_translate(g: Builder, node: Node, x: Value, size: Value, *pairs: Value) -> Value:
    kernel, antialias = KERNELS[node.choice("kernel_type", *KERNELS)], node.attr("antialias", True)
    scales, shifts = ([Term(g, g.op("Gather", pair, axis)) for axis in (0, 1)] for pair in pairs)
    return resample(g, x, image_size(g, size), scales, shifts, kernel=kernel, antialias=antialias)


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
