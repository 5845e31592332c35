"""Resizing images, and its gradients.

TensorFlow finds each source coordinate in float32, and reads its cubic weights from a table. Where that makes its
result differ from ONNX's Resize, or might, the cells are gathered one axis at a time instead.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, polynomial, smaller, where
from regraft.lower.registry import tensorflow_op
from regraft.ops.indexing import hot
from regraft.ops.operands import ranked
from regraft.ops.shapes import count_to, move_axis, unsqueeze
from regraft.ops.sizes import Size, entries, fixed
from regraft.ops.windows import Layout

_CUBIC_TABLE = 1024  # steps from one cell to the next
_DRIFT = 2**-15  # of a cell: the last digit of a coordinate below 512

Taps = list[tuple[Term, Any]]  # each output is a sum of source cells times weights; a weight of None is 1


def _coordinates(node: Node) -> str:
    """Under ONNX's name for them."""
    corners = node.attr("resize_align_corners" if node.op.startswith("Fused") else "align_corners", False)
    centres = node.attr("half_pixel_centers", False)
    if corners and centres:
        raise RegraftError("align_corners and half_pixel_centers exclude each other")
    return "align_corners" if corners else "half_pixel" if centres else "asymmetric"


def _real(g: Builder, size: Size) -> Term:
    return Term(g, g.ints([size])).cast(np.float32)


def _scale(g: Builder, mode: str, old: Size, new: Size) -> Any:
    source, target = _real(g, old), _real(g, new)
    return where(target > 1, (source - 1) / (target - 1), source) if mode == "align_corners" else source / target


def _clamped(g: Builder, cell: Term, size: Size) -> Any:
    return larger(smaller(cell, _real(g, size) - 1), 0).cast(np.int64)


def _places(g: Builder, mode: str, old: Size, new: Size) -> Any:
    """Where each new cell lies in the source."""
    return (Term(g, count_to(g, new)).cast(np.float32) + (0.5 if mode == "half_pixel" else 0)) * _scale(
        g, mode, old, new
    )


def taps(g: Builder, node: Node, old: Size, new: Size) -> Taps:
    mode = _coordinates(node)
    place, centre = _places(g, mode, old, new), 0.5 if mode == "half_pixel" else 0
    if "Nearest" in node.op:
        return [(_clamped(g, (place + 0.5 if mode == "align_corners" else place).op("Floor"), old), None)]
    cell = (place - centre).op("Floor")
    delta = place - centre - cell
    if "Bicubic" not in node.op:
        return [(_clamped(g, cell, old), 1 - delta), (_clamped(g, cell + 1, old), delta)]
    delta, a = (delta * _CUBIC_TABLE).op("Round") / _CUBIC_TABLE, -0.5 if centre else -0.75
    weights = []
    for offset in (-1, 0, 1, 2):
        d = abs(delta - offset)
        weight = (
            ((d * (a + 2) - (a + 3)) * d * d + 1) if offset in (0, 1) else ((d * a - 5 * a) * d + 8 * a) * d - 4 * a
        )
        weights.append(where((cell + offset >= 0) & (cell + offset < _real(g, old)), weight, 0) if centre else weight)
    whole = sum(weights)
    return [(_clamped(g, cell + offset, old), weight / whole) for offset, weight in enumerate(weights, -1)]


