"""Ops of ONNX's older opsets, built at opset 18.

Every op whose inputs, attributes or meaning changed has a step here. The builder refuses an attribute that opset 18
lacks, so nothing that a step overlooks is dropped. `onnx.version_converter` is not used: it keeps the old PRelu's slope
on the wrong axis, misplaces the old broadcast's `axis`, and rounds a nearest Resize the wrong way.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import OPSET, Attributes, Value, attributes_of, is_read, shape_of
from regraft.graph.formulas import Term
from regraft.graph.numpy_ops import REDUCTIONS
from regraft.graph.plain_builder import Attribute, Inputs, Operand

_WITHOUT_EFFECT = ("consumed_inputs", "output_sequence")


@dataclass
class OldNode:
    """A node on its way up. `used` tells, for each of its results, whether anything reads it."""

    op: str
    inputs: list[Any]
    attrs: Attributes
    used: list[bool]


# A step changes the call in place, or builds the results itself.
Upgrade = Callable[[Builder, OldNode], Sequence[Value] | None]
_UPGRADES: dict[str, list[tuple[int, Upgrade]]] = {}


def before(version: int, *ops: str) -> Callable[[Upgrade], Upgrade]:
    """Register a step for these ops in the opsets before `version`. An op's steps run in the order of this file."""

    def register(step: Upgrade) -> Upgrade:
        for op in ops:
            _UPGRADES.setdefault(op, []).append((version, step))
        return step

    return register


def upgrade(g: Builder, node: ir.Node, inputs: Inputs, version: int) -> Sequence[Value] | None:
    """The node's results, or None if it means the same at opset 18."""
    steps = [step for changed, step in _UPGRADES.get(node.op_type, ()) if version < changed]
    attrs = {name: value for name, value in attributes_of(node).items() if name not in _WITHOUT_EFFECT}
    if not steps and len(attrs) == len(node.attributes):
        return None
    call = OldNode(node.op_type, list(inputs), attrs, [is_read(y) for y in node.outputs])
    for step in steps:
        if (results := step(g, call)) is not None:
            return results
    return g.ops(call.op, len(call.used), *call.inputs, **call.attrs)


# Attributes that became inputs


def _to_inputs(*names: str) -> Upgrade:
    """For lists of integers. An empty one means the same as none."""

    def step(g: Builder, call: OldNode) -> None:
        lists = [call.attrs.pop(name, ()) for name in names]
        call.inputs += [g.ints(values) if values else None for values in lists]

    return step


before(5, "Reshape")(_to_inputs("shape"))
before(10, "Slice")(_to_inputs("starts", "ends", "axes"))
before(11, "Pad")(_to_inputs("pads"))
before(13, "Split")(_to_inputs("split"))
before(13, "ReduceSum", "Squeeze", "Unsqueeze")(_to_inputs("axes"))
before(18, *(REDUCTIONS.keys() - {"ReduceSum"}))(_to_inputs("axes"))


@before(10, "TopK")
def top_count(g: Builder, call: OldNode) -> None:
    call.inputs.append([call.attrs.pop("k")])


@before(11, "Pad")
def pad_value(g: Builder, call: OldNode) -> None:
    call.inputs.append(call.attrs.pop("value", None))


@before(11, "Clip")
def clip_bounds(g: Builder, call: OldNode) -> None:
    with np.errstate(over="ignore"):  # The largest float32, which stands for no bound, is infinite in float16.
        for bound in (call.attrs.pop(name, None) for name in ("min", "max")):
            call.inputs.append(None if bound is None else g.constant(bound, g.dtype(call.inputs[0])))


@before(18, "Split")
def equal_parts(g: Builder, call: OldNode) -> None:
    if all(sizes is None for sizes in call.inputs[1:]):
        call.attrs["num_outputs"] = len(call.used)


# Other defaults and names


def _defaults(**attrs: Attribute) -> Upgrade:
    def step(g: Builder, call: OldNode) -> None:
        call.attrs = attrs | call.attrs

    return step


before(4, "Concat")(_defaults(axis=1))
before(6, "Selu")(_defaults(alpha=1.6732, gamma=1.0507))
before(16, "RoiAlign")(_defaults(coordinate_transformation_mode="output_half_pixel"))


@before(2, "GlobalLpPool", "LpPool")
def whole_power(g: Builder, call: OldNode) -> None:
    if call.attrs.get("p", 2) % 1:
        raise RegraftError(f"its power, {call.attrs['p']:g}, is not a whole number")


@before(6, "Cast")
def type_by_name(g: Builder, call: OldNode) -> None:
    if isinstance(name := call.attrs["to"], str):
        call.attrs["to"] = ir.DataType[name.upper()]


@before(OPSET, "Scatter")
def scatter(g: Builder, call: OldNode) -> None:
    call.op = "ScatterElements"


# Broadcasting


