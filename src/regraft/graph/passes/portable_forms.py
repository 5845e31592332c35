"""Of two ways to say the same in ONNX, choose the one that more readers take. OpenCV 4 is the most particular.

No arithmetic is done on a weight here.
"""

from functools import partial

import numpy as np
import onnx_ir as ir

from regraft.core.tensor import Tensor
from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value, attributes_of, layer_of, origin_of, shape_of, static_shape
from regraft.graph.initialisers import array_of, tensor_of
from regraft.graph.passes.rewriting import Results, Rule, only_maker, rewrite, rule
from regraft.graph.plain_builder import Attribute

TRANSPOSED_BYTES = 1 << 26  # a larger matrix is not transposed unless nodes count, since that loads it whole

# For each reduction, the one that joins its results over parts into its result over the whole.
_SECOND_REDUCTION = {f"Reduce{kind}": f"Reduce{kind}" for kind in ("L1", "L2", "Max", "Mean", "Min", "Prod", "Sum")}
_SECOND_REDUCTION["ReduceSumSquare"] = "ReduceSum"


def prefer_portable_forms(graph: Graph, *, fewest_nodes: bool) -> None:
    """With `fewest_nodes`, weights are rearranged where that saves a node."""
    rules = [
        scale_into_batch_norm,
        one_axis_at_a_time,
        operands_of_one_rank,
        Rule(("ArgMax", "ArgMin"), partial(_search_keeping_its_axis, fewest_nodes)),
        two_axes_at_a_time,
        padding_before_average,
        stated_coordinates,
        Rule(("ConvTranspose",), partial(_even_pads, fewest_nodes)),
        Rule(("Gemm",), partial(_outputs_first, fewest_nodes)),
    ]
    rewrite(graph, rules)


@rule("Add", "Mul")
def scale_into_batch_norm(g: Builder, node: ir.Node, a: Value, b: Value) -> Results:
    """A BatchNormalization that has no scale and shift of its own, as in Caffe, takes those that follow it."""
    y, vector = (b, a) if a.const_value is not None else (a, b)
    norm, shape = only_maker(y, node, "BatchNormalization"), shape_of(y) or ()
    if norm is None or vector.const_value is None or len(shape) < 2 or len(norm.outputs) > 1:
        return None
    aligned = (1,) * (len(shape) - g.rank(vector)) + g.shape(vector)
    inputs, place = list(norm.inputs), 1 if node.op_type == "Mul" else 2
    idle = _is_all(inputs[2], 0) and (place == 2 or _is_all(inputs[1], 1))
    if not idle or aligned != (1, shape[1], *[1] * (len(shape) - 2)) or vector.dtype != (inputs[place] or y).dtype:
        return None
    inputs[place] = g.op("Reshape", vector, [-1])
    with g.stamped(layer_of(norm)):
        return [g.op("BatchNormalization", *inputs, **attributes_of(norm))]


def _is_all(x: Value | None, number: float) -> bool:
    """And no weight of the source, which must stay."""
    array = array_of(x) if x is not None and origin_of(x).role == "constant" else None
    return array is not None and bool((array == number).all())


@rule("Unsqueeze")
def one_axis_at_a_time(g: Builder, node: ir.Node, x: Value, axes: Value) -> Results:
    listed, shape = array_of(axes), shape_of(node.outputs[0])
    if listed is None or listed.size < 2 or shape is None:
        return None
    places = sorted(listed.ravel() % len(shape))
    sizes = [size if size is not None else 0 if axis < places[0] else -1 for axis, size in enumerate(shape)]
    if 0 not in shape and (-1 not in sizes or (sizes.count(-1) == 1 and 0 not in sizes)):
        return [g.op("Reshape", x, sizes)]
    for axis in places:
        x = g.op("Unsqueeze", x, [int(axis)])
    return [x]


@rule("Add", "Div", "Max", "Min", "Mul", "Pow", "Sub", "Sum")
def operands_of_one_rank(g: Builder, node: ir.Node, *inputs: Value) -> Results:
    """Readers line a constant up rightly, but not always a computed tensor."""
    rank = len(shape_of(node.outputs[0]) or ())
    lacking = [rank - len(shape_of(x) or range(rank)) if x.const_value is None else 0 for x in inputs]
    if not any(lacking) or g.dtype(inputs[0]).kind != "f":
        return None
    return [g.op(node.op_type, *(_raised(g, node, x, n) if n else x for x, n in zip(inputs, lacking, strict=True)))]


def _raised(g: Builder, reader: ir.Node, x: Value, count: int) -> Value:
    """With that many axes more in front."""
    shape, reshape = static_shape(x), only_maker(x, reader, "Reshape", "Unsqueeze")
    if reshape is None or shape is None or 0 in shape:
        return g.op("Unsqueeze", x, list(range(count)))
    return g.op("Reshape", reshape.inputs[0], [1] * count + list(shape))