def _onnx_agrees(g: Builder, node: Node, old: Size, new: Size) -> bool:
    linear = "Nearest" not in node.op and "Bicubic" not in node.op
    if not isinstance(old, int) or not isinstance(new, int):
        return linear
    mode = _coordinates(node)
    if "Bicubic" in node.op:
        shift = mode == "align_corners"
        return new >= old and (old - shift) * (_CUBIC_TABLE // 2) % max(new - shift, 1) == 0
    theirs = g.known((_places(g, mode, old, new) if linear else taps(g, node, old, new)[0][0]).value)
    if theirs is None:
        return False
    index, ratio = np.arange(new, dtype=np.float32), np.float32(new) / np.float32(old)
    ours = {
        "asymmetric": index / ratio,
        "half_pixel": (index + 0.5) / ratio,
        "align_corners": index * (old - 1) / max(new - 1, 1),
    }[mode]
    if linear:
        return bool(np.abs(theirs - ours).max() <= _DRIFT)
    return np.array_equal(theirs, np.minimum(np.floor(ours + (0.5 if mode == "align_corners" else 0)), old - 1))


def _resize_attributes(node: Node) -> dict[str, Any]:
    mode = _coordinates(node)
    attributes: dict[str, Any] = {"coordinate_transformation_mode": mode, "mode": "linear"}
    if "Nearest" in node.op:
        attributes |= {"mode": "nearest", "nearest_mode": "floor" if mode == "asymmetric" else "round_prefer_ceil"}
    if "Bicubic" in node.op:
        attributes |= {"mode": "cubic"} | (
            {"cubic_coeff_a": -0.5, "exclude_outside": 1} if mode == "half_pixel" else {}
        )
    return attributes


def wanted_size(g: Builder, size: Value) -> list[Size]:
    wanted = entries(g, size, 2)
    if any(isinstance(n, int) and n < 1 for n in wanted):
        raise RegraftError(f"an image cannot be resized to {fixed(wanted)}")
    return wanted


@tensorflow_op("ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor")
def resize(g: Builder, node: Node, x: Value, size: Value) -> Value:
    layout = Layout(2)
    x = layout.enter(g, x if "Nearest" in node.op else g.cast(x, np.float32))
    batch, channels, *old = (g.size(x, axis) for axis in range(4))
    new = wanted_size(g, size)
    if all(_onnx_agrees(g, node, *pair) for pair in zip(old, new, strict=True)):
        g.hint(float32_coordinates=None in fixed([*old, *new]))
        y = g.op("Resize", x, None, None, g.ints([batch, channels, *new]), **_resize_attributes(node))
        return layout.leave(g, y)
    for axis in (3, 2):
        parts = []
        for cells, weight in taps(g, node, old[axis - 2], new[axis - 2]):
            taken = Term(g, g.op("Gather", x, cells.value, axis=axis))
            parts.append(taken if weight is None else taken * unsqueeze(g, weight.value, [1][: 3 - axis]))
        x = functools.reduce(operator.add, parts).value
    return layout.leave(g, g.declare(x, (None, None, *fixed(new))))


def _mix(g: Builder, x: Value, axis: int, matrix: Value) -> Value:
    return move_axis(g, g.op("MatMul", move_axis(g, x, axis, -1), g.cast(matrix, g.dtype(x))), -1, axis)


@tensorflow_op("ResizeArea")
def resize_by_area(g: Builder, node: Node, x: Value, size: Value) -> Value:
    """Each output is the mean of the stretch that it covers. What lies past the end counts as the last cell."""
    x = g.cast(ranked(g, x, 4), np.float32)
    for axis, new in enumerate(wanted_size(g, size), 1):
        old = g.size(x, axis)
        scale = where(_real(g, old) > 1, _scale(g, _coordinates(node), old, new), 1)
        index = Term(g, count_to(g, new)).cast(np.float32)
        cell = Term(g, count_to(g, old)).cast(np.float32).op("Unsqueeze", [1])
        cell_end = where(cell + 1 < _real(g, old), cell + 1, np.inf)
        overlap = smaller((index + 1) * scale, cell_end) - larger(index * scale, cell)
        x = _mix(g, x, axis, (larger(overlap, 0) / scale).value)
    return x


def _lanczos(radius: int, d: Term) -> Any:
    angle = d * math.pi
    wave = angle.op("Sin") * (angle / radius).op("Sin") * radius / (angle * angle)
    return where(d > radius, 0, where(d <= 1e-3, 1, wave))


def _cubic(near: list[float], far: list[float], d: Term) -> Any:
    return where(d < 1, polynomial(d, near), where(d < 2, polynomial(d, far), 0))


# The weight of a cell at the distance d.
_KERNELS: dict[str, Callable[[Term], Any]] = {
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
    for axis, new in enumerate(wanted_size(g, size), 1):
        old = g.size(x, axis)
        scale, shift = (Term(g, g.op("Gather", pair, axis - 1)) for pair in (scales, shifts))
        cell, index = (Term(g, count_to(g, count)).cast(np.float32) + 0.5 for count in (old, new))
        step = 1 / scale
        place = index * step - step * shift
        distance = abs(cell.op("Unsqueeze", [1]) - place)
        weights = kernel(distance * (1 / larger(step, 1)) if node.attr("antialias", True) else distance)
        whole = weights.op("ReduceSum", [0])
        x = _mix(g, x, axis, where((place >= 0) & (place <= _real(g, old)) & (whole != 0), weights / whole, 0).value)
    return x


@tensorflow_op("ResizeBicubicGrad", "ResizeBilinearGrad", "ResizeNearestNeighborGrad")
def resize_gradient(g: Builder, node: Node, dy: Value, original: Value) -> Value:
    """`original` is the image's size for the nearest neighbour, and the image for the others."""
    nearest = "Nearest" in node.op
    old = wanted_size(g, original) if nearest else [g.size(ranked(g, original, 4), axis) for axis in (1, 2)]
    for axis, size in enumerate(old, 1):
        parts = []
        for cells, weight in taps(g, node, size, g.size(ranked(g, dy, 4), axis)):
            chosen = Term(g, hot(g, cells.value, size)).cast(np.float32)
            parts.append(chosen if weight is None else chosen * weight.op("Unsqueeze", [1]))
        dy = _mix(g, dy, axis, functools.reduce(operator.add, parts).value)
    return dy if nearest else g.cast(dy, g.dtype(original))
