"""Ops, attributes and types that older opsets lack, built from those that they have."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of, dtype_of, made_by, onnx_type, shape_of
from regraft.graph.formulas import Term, where
from regraft.graph.initialisers import array_of
from regraft.graph.numpy_ops import REDUCTIONS
from regraft.graph.passes.folding import idle_ops
from regraft.graph.passes.opsets import forms
from regraft.graph.passes.opsets.einsum import by_products
from regraft.graph.passes.rewriting import Build, Results, Rule

_RULES: list[tuple[int, Rule]] = [
    (12, Rule(("Einsum",), by_products)),
    (12, idle_ops.dropout),  # its ratio was an attribute, and has no effect at inference
]
_END = np.iinfo(np.int64).max


def before(opset: int, *ops: str) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        _RULES.append((opset, Rule(ops, build)))
        return build

    return register


def decompositions_for(opset: int) -> list[Rule]:
    return [*(rule for since, rule in _RULES if opset < since), Rule((), partial(_in_a_wider_type, opset))]


def _in_a_wider_type(opset: int, g: Builder, node: ir.Node, *inputs: Value | None) -> Results:
    op, x = node.op_type, inputs[0] if inputs else None
    if x is None or forms.takes(op, opset, 0, x.type) or not isinstance(x.type, ir.TensorType) or op == "Cast":
        return None
    holding = (np.int32, np.float32) if dtype_of(x).kind in "biu" else (np.float32,)
    wide = next((t for t in holding if forms.takes(op, opset, 0, ir.TensorType(onnx_type(np.dtype(t))))), None)
    if wide is None or dtype_of(x).itemsize > 2 or x.dtype == ir.DataType.BFLOAT16:
        return None
    operands = [g.cast(y, wide) if y is not None and y.dtype == x.dtype else y for y in inputs]
    results = g.ops(op, len(node.outputs), *operands, **attributes_of(node))
    return [g.cast(new, dtype_of(old)) for new, old in zip(results, node.outputs, strict=True)]


# Activations and norms


@before(18, "Mish")
def mish(g: Builder, node: ir.Node, x: Value) -> Results:
    return [g.op("Mul", x, g.op("Tanh", g.op("Softplus", x)))]


@before(14, "HardSwish")
def hard_swish(g: Builder, node: ir.Node, x: Value) -> Results:
    return [g.op("Mul", x, g.op("HardSigmoid", x, alpha=1 / 6, beta=0.5))]


@before(12, "Celu")
def celu(g: Builder, node: ir.Node, x: Value) -> Results:
    alpha = node.attributes.get_float("alpha", 1.0)
    return [g.op("Mul", g.op("Elu", g.op("Div", x, alpha)), alpha)] if alpha > 0 else None


@before(17, "LayerNormalization")
def layer_norm(g: Builder, node: ir.Node, x: Value, scale: Value, shift: Value | None = None) -> Results:
    axis, wide = node.attributes.get_int("axis", -1), Term(g, x).cast(np.promote_types(g.dtype(x), np.float32))
    axes = list(range(axis, 0) if axis < 0 else range(axis, g.rank(x)))
    mean = wide.op("ReduceMean", axes)
    centred = wide - mean
    spread = ((centred * centred).op("ReduceMean", axes) + node.attributes.get_float("epsilon", 1e-5)).op("Sqrt")
    y = (centred / spread).cast(g.dtype(x)) * scale
    results = y if shift is None else y + shift, mean.cast(np.float32), (1 / spread).cast(np.float32)
    return [result.value for result in results[: len(node.outputs)]]


@before(15, "BatchNormalization")
def norm_of_one_type(g: Builder, node: ir.Node, *inputs: Value) -> Results:
    if len({x.dtype for x in inputs}) == 1 or len(node.outputs) > 1:
        return None
    wide = np.result_type(np.float32, *map(g.dtype, inputs))
    return [g.cast(g.op(node.op_type, *(g.cast(x, wide) for x in inputs), **attributes_of(node)), g.dtype(inputs[0]))]


@before(13, "Hardmax", "LogSoftmax", "Softmax")
def along_the_last_axis(g: Builder, node: ir.Node, x: Value) -> Results:
    """These ops took the axis and all that follow it as one."""
    axis = node.attributes.get_int("axis", -1)
    if axis == -1 or all(size == 1 for size in g.shape(x)[axis:][1:]):
        return None
    order = list(range(g.rank(x)))
    order[axis], order[-1] = order[-1], order[axis]
    return [g.transpose(g.op(node.op_type, g.transpose(x, order), axis=len(order) - 1), order)]


# Arithmetic


@before(12, "GreaterOrEqual", "LessOrEqual")
def or_equal(g: Builder, node: ir.Node, a: Value, b: Value) -> Results:
    if g.dtype(a).kind in "iu":
        return [g.op("Not", g.op("Less" if node.op_type == "GreaterOrEqual" else "Greater", a, b))]
    return [g.op("Or", g.op(node.op_type.removesuffix("OrEqual"), a, b), g.op("Equal", a, b))]


@before(12, "Max", "Min")
def integer_extreme(g: Builder, node: ir.Node, *inputs: Value) -> Results:
    if g.dtype(inputs[0]).kind not in "iu":
        return None
    best, *others = (Term(g, x).cast(np.promote_types(g.dtype(x), np.int32)) for x in inputs)
    for other in others:
        best = where(other > best if node.op_type == "Max" else other < best, other, best)
    return None if inputs[0].dtype == ir.DataType.UINT64 else [g.cast(best.value, g.dtype(inputs[0]))]


@before(12, "Clip")
def clip_by_extremes(g: Builder, node: ir.Node, x: Value, *bounds: Value | None) -> Results:
    """Of opset 11's Clip, ONNX Runtime has only the float32 form."""
    if x.dtype in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
        return None
    for op, bound in zip(("Max", "Min"), bounds, strict=False):
        x = x if bound is None else g.op(op, x, bound)
    return [x]


