"""ONNX has no op that stops a run, so a guard becomes a `Gather` whose index is out of range when the check fails."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import GUARD, GUARD_FAILED, Value, layer_of


def is_guard(node: ir.Node) -> bool:
    return node.op_type == GUARD


def fail_by_index(g: Builder, node: ir.Node, inputs: Sequence[Value]) -> list[Value]:
    """The gathered number is the axis of a `Squeeze`, which copies nothing and which no optimiser can drop."""
    x, ok = inputs
    if (known := g.known(ok)) is not None and known.all():
        return [x]
    index = g.op("Unsqueeze", g.cast(g.op("Not", ok), np.int64), [0])
    with g.layer(layer_of(node).name + GUARD_FAILED + node.attributes["message"].as_string(), GUARD):
        axes = g.op("Gather", g.constant([0]), index)
    y = g.op("Squeeze", g.op("Unsqueeze", x, [0]), axes)
    y.shape = None if x.shape is None else x.shape.copy()
    return [y]


def read_back(g: Builder, node: ir.Node, inputs: Sequence[Value | None]) -> list[Value] | None:
    """The guard that `fail_by_index` wrote into a file, if `node` is its `Squeeze`. Other writers have their own."""
    axes = inputs[-1] if node.op_type == "Squeeze" else None
    gather = None if axes is None else axes.producer()
    if gather is None or gather.op_type != "Gather":
        return None
    (table, index), (_, marked, message) = gather.inputs, layer_of(gather).name.partition(GUARD_FAILED)
    if not marked or table is None or (known := g.known(table)) is None or known.tolist() != [0]:
        return None
    return [g.guard(g.op("Squeeze", inputs[0], [0]), g.op("Equal", index, 0), message)]