def _search_keeping_its_axis(fewest_nodes: bool, g: Builder, node: ir.Node, x: Value) -> Results:
    """OpenCV keeps the axis whatever it is told, which misleads only the ops that follow."""
    attrs = attributes_of(node)
    if attrs.get("keepdims", 1) or (fewest_nodes and not node.outputs[0].uses()):
        return None
    found, axis = g.op(node.op_type, x, **(attrs | {"keepdims": 1})), attrs.get("axis", 0)
    return [g.op("Squeeze", found, [axis if x.shape is None else axis % g.rank(x)])]


@rule(*_SECOND_REDUCTION)
def two_axes_at_a_time(g: Builder, node: ir.Node, x: Value, axes: Value | None = None) -> Results:
    """OpenCV reads the wrong cells when three axes are listed, and crashes when all are."""
    listed, keepdims = array_of(axes), node.attributes.get_int("keepdims", 1)
    if listed is None or not listed.size or x.shape is None or g.dtype(x).kind != "f":
        return None
    places = sorted(set((listed % g.rank(x)).tolist()))
    if len(places) == g.rank(x) > 1:
        return [g.op(node.op_type, x, keepdims=keepdims)]
    if len(places) < 3:
        return None
    inner = g.op(node.op_type, x, places[-2:], keepdims=keepdims)
    return [g.op(_SECOND_REDUCTION[node.op_type], inner, places[:-2], keepdims=keepdims)]


@rule("AveragePool")
def padding_before_average(g: Builder, node: ir.Node, x: Value) -> Results:
    """Zeros that count are added by a Pad. With `ceil_mode` that could add a window, so such a pool stays."""
    attrs = attributes_of(node)
    pads = attrs.get("pads", ())
    if not attrs.get("count_include_pad") or not any(pads) or attrs.get("ceil_mode"):
        return None
    padded = g.op("Pad", x, [0, 0, *pads[: len(pads) // 2], 0, 0, *pads[len(pads) // 2 :]])
    return [g.op("AveragePool", padded, **(attrs | {"pads": None, "count_include_pad": None}))]


@rule("Resize")
def stated_coordinates(g: Builder, node: ir.Node, *inputs: Value | None) -> Results:
    """OpenCV does not know the default."""
    if "coordinate_transformation_mode" in node.attributes:
        return None
    return [g.op("Resize", *inputs, coordinate_transformation_mode="half_pixel", **attributes_of(node))]


def _even_pads(fewest_nodes: bool, g: Builder, node: ir.Node, x: Value, kernel: Value, *bias: Value) -> Results:
    """The difference between the two sides goes into `output_padding`, zeros around the kernel, or a Slice."""
    attrs = attributes_of(node)
    before, after = np.array(attrs.get("pads", ()), np.int64).reshape(2, -1)
    if (before == after).all() or "output_shape" in attrs:
        return None
    strides, extra = np.array(attrs.get("strides", 1)), np.array(attrs.get("output_padding", 0))

    def spread(kernel: Value, pads: list[int], **changes: Attribute) -> Value:
        return g.op("ConvTranspose", x, kernel, *bias, **(attrs | {"pads": pads * 2} | changes))

    if ((given_back := extra + before - after) >= 0).all() and (given_back < strides).all():
        return [spread(kernel, before.tolist(), output_padding=given_back)]
    tensor, even = tensor_of(kernel), np.maximum(before, after)
    if fewest_nodes and tensor is not None and max(attrs.get("dilations", [1])) == 1:
        widths = [(0, 0), (0, 0), *zip((even - before).tolist(), (even - after).tolist(), strict=True)]
        shape = tuple(size + sum(width) for size, width in zip(tensor.shape, widths, strict=True))
        wider = g.weight(Tensor(shape, tensor.dtype, lambda: np.pad(tensor.numpy(), widths)), origin_of(kernel).name)
        return [spread(wider, even.tolist(), kernel_shape=shape[2:])]
    even = np.minimum(before, after)
    ends = np.where(after > even, even - after, np.iinfo(np.int32).max)
    return [g.op("Slice", spread(kernel, even.tolist()), before - even, ends, np.arange(len(even)) + 2)]


def _outputs_first(fewest_nodes: bool, g: Builder, node: ir.Node, x: Value, w: Value, *bias: Value) -> Results:
    """A matrix that is large or shared stays as it is, in a MatMul."""
    attrs, tensor = attributes_of(node), tensor_of(w)
    if attrs.get("transB") or tensor is None:
        return None
    if len(w.uses()) == 1 and (fewest_nodes or tensor.nbytes <= TRANSPOSED_BYTES):
        return [g.op("Gemm", x, g.transpose(w, [1, 0]), *bias, **(attrs | {"transB": 1}))]
    if fewest_nodes or attrs.get("transA") or attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1:
        return None
    product = g.op("MatMul", x, w)
    return [g.op("Add", product, *bias) if bias else product]
