"""Ops that tell a shape, change it or fill one, and those that join tensors or cut one into several."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.core.text import shape_text
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, term
from regraft.graph.type_inference import Misfit
from regraft.ops import joining, shapes
from regraft.ops.checks import require
from regraft.ops.indexing import true_indices
from regraft.ops.operands import integer, integers
from regraft.ops.sizes import entries

tensorflow_op.functions(
    {
        "BroadcastArgs": shapes.broadcast_shape,
        "BroadcastTo": shapes.broadcast_to,
        "Fill": shapes.fill,
        "LinSpace": shapes.linspace,
        "Range": shapes.arange,
        "Rank": shapes.rank,
        "Reshape": shapes.reshape_to,
        "Tile": shapes.tile,
    }
)


@tensorflow_op("Shape", "ShapeN", "Size")
def measure(g: Builder, node: Node, *xs: Value) -> list[Value]:
    return [g.cast(g.op(node.op.removesuffix("N"), x), node.attr("out_type", np.int32)) for x in xs]


@tensorflow_op("EnsureShape")
def ensure_shape(g: Builder, node: Node, x: Value) -> Value:
    shape = node.attr("shape", None)
    if shape is None:
        return x
    message = f"its input must have the shape {shape_text(shape)}"
    if x.shape is None:
        x = require(g, x, message, Term(g, g.op("Shape", x)).op("Size") == len(shape))
        g.declare(x, (None,) * len(shape))
    own = g.shape(x)
    if len(own) != len(shape) or any(None not in pair and pair[0] != pair[1] for pair in zip(own, shape, strict=True)):
        raise Misfit(f"a tensor of shape {shape_text(own)} is used where {shape_text(shape)} is wanted")
    checks = [term(g, g.size(x, axis)) == size for axis, size in enumerate(shape) if size is not None]
    return g.declare(require(g, x, message, *checks), shape)


@tensorflow_op("ExpandDims")
def expand_dims(g: Builder, node: Node, x: Value, axis: Value) -> Value:
    return g.op("Unsqueeze", x, [integer(g, axis, "the axis")])


@tensorflow_op("Squeeze")
def squeeze(g: Builder, node: Node, x: Value) -> Value:
    return shapes.squeeze(g, x, node.attr("squeeze_dims", []))


@tensorflow_op("ConjugateTranspose", "Transpose")
def transpose(g: Builder, node: Node, x: Value, perm: Value) -> Value:
    if node.op == "ConjugateTranspose" and g.dtype(x).kind == "c":
        raise RegraftError("it is not supported on complex numbers")
    return shapes.permute(g, x, integers(g, perm, "the order of the axes"))


@tensorflow_op("ZerosLike", "OnesLike")
def fill_like(g: Builder, node: Node, x: Value) -> Value:
    return shapes.full_like(g, x, int(node.op == "OnesLike"))


@tensorflow_op("Empty")
def empty(g: Builder, node: Node, shape: Value) -> Value:
    node.ignore("init")  # without it the values are arbitrary, and zeros will do
    return shapes.full(g, shape, 0, node.attr("dtype"))


@tensorflow_op("BroadcastGradientArgs")
def broadcast_axes(g: Builder, node: Node, a: Value, b: Value) -> list[Value]:
    """For each shape, the axes where it has size 1. Equal shapes have none."""
    first, second = shapes.aligned_shapes(g, a, b)
    unequal = g.op("Not", g.op("Equal", first, second))
    differ = g.op("Greater", g.op("ReduceSum", g.cast(unequal, np.int64), keepdims=0), 0)
    if g.shape(a) != g.shape(b):
        differ = g.constant(True)
    ones = (g.op("And", g.op("Equal", shape, 1), differ) for shape in (first, second))
    return [g.cast(true_indices(g, flags), g.dtype(a)) for flags in ones]


@tensorflow_op("Concat", "ConcatV2")
def concat(g: Builder, node: Node, *operands: Value) -> Value:
    xs, axis = (operands[1:], operands[0]) if node.op == "Concat" else (operands[:-1], operands[-1])
    return g.op("Concat", *xs, axis=integer(g, axis, "the axis"))


@tensorflow_op("ParallelConcat")
def concat_rows(g: Builder, node: Node, *xs: Value) -> Value:
    node.ignore("shape")
    return g.op("Concat", *xs, axis=0)


@tensorflow_op("ConcatOffset")
def concat_offsets(g: Builder, node: Node, axis: Value, *given: Value) -> list[Value]:
    along, start, offsets = integer(g, axis, "the axis"), 0, []
    for shape in given:
        sizes = entries(g, shape)
        offset = [0] * len(sizes)
        offset[along] = start
        offsets.append(g.cast(g.ints(offset), g.dtype(shape)))
        start = compute(g, lambda a, b: a + b, start, sizes[along])
    return offsets


@tensorflow_op("Pack")
def stack(g: Builder, node: Node, *xs: Value) -> Value:
    return joining.stack(g, xs, axis=node.attr("axis", 0))


@tensorflow_op("Unpack")
def unstack(g: Builder, node: Node, x: Value) -> list[Value]:
    return joining.unstack(g, x, node.attr("num"), axis=node.attr("axis", 0))


@tensorflow_op("Split")
def split(g: Builder, node: Node, axis: Value, x: Value) -> list[Value]:
    return joining.split(g, x, node.attr("num_split"), axis=axis)


@tensorflow_op("SplitV")
def split_unevenly(g: Builder, node: Node, x: Value, lengths: Value, axis: Value) -> list[Value]:
    return joining.split_unevenly(g, x, lengths, node.attr("num_split"), axis=axis)
