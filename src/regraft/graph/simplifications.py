"""What the builder does in place of adding a node, when that is simpler and gives the same values."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from regraft.core.errors import RegraftError
from regraft.core.text import shape_text
from regraft.graph.common import Attributes, Value, dtype_of, made_by, origin_of, shape_of, static_shape
from regraft.graph.initialisers import initialiser, tensor_of
from regraft.graph.origins import RESHAPES, permutation, weight_origin
from regraft.graph.plain_builder import Inputs, PlainBuilder

FOLDED_ELEMENTS = 1 << 12  # a larger result stays a node, unless its inputs are as large


def simpler(g: PlainBuilder, op: str, inputs: Inputs, attrs: Attributes) -> list[Value] | None:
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
    if op == "Resize" and _resizes_nothing(g, x, inputs, attrs):
        return [x]
    if op == "Reshape" and len(inputs) == 2 and inputs[1] is not None:
        return _reshape(g, x, inputs[1], bool(attrs.get("allowzero")))
    return None


def _transpose(g: PlainBuilder, x: Value, perm: Sequence[int]) -> list[Value] | None:
    if sorted(perm) != list(range(len(perm) if x.shape is None else len(x.shape))):
        raise RegraftError(f"the axes {tuple(perm)} do not fit an input of {shape_text(shape_of(x))}")
    if list(perm) == sorted(perm):
        return [x]
    if (node := made_by(x, "Transpose")) is not None and node.inputs[0] is not None and "perm" in node.attributes:
        first = node.attributes["perm"].as_ints()
        return [g.transpose(node.inputs[0], [first[axis] for axis in perm])]
    if (node := made_by(x, "DequantizeLinear")) is not None and (levels := node.inputs[0]) and tensor_of(levels):
        # The stored levels are transposed, since a runtime finds a quantised kernel only right behind its op.
        per_axis = node.inputs[1] is not None and node.inputs[1].shape != ()
        axis = list(perm).index(node.attributes.get_int("axis", 1) % len(perm)) if per_axis else None
        return [g.op("DequantizeLinear", g.transpose(levels, perm), *node.inputs[1:], axis=axis)]
    return None


def _resizes_nothing(g: PlainBuilder, x: Value, inputs: Inputs, attrs: Attributes) -> bool:
    scales, sizes = (*inputs, None, None, None)[2:4]
    if attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return False
    if sizes is None:
        return scales is not None and (factors := g.known(scales)) is not None and bool((factors == 1).all())
    wanted = g.known_sizes(sizes)
    if wanted is None or x.shape is None or "axes" in attrs or x.shape.has_unknown_dim():
        return False
    return list(wanted) == list(x.shape)


def _reshape(g: PlainBuilder, x: Value, shape: Value, real_zeros: bool) -> list[Value] | None:
    """Say "the size that it has" as 0 and "the rest" as -1, so that a dynamic batch needs no shape arithmetic."""
    sizes = g.known_sizes(shape)
    if sizes is None or sizes.ndim != 1 or (real_zeros and any(size == 0 for size in sizes if type(size) is int)):
        return None
    own = [] if x.shape is None else list(x.shape)
    wanted = [
        size if type(size) is int else 0 if size.value is not None and own[axis : axis + 1] == [size] else -1
        for axis, size in enumerate(sizes)
    ]
    if wanted.count(-1) > 1:
        return None
    if _has_shape(x, wanted):
        return [x]
    return [g.op("Reshape", x, g.constant(wanted, np.int64))] if real_zeros or shape.const_value is None else None


def _has_shape(x: Value, wanted: Sequence[int]) -> bool:
    if x.shape is None or len(x.shape) != len(wanted):
        return False
    return [new for old, new in zip(x.shape, wanted, strict=True) if new != 0 and new != old] in ([], [-1])


def folded(g: PlainBuilder, results: list[Value]) -> list[Value]:
    """A new node's results, as initialisers if it rearranges a weight or computes from constants."""
    node = results[0].producer()
    if node is None or None in map(static_shape, results):
        return results
    if stored := _rearranged_weight(node) or _constants(g, node):
        return stored
    return results if g.known_values.is_known(results[0]) else [_settled(g, result) for result in results]


def _rearranged_weight(node: ir.Node) -> list[Value] | None:
    weight, result = node.inputs[0] if node.op_type in (*RESHAPES, "Transpose") else None, node.outputs[0]
    if (tensor := tensor_of(weight)) is None or (origin := weight_origin(result)) is None:
        return None
    if node.op_type == "Transpose":
        return [initialiser(tensor.transpose(permutation(node)), origin)]
    return [initialiser(tensor.reshape(static_shape(result) or ()), origin)]


def _constants(g: PlainBuilder, node: ir.Node) -> list[Value] | None:
    given = [x for x in node.inputs if x is not None]
    if any(x.const_value is None or origin_of(x).role != "constant" for x in given):
        return None
    if max(map(_count, node.outputs)) > max([FOLDED_ELEMENTS, *map(_count, given)]):
        return None
    arrays = [array for result in node.outputs if (array := g.known(result)) is not None]
    return [g.constant(array) for array in arrays] if len(arrays) == len(node.outputs) else None


def _count(value: Value) -> int:
    return math.prod(static_shape(value) or ())


def _settled(g: PlainBuilder, result: Value) -> Value:
    sizes = g.known_sizes(result)
    if sizes is None or any(type(size) is not int for size in sizes.flat):
        return result
    return g.constant(sizes.astype(dtype_of(result)))