@before(14, "Relu")
def integer_relu(g: Builder, node: ir.Node, x: Value) -> Results:
    return [g.op("Max", x, 0)] if g.dtype(x).kind == "i" else None


@before(12, "Pow")
def power_of_one_type(g: Builder, node: ir.Node, x: Value, power: Value) -> Results:
    """float64 holds every int32."""
    if (x.dtype == power.dtype and g.dtype(x).kind == "f") or x.dtype == ir.DataType.INT64:
        return None
    wide = g.dtype(x) if g.dtype(x).kind == "f" else np.dtype(np.float64)
    return [g.cast(g.op("Pow", g.cast(x, wide), g.cast(power, wide)), g.dtype(x))]


@before(12, "ArgMax", "ArgMin")
def last_of_equals(g: Builder, node: ir.Node, x: Value) -> Results:
    attrs = attributes_of(node)
    if not attrs.pop("select_last_index", 0):
        return None
    axis = attrs.get("axis", 0)
    found = g.op(node.op_type, g.op("Slice", x, [-1], [-_END], [axis], [-1]), **attrs)
    return [g.op("Sub", g.op("Sub", g.op("Gather", g.op("Shape", x), axis), 1), found)]


@before(18, *REDUCTIONS)
def listed_axes(g: Builder, node: ir.Node, x: Value, axes: Value | None = None) -> Results:
    attrs, listed = attributes_of(node), np.zeros(0) if axes is None else array_of(axes)
    if not attrs.pop("noop_with_empty_axes", 0) or listed is None:
        return None
    if listed.size:
        return [g.op(node.op_type, x, axes, **attrs)]
    return [g.op(node.op_type, g.op("Unsqueeze", x, [0]), [0], keepdims=0)]


# Shapes


@before(15, "Shape")
def part_of_shape(g: Builder, node: ir.Node, x: Value) -> Results:
    attrs = attributes_of(node)
    return [g.op("Slice", g.op("Shape", x), [attrs.get("start", 0)], [attrs.get("end", _END)])] if attrs else None


@before(14, "Reshape")
def real_zeros(g: Builder, node: ir.Node, x: Value, shape: Value) -> Results:
    """A 0 always stood for the input's own size. So a computed 0 stops the run, unless that size is 0 too."""
    if not node.attributes.get_int("allowzero", 0):
        return None
    sizes = array_of(shape)
    if sizes is not None and not sizes.all():
        return [g.constant(np.zeros(sizes.tolist(), g.dtype(x)))]
    return [g.op("Reshape", x, shape)]