def _aligned(g: Builder, y: Value, x: Value, axis: int) -> Value:
    """`y`, so that its first axis meets the given axis of `x`."""
    trailing = g.rank(x) - axis % g.rank(x) - g.rank(y) if g.rank(y) else 0
    return g.op("Unsqueeze", y, list(range(g.rank(y), g.rank(y) + trailing))) if trailing > 0 else y


@before(7, "Add", "And", "Div", "Equal", "Gemm", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
def broadcast_at_axis(g: Builder, call: OldNode) -> None:
    broadcast, axis = call.attrs.pop("broadcast", 0), call.attrs.pop("axis", None)
    if broadcast and axis is not None:
        call.inputs[1] = _aligned(g, call.inputs[1], call.inputs[0], axis)


@before(7, "PRelu")
def slope_for_each_channel(g: Builder, call: OldNode) -> None:
    x, slope = call.inputs
    if g.rank(slope) == 1:
        call.inputs[1] = _aligned(g, slope, x, 1)


# Training and inference


@before(7, "BatchNormalization", "Dropout")
def inference_mode(g: Builder, call: OldNode) -> None:
    """Without the attribute, a BatchNormalization's number of results tells its mode, and a Dropout drops."""
    if not call.attrs.pop("is_test", call.op == "BatchNormalization"):
        raise RegraftError("it is in training mode: its is_test is 0")


@before(9, "BatchNormalization")
def statistics_for_each_cell(g: Builder, call: OldNode) -> list[Value] | None:
    """MXNet writes `spatial=0` with one number for each channel, which is the usual form."""
    if call.attrs.pop("spatial", 1) or g.rank(call.inputs[1]) == 1 or len(call.used) > 1:
        return None
    x, scale, shift, mean, variance = (Term(g, value) for value in call.inputs)
    return [((x - mean) / (variance + call.attrs.get("epsilon", 1e-5)).op("Sqrt") * scale + shift).value]


@before(14, "BatchNormalization")
def one_result(g: Builder, call: OldNode) -> None:
    if len(call.used) > 1:
        raise RegraftError("it is in training mode: it gives the statistics of its batch")


@before(12, "Dropout")
def dropout_ratio(g: Builder, call: OldNode) -> None:
    if any(call.used[1:]):
        raise RegraftError("its mask is read, which before opset 12 is not defined outside training")
    call.inputs.append(np.float32(call.attrs.pop("ratio", 0.5)))
    del call.used[1:]


# Other meanings


@before(9, "Scan")
def batched_scan(g: Builder, call: OldNode) -> None:
    raise RegraftError("its form of opset 8, which has a batch axis, is not supported")


@before(13, "Hardmax", "LogSoftmax", "Softmax")
def over_trailing_axes(g: Builder, call: OldNode) -> list[Value]:
    """The axis and all that follow it count as one."""
    (x,), axis = call.inputs, call.attrs.get("axis", 1)
    shape = shape_of(x)
    if axis == -1 or (shape is not None and all(size == 1 for size in shape[axis:][1:])):
        return [g.op(call.op, x, axis=axis)]
    return [g.op("Reshape", g.op(call.op, g.op("Flatten", x, axis=axis), axis=-1), g.op("Shape", x))]


def _scaled(g: Builder, x: Value, scales: Operand, mode: str, rounding: str = "floor") -> Value:
    nearest = rounding if mode == "nearest" else None
    return g.op("Resize", x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=nearest)


@before(OPSET, "Upsample")
def upsample(g: Builder, call: OldNode) -> list[Value]:
    attrs, (x, *scales) = call.attrs, call.inputs
    if not scales:
        scales = [np.array(attrs.get("scales") or [1, 1, attrs["height_scale"], attrs["width_scale"]], np.float32)]
    return [_scaled(g, x, scales[0], attrs.get("mode", "nearest").removeprefix("bi"))]


@before(11, "Resize")
def resize_by_scales(g: Builder, call: OldNode) -> list[Value]:
    """The nearest cell is found by rounding down along an axis that grows, and up along one that shrinks."""
    (x, scales), mode = call.inputs, call.attrs.get("mode", "nearest")
    if mode != "nearest":
        return [_scaled(g, x, scales, mode)]
    known = g.known(scales)
    for rounding, op, bound in (("ceil", "Min", np.minimum), ("floor", "Max", np.maximum)):
        part = g.op(op, scales, 1) if known is None else bound(known, np.float32(1))
        if known is None or np.any(part != 1):
            x = _scaled(g, x, part, mode, rounding)
    return [x]


@before(13, "Resize")
def resize_operands(g: Builder, call: OldNode) -> None:
    """An input that is not wanted had to be empty. `tf_half_pixel_for_nn` is `half_pixel`, half a cell further on."""
    call.inputs[1:3] = [None if x is None or shape_of(x) == (0,) else x for x in call.inputs[1:3]]
    attrs = call.attrs
    if attrs.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        if (attrs.get("mode", "nearest"), attrs.get("nearest_mode")) != ("nearest", "floor"):
            raise RegraftError("tf_half_pixel_for_nn is supported only for the nearest cell, rounded down")
        attrs.update(coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_ceil")
