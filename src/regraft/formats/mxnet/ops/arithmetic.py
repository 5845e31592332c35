"""Operators on each element. A comparison gives ones and zeros of its input's type, and in the NumPy ones booleans."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.ops.settings import dtype_of, flag, numbers
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, where
from regraft.ops.checks import same_shape
from regraft.ops.elementwise import elementwise, fold, select_rows
from regraft.ops.shapes import move_axis


def _shared(name: str) -> Callable[..., Term]:
    return lambda *xs: Term(xs[0].g, elementwise(xs[0].g, name, *(x.value for x in xs)))


def _gamma(x: Term) -> Term:
    size = _shared("lgamma")(x).op("Exp")
    return where((x < 0) & (x.op("Floor").op("Mod", 2, fmod=1) != 0), -size, size)


_UNARY: dict[str, Callable[[Term], Term]] = {
    **{name: _shared(name) for name in "abs cbrt ceil cos cosh degrees erf exp expm1 floor log log10 log1p".split()},
    **{
        name: _shared(name) for name in "log2 radians reciprocal rsqrt sign sin sinh sqrt square tan tanh trunc".split()
    },
    **{f"arc{name}": _shared(f"a{name}") for name in "cos cosh sin sinh tan tanh".split()},
    "fix": _shared("trunc"),
    "gamma": _gamma,
    "gammaln": _shared("lgamma"),
    "negative": _shared("neg"),
    "rcbrt": lambda x: 1 / _shared("cbrt")(x),
    "rint": lambda x: where(x - x.op("Floor") <= x.op("Ceil") - x, x.op("Floor"), x.op("Ceil")),
    "round": _shared("round_half_away"),
}
mxnet_op.formulas(_UNARY | {f"_npi_{name}": formula for name, formula in _UNARY.items() if "gamma" not in name})
mxnet_op.formulas({"_npi_absolute": _UNARY["abs"], "round_ste": _UNARY["round"], "sign_ste": _UNARY["sign"]})
mxnet_op.formulas({"logical_not": lambda x: (x == 0).like(x)})
mxnet_op.ignore(".*", *_UNARY, "logical_not", "add_n", "where")  # MXNet drops settings where an operator has none

# A function of two has several operators, most of which are named after it. These four have other stems for the
# operator with a scalar and for the NumPy one.
_STEMS = {
    "add": ("plus", "add"),
    "sub": ("minus", "subtract"),
    "mul": ("mul", "multiply"),
    "div": ("div", "true_divide"),
}
_COMPARISONS = "equal not_equal greater greater_equal lesser lesser_equal logical_and logical_or logical_xor".split()


def _combined(name: str, a: Term, b: Term) -> Term:
    if name == "mod":
        return where(b == 0, 0, _shared("floor_mod")(a, where(b == 0, 1, b)))
    if name.startswith("logical"):
        a, b = a != 0, b != 0
    return a.op("Pow", b) if name == "power" else _shared(name.replace("lesser", "less"))(a, b)


def _binary(name: str, g: Builder, node: Node, *operands: Value, reverse: bool = False) -> Value:
    dtype, is_numpy = g.dtype(operands[0]), node.op.startswith("_npi_")
    if node.op.endswith("_scalar"):
        scalar, is_int = node.attr("scalar", 1), flag(node, "is_int", True)
        if not is_float(dtype) and not (is_int and float(scalar).is_integer()):
            raise RegraftError(f"the fraction {scalar} with an input of {dtype} is not supported")
        operands = (*operands, g.constant(scalar, dtype))
    elif not is_numpy and not node.op.startswith("broadcast"):
        same_shape(g, *operands)
    if is_numpy and name == "div" and not is_float(dtype):
        operands = tuple(g.cast(x, np.float32) for x in operands)
    y = compute(g, partial(_combined, name), *(operands[::-1] if reverse else operands))
    return g.cast(y, g.dtype(y) if is_numpy else dtype)


for _name in (*_STEMS, "mod", "power", "maximum", "minimum", "hypot", *_COMPARISONS):
    _stem, _numpy = _STEMS.get(_name, (_name, _name.replace("lesser", "less")))
    _of_tensors = f"elemwise_{_name}" if _name in _STEMS else f"_{_name}", f"broadcast_{_name}"
    mxnet_op(*_of_tensors, f"_{_stem}_scalar")(partial(_binary, _name))
    mxnet_op.ignore(".*", *_of_tensors)
    if not _name.startswith("logical"):
        mxnet_op(f"_npi_{_numpy}", f"_npi_{_numpy}_scalar")(partial(_binary, _name))
    if _name in ("sub", "div", "mod", "power"):
        mxnet_op(f"_r{_stem}_scalar", f"_npi_r{_numpy}_scalar")(partial(_binary, _name, reverse=True))


@mxnet_op("add_n")
def add_all(g: Builder, node: Node, *xs: Value) -> Value:
    same_shape(g, *xs)
    return fold(g, "add", xs)


@mxnet_op("clip")
def clip(g: Builder, node: Node, x: Value) -> Value:
    return g.op("Clip", x, node.attr("a_min"), node.attr("a_max"))


@mxnet_op("smooth_l1")
def smooth_l1(g: Builder, node: Node, x: Value) -> Value:
    size, steepness = abs(Term(g, x)), math.pow(node.attr("scalar"), 2)
    return where(size > 1 / steepness, size - 0.5 / steepness, size * size * (0.5 * steepness)).value


@mxnet_op("where", "_npi_where")
def select(g: Builder, node: Node, condition: Value, yes: Value, no: Value) -> Value:
    condition = g.cast(condition, np.bool_)
    return select_rows(g, condition, yes, no) if node.op == "where" else g.op("Where", condition, yes, no)


@mxnet_op("Cast")
def cast(g: Builder, node: Node, x: Value) -> Value:
    return g.cast(x, dtype_of(node))


@mxnet_op("amp_multicast")
def cast_alike(g: Builder, node: Node, *xs: Value) -> list[Value]:
    node.ignore("num_outputs")
    dtype = (min if flag(node, "cast_narrow") else max)(map(g.dtype, xs), key=lambda dtype: dtype.itemsize)
    return [g.cast(x, dtype) for x in xs]


@mxnet_op("_image_to_tensor")
def image_to_tensor(g: Builder, node: Node, x: Value) -> Value:
    return g.op("Div", move_axis(g, g.cast(x, np.float32), -1, -3), 255)


@mxnet_op("_image_normalize")
def normalise_image(g: Builder, node: Node, x: Value) -> Value:
    mean, std = (np.array(numbers(node, *setting), g.dtype(x))[:, None, None] for setting in (("mean", 0), ("std", 1)))
    return ((Term(g, x) - mean) / std).value
