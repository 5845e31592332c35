"""Dtypes that ONNX Runtime's CPU kernels lack. The op is run in a wider one, which holds every value."""

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import DType
from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of, dtype_of
from regraft.graph.type_inference import schema

_COMMON = "float32 float64 int32 int64"

# The dtypes that each op has kernels for. An op that is not listed has them for all but bfloat16.
_KERNELS = {
    op: dtypes.split()
    for ops, dtypes in {
        "ArgMax ArgMin Clip Max Min ReduceMax ReduceMin": f"{_COMMON} int8 uint8",
        "CumSum Einsum MatMul Neg Pow Range ReduceMean ReduceProd ReduceSum TopK": _COMMON,
        "DepthToSpace SpaceToDepth": "float32 float64",
        "MaxPool": "float32 float64 int8 uint8",
        "NonZero": "float32 int32 int64 bool uint8",
        "Pad": f"{_COMMON} bool int8 uint8 uint32 uint64",
        "Relu": "float32 float64 int32 int8",
        "Resize": "float32 int32 int8 uint8",
        "Trilu": f"{_COMMON} bool",
        "Unique": "float32 float64 int64 int8",
        "Where": f"{_COMMON} uint8",
    }.items()
    for op in ops.split()
}
# These give the same bits for uint64 as for int64.
_SIGNLESS = frozenset(["CumSum", "Einsum", "MatMul", "Neg", "Trilu", "Unique", "Where"])
_MOVING = frozenset(
    "Cast Compress Concat ConcatFromSequence Expand Flatten Gather GatherElements GatherND Identity If Loop Reshape "
    "ReverseSequence SequenceAt SequenceConstruct SequenceInsert Shape Slice Split Squeeze Transpose Unsqueeze".split()
)


def _subject(node: ir.Node) -> DType | None:
    """The dtype that the op computes in."""
    x = node.inputs[node.op_type == "Where"] if node.inputs else None
    return None if x is None or x.dtype is None else dtype_of(x)


def _wider(node: ir.Node) -> DType | None:
    dtype, op = _subject(node), node.op_type
    if dtype is None or op in _MOVING:
        return None
    if dtype.name == "float16":  # ONNX Runtime widens this itself, unless an op mixes dtypes or takes any
        mixed = op == "BatchNormalization" and any(x is not None and dtype_of(x) != dtype for x in node.inputs)
        return np.dtype(np.float32) if mixed or op in ("ScatterElements", "ScatterND") else None
    if dtype.name == "bfloat16":
        return np.dtype(np.float32)
    if op not in _KERNELS or dtype.name in _KERNELS[op] or dtype.kind not in "biu":
        return None
    if dtype == np.uint64 and op in _SIGNLESS:
        return np.dtype(np.int64)
    floats = ["float32", "float64"] if dtype.itemsize < 8 else []  # NumPy would let float64 hold any int64
    holding = ["int32", "int64", *floats]
    return next((np.dtype(name) for name in holding if name in _KERNELS[op] and np.can_cast(dtype, name)), None)


def lacks_kernel(node: ir.Node) -> bool:
    return _wider(node) is not None


def widened(g: Builder, node: ir.Node, *inputs: Value | None) -> list[Value]:
    narrow, wide, formals = _subject(node), _wider(node), schema(node.op_type).inputs
    kinds = [formals[min(position, len(formals) - 1)].type_str for position in range(len(inputs))]
    operands = [
        g.cast(x, wide) if x and wide is not None and g.dtype(x) == narrow and kind.startswith("T") else x
        for x, kind in zip(inputs, kinds, strict=True)
    ]
    results = g.ops(node.op_type, len(node.outputs), *operands, **attributes_of(node))
    return [g.cast(new, dtype_of(old)) for new, old in zip(results, node.outputs, strict=True)]


def only_moves_cells(node: ir.Node) -> bool:
    """And in a dtype that none of its kernels holds."""
    nearest = node.op_type == "Resize" and node.attributes.get_string("mode", "nearest") == "nearest"
    dtype = _subject(node) if nearest or node.op_type in ("DepthToSpace", "SpaceToDepth") else None
    return dtype is not None and dtype.itemsize > 2 and dtype.name not in _KERNELS[node.op_type]


def by_cell_numbers(g: Builder, node: ir.Node, x: Value, *others: Value | None) -> list[Value]:
    numbers = g.cast(g.op("Range", g.constant(0), g.op("Size", x), 1), np.int32)
    moved = g.op(node.op_type, g.op("Reshape", numbers, g.op("Shape", x), allowzero=1), *others, **attributes_of(node))
    return [g.op("Gather", g.op("Reshape", x, [-1]), moved)]
