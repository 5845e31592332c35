"""A guard on floating-point numbers, in ops that OpenCV has: a product with a 1 that ONNX Runtime may fail to gather.

The usual form needs a Squeeze with computed axes, and booleans to join several checks. OpenCV loads neither.
"""

import functools

import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import GUARD, Graph, Value, made_by
from regraft.graph.initialisers import array_of
from regraft.graph.passes.ort_workarounds.guards import one_or_stop
from regraft.graph.passes.rewriting import Results, Rule, rewrite


def guard_by_products(graph: Graph) -> None:
    ones: dict[tuple[object, ...], Value] = {}

    def product(g: Builder, node: ir.Node, x: Value, ok: Value) -> Results:
        if x.dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE) or len(x.shape or ()) < 2:
            return None
        key = (id(node.graph), ok, x.dtype, node.attributes["message"].as_string())
        if key not in ones:
            factors = [one_or_stop(g, guard, g.dtype(x)) for guard in _joined_guards(ok) or [node]]
            ones[key] = functools.reduce(functools.partial(g.op, "Mul"), factors)
        return [g.op("Mul", x, ones[key])]

    rewrite(graph, [Rule((GUARD,), product)])


def _joined_guards(flag: Value) -> list[ir.Node] | None:
    """The guards behind a flag that only gathers them, and so is true whenever the run gets that far."""
    guards: dict[ir.Node, None] = {}
    pending: list[Value | None] = [flag]
    while pending:
        value = pending.pop()
        if (node := made_by(value, "And", GUARD)) is None:
            if (known := array_of(value)) is None or not known.all():
                return None
        elif node.op_type == "And":
            pending += node.inputs
        elif node not in guards:
            guards[node] = None
            pending.append(node.inputs[0])
    return list(reversed(guards))
