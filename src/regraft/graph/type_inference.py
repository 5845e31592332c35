"""The types of one node's results, from ONNX's own definition of the op."""

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from regraft.core.dtypes import Array, DType, dtype_name
from regraft.core.errors import RegraftError
from regraft.core.text import shape_text
from regraft.graph.common import IR_VERSION, OPSET, Value, dtype_of, onnx_type, shape_of
from regraft.graph.initialisers import onnx_tensor

_SHAPED_BY_VALUES = frozenset(
    "AffineGrid CenterCropPad Col2Im ConstantOfShape DFT Expand MaxUnpool OneHot Pad Range ReduceL1 ReduceL2 "
    "ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Reshape "
    "Resize STFT Slice Split SplitToSequence Squeeze Tile TopK Unsqueeze".split()
)


class Misfit(RegraftError):
    """An op cannot take inputs of these shapes, in the source's framework either."""


@functools.cache
def schema(op: str, opset: int = OPSET) -> onnx.defs.OpSchema:
    if not onnx.defs.has(op, opset):
        raise RegraftError(f"ONNX opset {opset} has no op {op}")
    return onnx.defs.get_schema(op, opset)


@functools.cache
def _input_types(op: str) -> list[str]:
    return [formal.type_str for formal in schema(op).inputs]


@functools.cache
def _attribute_types(op: str) -> dict[str, ir.AttributeType]:
    formals: Mapping[str, Any] = schema(op).attributes  # the stub of ONNX's enum has no __int__
    return {name: ir.AttributeType(int(formal.type)) for name, formal in formals.items()}


def reads_values(op: str, position: int) -> bool:
    """Whether the shape of the op's results depends on the values of that input."""
    return op in _SHAPED_BY_VALUES and (position > 0 or op in ("ConstantOfShape", "Range"))


def literal_dtype(op: str, position: int, inputs: Sequence[object]) -> DType | None:
    """The dtype that the op's other inputs impose on a Python number at `position`."""
    types = _input_types(op)
    wanted = types[min(position, len(types) - 1)]
    for index, other in enumerate(inputs):
        if isinstance(other, Value) and types[min(index, len(types) - 1)] == wanted:
            return dtype_of(other)
    return np.dtype(np.int64) if wanted == "tensor(int64)" else None


def attribute(op: str, name: str, value: Any) -> ir.Attr:
    """Convert to the type that the op declares, so that `alpha=1` is a float and `to=np.float32` a type code."""
    kind = _attribute_types(op).get(name)
    match kind:
        case None:
            raise RegraftError(f"ONNX's {op} has no attribute {name}")
        case ir.AttributeType.INT:
            value = int(onnx_type(np.dtype(value)) if isinstance(value, np.dtype | type) else value)
        case ir.AttributeType.FLOAT:
            value = float(value)
        case ir.AttributeType.INTS:
            value = tuple(map(int, value))
        case ir.AttributeType.FLOATS:
            value = tuple(map(float, value))
        case ir.AttributeType.TENSOR if isinstance(value, np.ndarray):
            value = onnx_tensor(value)
    return ir.Attr(name, kind, value)


def infer(
    op: str,
    inputs: Sequence[Value | None],
    attrs: Sequence[ir.Attr],
    count: int,
    data: Mapping[int, Array | None],
    opset: int = OPSET,
) -> list[Value]:
    """New values, typed as the op's results. `data` holds the inputs that are known, by position."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(inputs)]
    node = onnx.NodeProto(op_type=op, input=names, output=[f"y{index}" for index in range(count)])
    for attr in attrs:
        ir.serde.serialize_attribute_into(node.attribute.add(), attr)
    types = {name: type_proto(value) for name, value in zip(names, inputs, strict=True) if value is not None}
    known = {names[index]: onnx.numpy_helper.from_array(array) for index, array in data.items() if array is not None}
    imports = [onnx.helper.make_opsetid("", opset)]
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema(op, opset), node, types, known, None, imports, IR_VERSION
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise _refusal(op, inputs, str(error)) from None
    results = [_value(found.get(name, onnx.TypeProto())) for name in node.output]
    for result in results:
        if any(size is not None and size < 0 for size in shape_of(result) or ()):
            first = next(x for x in inputs if x is not None)
            raise Misfit(f"an input of {shape_text(shape_of(first))} is too small for this {op}")
    return results


def _refusal(op: str, inputs: Sequence[Value | None], message: str) -> RegraftError:
    given = ", ".join(f"{dtype_name(dtype_of(x))} {shape_text(shape_of(x))}" for x in inputs if x is not None)
    reason = re.sub(r"\[\w+Error\] ?|\(op_type:[^)]*\):? ?", "", message).strip().partition("\n")[0]
    return (Misfit if "[ShapeInferenceError]" in message else RegraftError)(f"{op} cannot take {given}", reason)


def type_proto(value: Value) -> onnx.TypeProto:
    proto = onnx.TypeProto()
    assert value.type is not None, value
    ir.serde.serialize_type_into(proto, value.type)
    if value.shape is not None:
        ir.serde.serialize_shape_into(proto, value.shape)
    return proto


def _value(proto: onnx.TypeProto) -> Value:
    return Value(
        type=ir.serde.deserialize_type_proto_for_type(proto), shape=ir.serde.deserialize_type_proto_for_shape(proto)
    )
