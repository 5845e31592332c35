"""float64 forms of the ops that ONNX Runtime has only in float32, made of those that it has in both."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of, shape_of
from regraft.graph.formulas import Term, expm1, larger, log1p, smaller, where
from regraft.graph.passes.ort_workarounds.windows import MOST_CELLS, ones_like_plane, pad_first, window_of


def _atan(x: Term) -> Any:
    """float32 gives seven digits, and the tangent of what is left gives the rest."""
    x = x.op("Clip", -1e30, 1e30)
    near = x.cast(np.float32).op("Atan").like(x)
    cosine, sine = near.op("Cos"), near.op("Sin")
    return near + (x * cosine - sine) / (cosine + x * sine)


def _asinh(x: Term) -> Any:
    size = abs(x)
    return x.op("Sign") * where(
        size > 1e9, size.op("Log") + math.log(2), log1p(size + x * x / (1 + (1 + x * x).op("Sqrt")))
    )


def _erf(x: Term) -> Any:
    """But for a term from its pole, the trapezoid rule is exact on erfc(x) = 2x/π exp(-x²) ∫ exp(-t²)/(t² + x²) dt."""
    size, step = smaller(abs(x), 6), 0.5
    nodes = np.arange(1, 14) * step
    body = (np.exp(-nodes * nodes) / ((size * size).op("Unsqueeze", [-1]) + nodes * nodes)).op(
        "ReduceSum", [-1], keepdims=0
    )
    erfc = (-size * size).op("Exp") * (2 * size * body + 1 / size) * (step / math.pi)
    erfc = erfc - 2 / expm1(size * (2 * math.pi / step))
    series = sum(x.op("Pow", 2 * n + 1) * ((-1) ** n / math.factorial(n) / (2 * n + 1)) for n in range(5))
    return where(abs(x) > 0.05, x.op("Sign") * (1 - erfc), series * (2 / math.sqrt(math.pi)))


def _selu(x: Term, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Any:
    return where(x > 0, x, expm1(x) * alpha) * gamma


_FORMULAS: dict[str, Callable[..., Any]] = {
    "Acos": lambda x: 2 * _atan(((1 - x) / (1 + x)).op("Sqrt")),
    "Acosh": lambda x: _asinh((x - 1).op("Sqrt") * (x + 1).op("Sqrt")),
    "Asin": lambda x: _atan(x / ((1 - x) * (1 + x)).op("Sqrt")),
    "Asinh": _asinh,
    "Atan": _atan,
    "Atanh": lambda x: (log1p(x) - log1p(-x)) / 2,
    "Cosh": lambda x: (x.op("Exp") + (-x).op("Exp")) / 2,
    "Elu": lambda x, alpha=1.0: where(x > 0, x, expm1(x) * alpha),
    "Erf": _erf,
    "LeakyRelu": lambda x, alpha=0.01: where(x > 0, x, x * alpha),
    "PRelu": lambda x, slope: where(x > 0, x, x * slope),
    "Selu": _selu,
    "Sinh": lambda x: (expm1(x) - expm1(-x)) / 2,
    "Softplus": lambda x: larger(x, 0) + log1p((-abs(x)).op("Exp")),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Tan": lambda x: x.op("Sin") / x.op("Cos"),
}


def has_formula(node: ir.Node) -> bool:
    return node.op_type in _FORMULAS and node.outputs[0].dtype == ir.DataType.DOUBLE


def by_formula(g: Builder, node: ir.Node, *inputs: Value) -> list[Value]:
    return [_FORMULAS[node.op_type](*(Term(g, x) for x in inputs), **attributes_of(node)).value]


def is_window(node: ir.Node) -> bool:
    if node.op_type not in ("AveragePool", "Conv", "ConvTranspose") or node.outputs[0].dtype != ir.DataType.DOUBLE:
        return False
    attrs = attributes_of(node)
    shaped = "kernel_shape" in attrs or None not in (shape_of(node.inputs[1] or node.outputs[0]) or [None])[2:]
    paddings = ("NOTSET", "VALID") if node.op_type == "ConvTranspose" else ("NOTSET", "VALID", "SAME_UPPER")
    plain = attrs.get("auto_pad", "NOTSET") in paddings and not attrs.get("ceil_mode") and "output_shape" not in attrs
    return shaped and plain


def by_products(g: Builder, node: ir.Node, *inputs: Value) -> list[Value]:
    """A sum over the cells of the kernel, each times the slice of the input that it passes over."""
    (x, *weights), attrs, window = inputs, attributes_of(node), window_of(node)
    if window.same:
        return pad_first(g, node, *inputs)
    kernel, count, groups = window.kernel, window.rank, attrs.get("group", 1)
    if math.prod(kernel) > MOST_CELLS:
        raise RegraftError(f"a window of {math.prod(kernel):,} cells is not supported in float64")
    strides, dilations = np.array(window.strides), np.array(window.dilations)
    pads, reach = np.array([window.before, window.after]), np.array(window.spans) - 1
    axes, end = list(range(2, count + 2)), np.iinfo(np.int64).max
    if node.op_type == "ConvTranspose":
        pads = np.array([reach - pads[0], reach - pads[1] + attrs.get("output_padding", 0) - (strides - 1)])
        x, weights[0], strides = _with_holes(g, x, strides), _reversed(g, weights[0], groups), np.ones_like(strides)

    def passed(x: Value) -> list[Term]:
        padded = Term(g, g.op("Pad", x, np.pad(pads, ((0, 0), (2, 0))).ravel()))
        starts = (np.array(cell) * dilations for cell in itertools.product(*map(range, kernel)))
        return [padded.op("Slice", at, np.where(at < reach, at - reach, end), axes, strides) for at in starts]

    if node.op_type == "AveragePool":
        divisor = math.prod(kernel) if attrs.get("count_include_pad") else sum(passed(ones_like_plane(g, x)))
        return [(Term(g, g.op("Sum", *(cells.value for cells in passed(x)))) / divisor).value]
    slices = passed(x)
    space, outputs = g.op("Shape", slices[0].value, start=2), g.size(weights[0], 0)
    columns = g.op("Concat", *(cells.op("Reshape", [0, 0, 1, -1]).value for cells in slices), axis=2)
    rows = g.op("Reshape", weights[0], g.ints([groups, g.op("Div", g.ints([outputs]), groups), -1]))
    y = g.op("MatMul", rows, g.op("Reshape", columns, g.ints([0, groups, g.size(rows, 2), -1])))
    y = g.op("Reshape", y, g.ints([0, outputs, space]))
    return [g.op("Add", y, g.op("Unsqueeze", weights[1], list(range(1, count + 1)))) if weights[1:] else y]


def _with_holes(g: Builder, x: Value, strides: Array) -> Value:
    """Each cell is followed by stride - 1 zeros."""
    new_axes = list(range(3, 2 * len(strides) + 2, 2))
    spaced = g.op("Pad", g.op("Unsqueeze", x, new_axes), np.concatenate([0 * strides, strides - 1]), None, new_axes)
    return g.op("Reshape", spaced, g.op("Mul", g.op("Shape", x), [1, 1, *strides]))


def _reversed(g: Builder, kernel: Value, groups: int) -> Value:
    """A transposed convolution's kernel, as that of a plain one: channels swapped in each group, and space reversed."""
    count, space = g.rank(kernel) - 2, g.op("Shape", kernel, start=2)
    grouped = g.op("Reshape", kernel, g.ints([groups, -1, g.size(kernel, 1), space]))
    swapped = g.transpose(grouped, [0, 2, 1, *range(3, count + 3)])
    plain = g.op("Reshape", swapped, g.ints([-1, g.size(grouped, 1), space]))
    return g.op("Slice", plain, [-1] * count, [-(2**62)] * count, list(range(2, count + 2)), [-1] * count)
