"""Ops that make, measure, join and rearrange tensors."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.ops.arguments import argument, input_or_ints, result_dtype
from regraft.graph.builder import Builder
from regraft.graph.common import Value, shape_of
from regraft.ops import joining, lu, matrices, sampling, shapes
from regraft.ops.operands import integer, integers, scalar
from regraft.ops.sizes import known_size

_C_ORDER, _FORTRAN_ORDER = -ord("c"), -ord("f")

samediff_op.functions(
    {
        "broadcast_dynamic_shape": shapes.broadcast_shape,
        "broadcast_to": shapes.broadcast_to,
        "diag": matrices.tensor_from_diagonal,
        "diag_part": matrices.tensor_diagonal,
        "matrix_determinant": lu.determinant,
        "matrix_diag": matrices.Band().build,
        "matrix_diag_part": matrices.Band().read,
        "matrix_set_diag": matrices.Band().write,
        "rank": shapes.rank,
    }
)


@samediff_op("shape_of", "shapes_of", "size")
def measure(g: Builder, node: Node, *xs: Value) -> list[Value]:
    return [g.op("Size" if node.op == "size" else "Shape", x) for x in xs]


@samediff_op("size_at")
def size_at(g: Builder, node: Node, x: Value) -> Value:
    return g.op("Gather", g.op("Shape", x), argument(node, "ints", 0))


@samediff_op("reshape")
def reshaped(g: Builder, node: Node, x: Value, shape: Value | None = None) -> Value:
    order = argument(node, "ints", 0, None)
    if order == _FORTRAN_ORDER:
        raise RegraftError("reshaping in Fortran's order is not supported")
    return shapes.reshape_to(g, x, input_or_ints(g, node, shape, first=order == _C_ORDER))


@samediff_op("flatten_2d")
def flatten(g: Builder, node: Node, x: Value) -> Value:
    return g.op("Flatten", x, axis=argument(node, "ints", 0))


@samediff_op("transpose", "permute")
def permute(g: Builder, node: Node, x: Value, order: Value | None = None) -> Value:
    axes = integers(g, input_or_ints(g, node, order), "the order") or range(g.rank(x))[::-1]
    return g.transpose(x, [axis % len(axes) for axis in axes])


@samediff_op("squeeze")
def squeeze(g: Builder, node: Node, x: Value, axes: Value | None = None) -> Value:
    return shapes.squeeze(g, x, integers(g, input_or_ints(g, node, axes), "the axes"))


@samediff_op("expand_dims")
def expand_dims(g: Builder, node: Node, x: Value, axis: Value | None = None) -> Value:
    return g.op("Unsqueeze", x, [integer(g, argument(node, "ints", 0, axis), "the axis")])


@samediff_op("concat")
def concat(g: Builder, node: Node, *inputs: Value) -> Value:
    xs, axis = list(inputs), argument(node, "ints", 0, 0)
    if argument(node, "bools", 0, False):
        # The importer leaves the axis of TensorFlow's first Concat in front.
        axis = integer(g, xs.pop(0 if shape_of(xs[0]) == () != shape_of(xs[-1]) else -1), "the axis")
    xs = [x for x in xs if shape_of(x) != (0,)] or xs[:1]  # an empty array is stored without its rank
    return g.op("Concat", *(g.op("Reshape", x, [1]) if shape_of(x) == () else x for x in xs), axis=axis)


@samediff_op("stack")
def stack(g: Builder, node: Node, *xs: Value) -> Value:
    return joining.stack(g, (g.cast(x, result_dtype(node)) for x in xs), axis=argument(node, "ints", 0, 0))


@samediff_op("unstack")
def unstack(g: Builder, node: Node, x: Value) -> list[Value]:
    return joining.unstack(g, x, len(node.attr("dtypes")), axis=argument(node, "ints", 0, 0))


@samediff_op("split")
def split(g: Builder, node: Node, *inputs: Value) -> list[Value]:
    """Imported graphs also have the axis as an input, before or after the tensor."""
    x, *axis = inputs[::-1] if shape_of(inputs[0]) == () else inputs
    return joining.split(g, x, len(node.attr("dtypes")), axis=argument(node, "ints", 1, axis[0] if axis else 0))


@samediff_op("split_v")
def split_unevenly(g: Builder, node: Node, x: Value, lengths: Value, axis: Value | None = None) -> list[Value]:
    return joining.split_unevenly(g, x, lengths, len(node.attr("dtypes")), axis=axis or argument(node, "ints", 0, 0))


@samediff_op("tile")
def tile(g: Builder, node: Node, x: Value, counts: Value | None = None) -> Value:
    return shapes.tile(g, x, input_or_ints(g, node, counts))


@samediff_op("repeat")
def repeat(g: Builder, node: Node, x: Value) -> Value:
    *counts, axis = node.attr("ints")
    size = known_size(g.shape(x)[axis], "the size of its axis")
    return g.op("Gather", x, np.repeat(np.arange(size), counts), axis=axis)


@samediff_op("fill")
def fill(g: Builder, node: Node, shape: Value, value: Value | None = None) -> Value:
    if value is None:
        return shapes.full(g, shape, (*node.attr("floats"), *node.attr("ints"))[0], result_dtype(node))
    return shapes.fill(g, shape, scalar(g, value))


@samediff_op("ones_as", "zeros_as", "zeroslike")
def fill_like(g: Builder, node: Node, x: Value) -> Value:
    return shapes.full_like(g, x, int(node.op == "ones_as"))


@samediff_op("create")
def create(g: Builder, node: Node, shape: Value) -> Value:
    return shapes.full(g, shape, 0, result_dtype(node))


@samediff_op("range")
def arange(g: Builder, node: Node, *inputs: Value) -> Value:
    """Its bounds are the limit alone, or the start and the limit, or those and the step."""
    given = inputs or [g.constant(np.array(bound)) for bound in node.attr("ints") or node.attr("floats")]
    bounds = [scalar(g, g.cast(bound, result_dtype(node))) for bound in given]
    zero, one = (g.constant(number, result_dtype(node)) for number in (0, 1))
    return shapes.arange(g, *([zero, *bounds, one] if len(bounds) == 1 else [*bounds, one][:3]))


@samediff_op("lin_space", "linspace_random")
def evenly_spaced(g: Builder, node: Node, *inputs: Value) -> Value:
    start, stop, count = inputs or map(g.constant, map(np.array, (*node.attr("floats")[:2], argument(node, "ints", 0))))
    start, stop = (scalar(g, g.cast(x, result_dtype(node))) for x in (start, stop))
    return shapes.linspace(g, start, stop, count)


@samediff_op("eye")
def eye(g: Builder, node: Node, *inputs: Value) -> Value:
    numbers = [n for x in inputs for n in integers(g, x, "its sizes")] or [n for n in node.attr("ints") if n >= 0]
    rows, columns, *batch = numbers * 2 if len(numbers) == 1 else numbers
    return g.op("Expand", matrices.eye(g, rows, columns).value, [*batch, rows, columns])


@samediff_op("matrix_band_part")
def band(g: Builder, node: Node, x: Value, *widths: Value) -> Value:
    return matrices.band_part(g, x, *(widths or node.attr("ints")))


@samediff_op("trace")
def trace(g: Builder, node: Node, x: Value) -> Value:
    return g.op("ReduceSum", matrices.Band().read(g, x), [-1], keepdims=0)


@samediff_op("randomuniform")
def uniform(g: Builder, node: Node, shape: Value, *bounds: Value) -> Value:
    dtype = result_dtype(node)
    low, high = [g.cast(bound, dtype) for bound in bounds] or (g.constant(n, dtype) for n in node.attr("floats"))
    return g.op("Add", g.op("Mul", sampling.uniform(g, shape, dtype), g.op("Sub", high, low)), low)
