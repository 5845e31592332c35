"""Ops that only check their input."""

from regraft.core.dataflow import Node
from regraft.core.text import shape_text
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, term
from regraft.graph.type_inference import Misfit
from regraft.lower.registry import tensorflow_op
from regraft.ops.checks import require


@tensorflow_op("CheckNumerics", "CheckNumericsV2")
def check_numerics(g: Builder, node: Node, x: Value) -> Value:
    """x - x is NaN unless x is finite, and a sum keeps that."""
    total = (Term(g, x) - x).op("ReduceSum", keepdims=0)
    message = " ".join(f"{node.attr('message', '')} (a value is NaN or infinite)".split())
    return require(g, x, message, total == 0)


@tensorflow_op("EnsureShape")
def ensure_shape(g: Builder, node: Node, x: Value) -> Value:
    shape = node.attr("shape", None)
    if shape is None:
        return x
    message = f"its input must have the shape {shape_text(shape)}"
    if x.shape is None:
        x = require(g, x, message, Term(g, g.op("Shape", x)).op("Size") == len(shape))
        g.declare(x, (None,) * len(shape))
    own = g.shape(x)
    if len(own) != len(shape) or any(None not in pair and pair[0] != pair[1] for pair in zip(own, shape, strict=True)):
        raise Misfit(f"a tensor of shape {shape_text(own)} is used where {shape_text(shape)} is wanted")
    checks = [term(g, g.size(x, axis)) == size for axis, size in enumerate(shape) if size is not None]
    return g.declare(require(g, x, message, *checks), shape)
