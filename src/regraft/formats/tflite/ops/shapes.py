"""Ops that tell a shape, change it or fill one, and those that pad, join or split tensors."""

from regraft.core.dataflow import Node
from regraft.formats.tflite import tflite_op
from regraft.formats.tflite.ops.arithmetic import output_dtype
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import joining, padding, shapes
from regraft.ops.matrices import Band
from regraft.ops.operands import integer, integers

tflite_op.functions(
    {
        "BROADCAST_ARGS": shapes.broadcast_shape,
        "BROADCAST_TO": shapes.broadcast_to,
        "FILL": shapes.fill,
        "MATRIX_DIAG": Band().build,
        "MATRIX_SET_DIAG": Band().write,
        "RANGE": shapes.arange,
        "RANK": shapes.rank,
        "TILE": shapes.tile,
    }
)


@tflite_op("SHAPE")
def shape_of(g: Builder, node: Node, x: Value) -> Value:
    return g.cast(g.op("Shape", x), output_dtype(node))


@tflite_op("RESHAPE")
def reshape(g: Builder, node: Node, x: Value, shape: Value | None = None) -> Value:
    """The option counts unless the second input is a vector. There, old files write a scalar's shape as [0]."""
    listed = node.attr("new_shape")
    if shape is not None and g.rank(shape) == 1:
        return shapes.reshape_to(g, x, shape)
    return shapes.reshape(g, x, [] if listed == [0] else listed)


@tflite_op("EXPAND_DIMS")
def expand_dims(g: Builder, node: Node, x: Value, axis: Value) -> Value:
    return g.op("Unsqueeze", x, [integer(g, axis, "the axis")])


@tflite_op("SQUEEZE")
def squeeze(g: Builder, node: Node, x: Value) -> Value:
    return shapes.squeeze(g, x, node.attr("squeeze_dims"))


@tflite_op("TRANSPOSE")
def transpose(g: Builder, node: Node, x: Value, order: Value) -> Value:
    return shapes.permute(g, x, integers(g, order, "the order of the axes"))


@tflite_op("ZEROS_LIKE")
def zeros_like(g: Builder, node: Node, x: Value) -> Value:
    return shapes.full_like(g, x, 0)


@tflite_op("PAD", "PADV2")
def pad(g: Builder, node: Node, x: Value, paddings: Value, value: Value | None = None) -> Value:
    return padding.pad(g, x, paddings, value=value)


@tflite_op("MIRROR_PAD")
def mirror_pad(g: Builder, node: Node, x: Value, paddings: Value) -> Value:
    is_symmetric = node.choice("mode", "REFLECT", "SYMMETRIC") == "SYMMETRIC"
    return padding.pad(g, x, paddings, mode="symmetric" if is_symmetric else "reflect")


@tflite_op("CONCATENATION")
def concatenation(g: Builder, node: Node, *xs: Value) -> Value:
    node.choice("fused_activation_function", "NONE")
    return g.op("Concat", *xs, axis=node.attr("axis"))


@tflite_op("PACK")
def pack(g: Builder, node: Node, *xs: Value) -> Value:
    return joining.stack(g, xs, axis=node.attr("axis"))


@tflite_op("UNPACK")
def unpack(g: Builder, node: Node, x: Value) -> list[Value]:
    return joining.unstack(g, x, node.attr("num"), axis=node.attr("axis"))


@tflite_op("SPLIT")
def split(g: Builder, node: Node, axis: Value, x: Value) -> list[Value]:
    return joining.split(g, x, node.attr("num_splits"), axis=axis)


@tflite_op("SPLIT_V")
def split_unevenly(g: Builder, node: Node, x: Value, lengths: Value, axis: Value) -> list[Value]:
    return joining.split_unevenly(g, x, lengths, node.attr("num_splits"), axis=axis)
