"""Registering tables of ops, and passing over the attributes that change nothing."""

from collections.abc import Callable, Mapping

from regraft.core.dataflow import Node
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute
from regraft.lower.registry import tensorflow_op


def register_renamed(names: Mapping[str, str]) -> None:
    """Ops that ONNX has as they are."""
    for name, onnx_name in names.items():
        tensorflow_op(name)(lambda g, node, *inputs, op=onnx_name: g.op(op, *inputs))


def register_functions(functions: Mapping[str, Callable[..., Value | list[Value]]]) -> None:
    """Ops with no attributes that are one function of the shared vocabulary."""
    for name, function in functions.items():
        tensorflow_op(name)(lambda g, node, *inputs, function=function: function(g, *inputs))


def register_formulas(formulas: Mapping[str, Callable[..., Term]]) -> None:
    """Ops with no attributes that are one formula over their inputs."""
    for name, formula in formulas.items():
        tensorflow_op(name)(lambda g, node, *inputs, formula=formula: compute(g, formula, *inputs))


def ignore(node: Node, *names: str) -> None:
    """These attributes cannot change a result: they tune a kernel, or switch a check on."""
    for name in names:
        node.attr(name, None)
