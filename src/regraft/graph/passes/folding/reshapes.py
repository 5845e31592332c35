"""Runs of Reshapes and Transposes."""

import math

import onnx_ir as ir

from regraft.core.request import Shape
from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of, layer_of, made_by, origin_of, shape_of
from regraft.graph.initialisers import tensor_of
from regraft.graph.origins import RESHAPES, permutation
from regraft.graph.passes.rewriting import Results, only_maker, rule


def _keeps_order(node: ir.Node) -> bool:
    """A Transpose does if it moves only axes of size 1."""
    if node.op_type != "Transpose":
        return True
    shape = shape_of(node.outputs[0])
    moved = [axis for axis, size in zip(permutation(node), shape or (), strict=False) if size != 1]
    return shape is not None and moved == sorted(moved)


def _target(shape: Shape | None) -> list[int] | None:
    if shape is None or 0 in shape or shape.count(None) > 1:
        return None
    return [-1 if size is None else size for size in shape]


@rule(*RESHAPES, "Transpose")
def one_reshape(g: Builder, node: ir.Node, x: Value, *others: Value | None) -> Results:
    inner, target = made_by(x, *RESHAPES, "Transpose"), _target(shape_of(node.outputs[0]))
    if inner is None or target is None or not _keeps_order(inner) or not _keeps_order(node):
        return None
    return [g.op("Reshape", inner.inputs[0], target)]


@rule("Transpose")
def one_transpose(g: Builder, node: ir.Node, x: Value) -> Results:
    inner = made_by(x, "Transpose")
    if inner is None or x.shape is None or (source := inner.inputs[0]) is None:
        return None
    return [g.transpose(source, [permutation(inner)[axis] for axis in permutation(node)])]


@rule("Gemm", "MatMul")
def order_into_weights(g: Builder, node: ir.Node, rows: Value, w: Value, *bias: Value | None) -> Results:
    """A dense layer on features that are transposed and then flattened takes them as they were."""
    flatten, tensor, attrs = only_maker(rows, node, "Flatten", "Reshape"), tensor_of(w), attributes_of(node)
    moved = flatten and only_maker(flatten.inputs[0], flatten, "Transpose")
    if moved is None or tensor is None or tensor.ndim != 2 or len(w.uses()) > 1 or attrs.get("transA"):
        return None
    order, sizes = permutation(moved), [size or 0 for size in (shape_of(moved.outputs[0]) or ())[1:]]
    if order[:1] != (0,) or (shape_of(rows) or ())[1:] != (math.prod(sizes),) or not all(sizes):
        return None
    back = [order.index(axis) for axis in range(1, len(order))]
    if attrs.get("transB"):
        reordered = tensor.reshape([tensor.shape[0], *sizes]).transpose([0, *back])
    else:
        reordered = tensor.reshape([*sizes, tensor.shape[1]]).transpose([*(axis - 1 for axis in back), len(sizes)])
    with g.stamped(layer_of(flatten or node)):
        flat = g.op("Flatten", moved.inputs[0])
    return [g.op(node.op_type, flat, g.weight(reordered.reshape(tensor.shape), origin_of(w).name), *bias, **attrs)]


RULES = (one_transpose, one_reshape, order_into_weights)
