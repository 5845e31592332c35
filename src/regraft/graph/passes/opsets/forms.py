"""Whether a node of the builder's opset can be said in an older one, by ONNX's own definitions of both."""

import functools
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from regraft.graph.common import OPSET, Value
from regraft.graph.numpy_ops import REDUCTIONS

# The opset from which an op takes a list as its second input. Before it, the list is an attribute of this name.
LISTS = dict.fromkeys(REDUCTIONS, (18, "axes")) | {
    "ReduceSum": (13, "axes"),
    "Split": (13, "split"),
    "Squeeze": (13, "axes"),
    "Unsqueeze": (13, "axes"),
}
_REDUCTIONS_SINCE = {"none": 0, "add": 16, "mul": 16, "max": 18, "min": 18}
_NOT_DEFAULTS = {("RoiAlign", "coordinate_transformation_mode"): "output_half_pixel"}


@functools.cache
def schema_at(op: str, opset: int) -> onnx.defs.OpSchema | None:
    found = onnx.defs.get_schema(op, opset) if onnx.defs.has(op, opset) else None
    return None if found is None or found.deprecated else found


@functools.cache
def attributes_at(op: str, opset: int) -> frozenset[str]:
    return frozenset(found.attributes) if (found := schema_at(op, opset)) else frozenset()


@functools.cache
def _input_types(op: str, opset: int) -> Sequence[tuple[str, frozenset[str]]]:
    """For each formal input, the name of its type and what that may be. There is none if the types may all differ."""
    found = schema_at(op, opset)
    formals = [] if found is None else found.inputs
    return [(formal.type_str if formal.is_homogeneous else "", frozenset(formal.types)) for formal in formals]


def takes(op: str, opset: int, position: int, kind: ir.TypeProtocol | None) -> bool:
    formals = _input_types(op, opset)
    return not formals or kind is None or _type_text(kind) in formals[min(position, len(formals) - 1)][1]


def _type_text(kind: ir.TypeProtocol) -> str:
    if isinstance(kind, ir.SequenceType | ir.OptionalType):
        return f"{'seq' if isinstance(kind, ir.SequenceType) else 'optional'}({_type_text(kind.elem_type)})"
    return f"tensor({(kind.dtype or ir.DataType.UNDEFINED).name.lower()})"


def lack(node: ir.Node, opset: int) -> str | None:
    """What about the node the opset cannot say, in words that follow the op's name. None if it can say all."""
    op, found = node.op_type, schema_at(node.op_type, opset)
    if found is None:
        return ""
    for name, attribute in node.attributes.items():
        if name not in attributes_at(op, opset) and not is_implied(node, name):
            return f"with {name} = {attribute.value}"
        if name == "reduction" and op.startswith("Scatter") and opset < _REDUCTIONS_SINCE[attribute.value]:
            return f"with {name} = {attribute.value}"
    if op == "RoiAlign" and opset < 16 and not is_implied(node, "coordinate_transformation_mode"):
        return "with half-pixel coordinates"
    inputs = node.inputs
    if opset < LISTS.get(op, (0, ""))[0]:
        if any(x is not None and x.const_value is None for x in inputs[1:]):
            return f"with computed {'sizes' if op == 'Split' else 'axes'}"
        inputs = inputs[:1]
    return f"with {len(inputs)} inputs" if len(inputs) > found.max_input else _lacking_type(op, opset, inputs)


def _lacking_type(op: str, opset: int, inputs: Sequence[Value | None]) -> str | None:
    formals, bound = _input_types(op, opset), dict[str, Value]()
    for position, x in enumerate(inputs):
        if x is None or x.type is None:
            continue
        if not takes(op, opset, position, x.type):
            return f"of {_type_text(x.type)}"
        name = formals[min(position, len(formals) - 1)][0]
        if name and bound.setdefault(name, x).type != x.type:
            return "of mixed types"
    return None


def is_implied(node: ir.Node, name: str) -> bool:
    """Whether an attribute only says what the op did before it had that attribute."""
    op, attribute = node.op_type, node.attributes.get(name)
    value = None if attribute is None else attribute.value
    if (op, name) in _NOT_DEFAULTS:
        return value == _NOT_DEFAULTS[op, name]
    if name == "dilations":
        return set(value or [1]) == {1}
    if name == "num_outputs" or (name == "axis" and op.endswith("uantizeLinear")):
        return True  # `decompositions` leaves only an even Split, and only one scale for a whole tensor
    default = onnx.defs.get_schema(op, OPSET).attributes[name].default_value
    plain = onnx.helper.get_attribute_value(default) if default.type else None
    return bool(value == (plain.decode() if isinstance(plain, bytes) else plain))
