"""What the builder does in place of adding a node, when that is simpler and gives the same values."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from regraft.core.errors import RegraftError
from regraft.core.text import shape_text
from regraft.graph.common import Value, dtype_of, origin_of, shape_of, static_shape
from regraft.graph.initialisers import initialiser, tensor_of
from regraft.graph.type_inference import Misfit

if TYPE_CHECKING:
    from regraft.graph.builder import Builder

FOLDED_ELEMENTS = 1 << 12  # a larger result stays a node, unless its inputs are as large


def simpler(g: "Builder", op: str, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> list[Value] | None:
    """The result, if the op does nothing or has a plainer form."""
    x = inputs[0] if inputs else None
    if x is None:
        return None
    if op == "Identity" or (op == "Cast" and x.dtype == attrs["to"]):
        return [x]
    if op in ("Concat", "Max", "Mean", "Min", "Sum") and len(inputs) == 1:
        return [x]
    if op == "Size" and (shape := static_shape(x)) is not None:
        return [g.constant(math.prod(shape))]
    if op == "Transpose" and "perm" in attrs:
        return _transpose(g, x, attrs["perm"])
    if op == "Reshape" and len(inputs) == 2 and inputs[1] is not None:
        return _reshape(g, x, inputs[1], bool(attrs.get("allowzero")))
    return None


def _transpose(g: "Builder", x: Value, perm: Sequence[int]) -> list[Value] | None:
    if sorted(perm) != list(range(len(perm) if x.shape is None else len(x.shape))):
        raise RegraftError(f"the axes {tuple(perm)} do not fit an input of {shape_text(shape_of(x))}")
    if list(perm) == sorted(perm):
        return [x]
    node = x.producer()
    if node is not None and node.op_type == "Transpose" and node.inputs[0] is not None and "perm" in node.attributes:
        first = node.attributes["perm"].as_ints()
        return [g.transpose(node.inputs[0], [first[axis] for axis in perm])]
    return None


def _reshape(g: "Builder", x: Value, shape: Value, real_zeros: bool) -> list[Value] | None:
    """Say "the size that it has" as 0 and "the rest" as -1, so that an open batch needs no shape arithmetic."""
    sizes = g.knowledge.sizes(shape)
    if sizes is None or sizes.ndim != 1 or (real_zeros and any(size == 0 for size in sizes if type(size) is int)):
        return None
    own = [] if x.shape is None else list(x.shape)
    wanted = [
        size if type(size) is int else 0 if size.value is not None and own[axis : axis + 1] == [size] else -1
        for axis, size in enumerate(sizes)
    ]
    if wanted.count(-1) > 1:
        return None
    if x.shape is not None and len(own) == len(wanted):
        differing = [new for old, new in zip(own, wanted, strict=True) if new != 0 and new != old]
        if differing in ([], [-1]):
            return [x]
    return [g.op("Reshape", x, g.constant(wanted, np.int64))] if real_zeros or shape.const_value is None else None


def refine_shape(g: "Builder", node: ir.Node) -> None:
    """ONNX uses a shape input only if all of it is known, and loses the rank of some results."""
    op, result = node.op_type, node.outputs[0]
    if op == "Transpose" and result.shape is None and "perm" in node.attributes:
        result.shape = ir.Shape([None] * len(node.attributes["perm"].as_ints()))
    if op in ("Pad", "Resize", "Slice", "Split", "Tile") and (x := node.inputs[0]) and x.shape is not None:
        _keep_other_axes(g, node, x.shape)
    if op not in ("ConstantOfShape", "Expand", "Reshape") or (shape := node.inputs[-1]) is None:
        return
    if op == "Reshape" and (before := static_shape(node.inputs[0] or result)) is not None:
        after = static_shape(result)
        if after is not None and math.prod(after) != math.prod(before):
            raise Misfit(f"{shape_text(before)} cannot be reshaped to {shape_text(after)}")
    sizes = g.knowledge.sizes(shape)
    if sizes is None or g.knowledge.is_known(shape) or sizes.ndim != 1:
        return
    least = {"ConstantOfShape": 0, "Reshape": 1, "Expand": 2}[op]  # smaller numbers have other meanings
    told = [size if type(size) is int and size >= least else None for size in sizes]
    if op == "ConstantOfShape":
        told = list(sizes)
    if op == "Expand":
        if node.inputs[0] is None or (own := shape_of(node.inputs[0])) is None:
            return
        rank = max(len(own), len(told))
        pairs = zip([1] * (rank - len(own)) + list(own), [1] * (rank - len(sizes)) + list(sizes), strict=True)
        told = [a if type(b) is int and b == 1 else b if a == 1 or type(b) is int else a for a, b in pairs]
    result.shape = ir.Shape(told)


def _keep_other_axes(g: "Builder", node: ir.Node, shape: ir.Shape) -> None:
    """An op with computed bounds still keeps the rank, and the sizes of the axes that it does not touch."""
    rank, op = len(shape), node.op_type
    sizes: list[Any] = [None] * rank
    told = [None if x is None else g.knowledge.sizes(x) for x in (*node.inputs[1:], None, None)]

    def equals(size: Any, number: int) -> bool:
        return type(size) is int and size == number

    if op == "Slice" and len(node.inputs) > 3 and node.inputs[3] and (axes := g.known(node.inputs[3])) is not None:
        sizes = [None if axis in axes % rank else size for axis, size in enumerate(shape)]
    elif op == "Split":
        split = node.attributes.get_int("axis", 0) % rank
        sizes = [None if axis == split else size for axis, size in enumerate(shape)]
    elif op == "Pad" and len(node.inputs) < 4 and (pads := told[0]) is not None and pads.size == 2 * rank:
        sizes = [size if equals(pads[i], 0) and equals(pads[i + rank], 0) else None for i, size in enumerate(shape)]
    elif op == "Tile" and (repeats := told[0]) is not None and repeats.size == rank:
        sizes = [size if equals(repeats[axis], 1) else None for axis, size in enumerate(shape)]
    elif op == "Resize" and len(node.inputs) == 4 and (given := told[2]) is not None and given.size == rank:
        sizes = list(given) if "keep_aspect_ratio_policy" not in node.attributes else sizes
    for result in node.outputs:
        inferred = [None] * rank if result.shape is None else list(result.shape)
        result.shape = ir.Shape([a if type(a) is int or b is None else b for a, b in zip(inferred, sizes, strict=True)])


def folded(g: "Builder", node: ir.Node) -> list[Value] | None:
    """The node's results as initialisers, if it rearranges a weight or computes from constants."""
    op, first, shapes = node.op_type, node.inputs[0] if node.inputs else None, list(map(static_shape, node.outputs))
    if None in shapes:
        return None
    if first is not None and (tensor := tensor_of(first)) is not None and origin_of(first).role != "constant":
        if op == "Transpose":
            perm = node.attributes.get_ints("perm", range(tensor.ndim)[::-1])
            return [initialiser(tensor.transpose(perm), origin_of(first))]
        if op in ("Flatten", "Reshape", "Squeeze", "Unsqueeze"):
            return [initialiser(tensor.reshape(shapes[0] or ()), origin_of(first))]
    given = [x for x in node.inputs if x is not None]
    if all(x.const_value is not None and origin_of(x).role == "constant" for x in given):
        limit = max([FOLDED_ELEMENTS, *(math.prod(static_shape(x) or ()) for x in given)])
        small = all(math.prod(shape or ()) <= limit for shape in shapes)
        arrays = [g.known(result) if small else None for result in node.outputs]
        if all(array is not None for array in arrays):
            return [g.constant(array) for array in arrays]
    if g.knowledge.is_known(node.outputs[0]):
        return None
    results = [_settled(g, result) for result in node.outputs]
    return results if results != list(node.outputs) else None


def _settled(g: "Builder", result: Value) -> Value:
    sizes = g.knowledge.sizes(result)
    if sizes is None or any(type(size) is not int for size in sizes.flat):
        return result
    return g.constant(sizes.astype(dtype_of(result)))
