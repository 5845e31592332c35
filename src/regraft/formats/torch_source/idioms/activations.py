"""Activations and functions that the source spells out in arithmetic."""

import math

import onnx_ir as ir

from regraft.formats.torch_source.idioms.patterns import Pattern, match
from regraft.formats.torch_source.syntax import Expr, F, torch
from regraft.formats.torch_source.translator import Translator, idiom
from regraft.formats.torch_source.value_facts import holds

_ROOT = math.sqrt(2)
_SCALED = [("Div", "x", _ROOT), ("Mul", "x", 1 / _ROOT)]
_CUBE = [("Pow", "x", 3), ("Mul", ("Mul", "x", "x"), "x")]
_ERF = [("Add", ("Erf", _SCALED), 1), ("Sub", 1, ("Erf", ("Mul", ("Neg", "x"), 1 / _ROOT)))]
_TANH = ("Add", ("Tanh", ("Mul", ("Add", "x", ("Mul", _CUBE, 0.044715)), math.sqrt(2 / math.pi))), 1)
_RELU6 = [("Clip", ("Add", "x", 3), 0, 6)]


def _product(a: Pattern, b: Pattern, c: Pattern) -> list[Pattern]:
    return [("Mul", ("Mul", a, b), c), ("Mul", ("Mul", a, c), b), ("Mul", ("Mul", b, c), a)]


_FORMS: list[tuple[Pattern, Expr, dict[str, str]]] = [
    (_product("x", _ERF, 0.5), F.gelu, {}),
    (_product("x", _TANH, 0.5), F.gelu, {"approximate": "tanh"}),
    (("Mul", "x", ("Sigmoid", ["x", ("Mul", "x", 1)])), F.silu, {}),
    (("Mul", "x", ("Tanh", ("Softplus", "x"))), F.mish, {}),
    ([*_product("x", _RELU6, 1 / 6), ("Div", ("Mul", "x", _RELU6), 6)], F.hardswish, {}),
    ([("Mul", _RELU6, 1 / 6), ("Div", _RELU6, 6)], F.hardsigmoid, {}),
    ([("Reciprocal", ("Sqrt", "x")), ("Div", 1, ("Sqrt", "x"))], torch.rsqrt, {}),
    ([("Min", ("Relu", "x"), 6), ("Max", ("Min", "x", 6), 0)], F.relu6, {}),
]


@idiom("Mul", "Div", "Reciprocal", "Min", "Max")
def activation(t: Translator, node: ir.Node) -> Expr | None:
    if "float" in holds(node.outputs[0]):
        for pattern, function, options in _FORMS:
            if (found := match(t, pattern, node.outputs[0])) is not None:
                return function(t(found["x"]), **options)
    return None


@idiom("Max")
def leaky_relu(t: Translator, node: ir.Node) -> Expr | None:
    found = match(t, ("Max", "x", ("Mul", "x", "slope")), node.outputs[0])
    slope = None if found is None or found["slope"].shape else t.literal(found["slope"])
    return F.leaky_relu(t(found["x"]), slope) if found and isinstance(slope, float) and 0 < slope < 1 else None
