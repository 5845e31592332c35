"""ONNX has no op that stops a run, so a guard becomes a `Gather` whose index is out of range when the check fails."""

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import DType
from regraft.graph.builder import Builder
from regraft.graph.common import GUARD, GUARD_FAILED, Value, layer_of, made_by
from regraft.graph.plain_builder import Inputs


def is_guard(node: ir.Node) -> bool:
    return node.op_type == GUARD


def fail_by_index(g: Builder, node: ir.Node, x: Value, ok: Value) -> list[Value]:
    """The gathered number is the axis of a `Squeeze`, which copies nothing and which no optimiser can drop."""
    if (known := g.known(ok)) is not None and known.all():
        return [x]
    index = g.op("Unsqueeze", g.cast(g.op("Not", ok), np.int64), [0])
    with g.layer(layer_of(node).name + GUARD_FAILED + node.attributes["message"].as_string(), GUARD):
        axes = g.op("Gather", g.constant([0]), index)
    y = g.op("Squeeze", g.op("Unsqueeze", x, [0]), axes)
    y.shape = None if x.shape is None else x.shape.copy()
    return [y]


def one_or_stop(g: Builder, guard: ir.Node, dtype: DType) -> Value:
    """[[1]], gathered by the index that fails when the guard does. OpenCV misreads a table of fewer axes."""
    with g.stamped(layer_of(guard)):
        index = g.cast(g.op("Not", guard.inputs[1]), np.int64)
    with g.layer(layer_of(guard).name + GUARD_FAILED + guard.attributes["message"].as_string(), GUARD):
        return g.op("Gather", g.constant([[[1]]], dtype), index)


def read_back(g: Builder, node: ir.Node, inputs: Inputs) -> list[Value] | None:
    """The guard that was written into a file, if `node` is its last op. Other writers have their own."""
    _, marked, message = (node.name or "").partition(GUARD_FAILED)
    if marked and node.op_type == "Gather" and (table := inputs[0]) is not None and g.dtype(table).kind == "f":
        is_one = (known := g.known(table)) is not None and known.tolist() == [[[1]]] and node.outputs[0].shape == (1, 1)
        return [g.guard(g.constant([[1]], g.dtype(table)), g.op("Equal", inputs[1], 0), message)] if is_one else None
    return _read_squeeze(g, node, inputs)


def _read_squeeze(g: Builder, node: ir.Node, inputs: Inputs) -> list[Value] | None:
    if node.op_type != "Squeeze" or (gather := made_by(inputs[-1], "Gather")) is None:
        return None
    (table, index), (_, marked, message) = gather.inputs, layer_of(gather).name.partition(GUARD_FAILED)
    if not marked or table is None or (known := g.known(table)) is None or known.tolist() != [0]:
        return None
    return [g.guard(g.op("Squeeze", inputs[0], [0]), g.op("Equal", index, 0), message)]
