"""Ops of TensorFlow's graphs, which its registry lowers. A TensorFlowOpLayer holds one, and so do many functions."""

import base64

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.ops.functions.arguments import tensor
from regraft.formats.keras.reading.network import Json, leaves
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.building import results_of
from regraft.lower.registry import Registry
from regraft.wire.tf_tensor import dtype_of_enum

PREFIX = "TensorFlowOpLayer."

_TENSORFLOW = Registry.of("tensorflow")
_IDENTITIES = ("Identity", "IdentityN", "PreventGradient", "Snapshot", "StopGradient")


def graph_op(g: Builder, op: str, /, *inputs: Json, **attributes: object) -> list[Value]:
    node = Node(op, op, attrs=attributes)
    results = results_of(_TENSORFLOW.lowerings[op](g, node, *(tensor(g, x) for x in inputs)))
    _TENSORFLOW.refuse_unread(node, attributes)
    if len(tensors := leaves(results, Value)) != len(results):
        raise RegraftError("one of its results is not a tensor")
    return tensors


def _attribute(given: dict[str, Json]) -> object:
    """From the JSON form of an AttrValue."""
    if not given:
        return []
    ((kind, value),) = given.items()
    match kind:
        case "list":
            return [_attribute({key: item}) for key, items in value.items() for item in items]
        case "i" | "f" | "b":
            return {"i": int, "f": float, "b": bool}[kind](value)
        case "s":
            return base64.b64decode(value).decode(errors="replace")
        case "type":
            return dtype_of_enum(value)
        case "shape":
            sizes = (int(axis.get("size", 0)) for axis in value.get("dim", ()))
            return None if value.get("unknownRank") else tuple(None if size < 0 else size for size in sizes)
    raise RegraftError(f"an attribute of the kind {kind} is not supported")


def _constant(g: Builder, given: Json, main: object) -> Value:
    """The config keeps no dtype for a constant. `main` is the op's own, which a wide operand must have."""
    kind = np.asarray(given).dtype.kind
    if isinstance(main, np.dtype) and (is_float(main) if kind == "f" else kind == "i" and main == np.int64):
        return tensor(g, given, main)
    return tensor(g, given)


@keras_layer(*(PREFIX + op for op in {*_TENSORFLOW.lowerings, *_IDENTITIES}))
def op_layer(g: Builder, layer: LayerCall, given: Json) -> list[Value]:
    op, inputs = layer.op.removeprefix(PREFIX), leaves(given, Value)
    attributes = {name: _attribute(value) for name, value in layer.attr("node_def").get("attr", {}).items()}
    constants = {int(place): value for place, value in (layer.attr("constants", None) or {}).items()}
    for place, value in sorted(constants.items()):
        inputs.insert(place, _constant(g, value, attributes.get("T")))
    return inputs if op in _IDENTITIES else graph_op(g, op, *inputs, **attributes)