@before(18, "Split")
def uneven_parts(g: Builder, node: ir.Node, x: Value, *sizes: Value | None) -> Results:
    if "num_outputs" not in node.attributes:
        return None
    count, axis = len(node.outputs), node.attributes.get_int("axis", 0)
    size = g.size(x, axis)
    if isinstance(size, int) and size % count == 0:
        return None
    whole = Term(g, g.ints([size]))
    part = (whole + (count - 1)) // count
    lengths = g.ints([*[part.value] * (count - 1), (whole - part * (count - 1)).value])
    return g.ops("Split", count, x, lengths, axis=axis)


@before(13, "Split")
def computed_parts(g: Builder, node: ir.Node, x: Value, sizes: Value | None = None) -> Results:
    if sizes is None or sizes.const_value is not None:
        return None
    parts, start = [], g.constant([0])
    for index in range(len(node.outputs)):
        end = g.op("Add", start, g.op("Gather", sizes, [index]))
        parts.append(g.op("Slice", x, start, end, [node.attributes.get_int("axis", 0)]))
        start = end
    return parts


@before(13, "Squeeze")
def guard_by_gather(g: Builder, node: ir.Node, x: Value, axes: Value | None = None) -> Results:
    """A guard's axis can only be 0, and so can be an index along that axis."""
    table = array_of(lookup.inputs[0]) if (lookup := made_by(axes, "Gather")) else None
    if table is None or table.tolist() != [0] or axes is None or shape_of(axes) != (1,):
        return None
    return [g.op("Gather", x, g.op("Squeeze", axes, [0]), axis=0)]


@before(18, "Resize")
def every_axis(g: Builder, node: ir.Node, x: Value, *operands: Value | None) -> Results:
    attrs, (region, scales, sizes) = attributes_of(node), (*operands, None, None)[:3]
    if "axes" not in attrs or region is not None or attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    axes = np.array(attrs.pop("axes")) % g.rank(x)
    if sizes is not None:
        return [g.op("Resize", x, None, None, g.op("ScatterElements", g.op("Shape", x), axes, sizes), **attrs)]
    return [g.op("Resize", x, None, g.op("ScatterElements", np.ones(g.rank(x), np.float32), axes, scales), **attrs)]


@before(14, "Trilu")
def triangle(g: Builder, node: ir.Node, x: Value, diagonal: Value | None = None) -> Results:
    rows, columns = (g.op("Range", g.constant(0), g.size(x, axis), 1) for axis in (-2, -1))
    offsets, edge = Term(g, columns) - g.op("Unsqueeze", rows, [1]), diagonal or 0
    outside = offsets < edge if node.attributes.get_int("upper", 1) else offsets > edge
    if x.dtype == ir.DataType.BOOL:
        return [(~outside & x).value]
    return [where(outside, np.zeros((), g.dtype(x)), x).value]


@before(14, "GRU", "LSTM", "RNN")
def time_first(g: Builder, node: ir.Node, *inputs: Value | None) -> Results:
    attrs = attributes_of(node)
    if not attrs.pop("layout", 0):
        return None
    moved = [g.transpose(x, [1, 0, 2]) if x and at in (0, 5, 6) else x for at, x in enumerate(inputs)]
    steps, *states = g.ops(node.op_type, len(node.outputs), *moved, **attrs)
    return [g.transpose(steps, [2, 0, 1, 3]), *(g.transpose(state, [1, 0, 2]) for state in states)]


@before(12, "GatherND")
def batch_in_indices(g: Builder, node: ir.Node, x: Value, indices: Value) -> Results:
    if not (count := node.attributes.get_int("batch_dims", 0)):
        return None
    rank, shape = g.rank(indices), g.ints([*g.sizes(indices)[:-1], 1])
    places = (g.op("Range", g.constant(0), g.size(indices, axis), 1) for axis in range(count))
    lined_up = (g.op("Reshape", place, [-1, *[1] * (rank - axis - 1)]) for axis, place in enumerate(places))
    return [g.op("GatherND", x, g.op("Concat", *(g.op("Expand", y, shape) for y in lined_up), indices, axis=-1))]
