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
from regraft.graph.formulas import Term, larger, smaller, where
from regraft.ops.checks import same_shape
from regraft.ops.elementwise import elementwise, fold, select_rows
from regraft.ops.shapes import move_axis


def _shared(name: str) -> Callable[..., Term]:
    return lambda *xs: Term(xs[0].g, elementwise(xs[0].g, name, *(x.value for x in xs)))


def _cube_root(x: Term) -> Term:
    return x.op("Sign") * abs(x).op("Pow", 1 / 3)


def _gamma(x: Term) -> Term:
    size = _shared("lgamma")(x).op("Exp")
    return where((x < 0) & (x.op("Floor").op("Mod", 2, fmod=1) != 0), -size, size)


_UNARY: dict[str, Callable[[Term], Term]] = {
    **{name: _shared(name) for name in "abs ceil cos cosh erf exp expm1 floor log log1p reciprocal".split()},
    **{name: _shared(name) for name in "rsqrt sign sin sinh sqrt square tan".split()},
    **{f"arc{name}": _shared(f"a{name}") for name in "cos cosh sin sinh tan tanh".split()},
    **dict.fromkeys(["fix", "trunc"], lambda x: where(x < 0, x.op("Ceil"), x.op("Floor"))),
    "cbrt": _cube_root,
    "degrees": lambda x: x * (180 / math.pi),
    "gamma": _gamma,
    "gammaln": _shared("lgamma"),
    "log10": lambda x: x.op("Log") / math.log(10),
    "log2": lambda x: x.op("Log") / math.log(2),
    "negative": lambda x: -x,
    "radians": lambda x: x * (math.pi / 180),
    "rcbrt": lambda x: 1 / _cube_root(x),
    "rint": lambda x: where(x - x.op("Floor") <= x.op("Ceil") - x, x.op("Floor"), x.op("Ceil")),
    "round": _shared("round_half_away"),
    "tanh": lambda x: x.op("Tanh"),
}
mxnet_op.formulas(_UNARY | {f"_npi_{name}": formula for name, formula in _UNARY.items() if "gamma" not in name})
mxnet_op.formulas(
    {
        "_npi_absolute": _UNARY["abs"],
        "logical_not": lambda x: (x == 0).like(x),
        "round_ste": _UNARY["round"],
        "sign_ste": _UNARY["sign"],
    }
)
mxnet_op.ignore(".*", *_UNARY, "logical_not", "add_n", "where")  # MXNet drops settings where an operator has none

# For each function of two: its operator on equal shapes, the stem of that with a scalar, and its NumPy name.
_BINARY: dict[str, tuple[str, str, str, Callable[[Term, Term], Term]]] = {
    "add": ("elemwise_add", "plus", "add", lambda a, b: a + b),
    "sub": ("elemwise_sub", "minus", "subtract", lambda a, b: a - b),
    "mul": ("elemwise_mul", "mul", "multiply", lambda a, b: a * b),
    "div": ("elemwise_div", "div", "true_divide", lambda a, b: a / b),
} | {
    name: (f"_{name}", name, name.replace("lesser", "less"), formula)
    for name, formula in dict[str, Callable[[Term, Term], Term]](
        mod=lambda a, b: where(b == 0, 0, _shared("floor_mod")(a, where(b == 0, 1, b))),
        power=lambda a, b: a.op("Pow", b),
        maximum=larger,
        minimum=smaller,
        hypot=lambda a, b: (a * a + b * b).op("Sqrt"),
        equal=lambda a, b: a == b,
        not_equal=lambda a, b: a != b,
        greater=lambda a, b: a > b,
        greater_equal=lambda a, b: a >= b,
        lesser=lambda a, b: a < b,
        lesser_equal=lambda a, b: a <= b,
        logical_and=lambda a, b: (a != 0) & (b != 0),
        logical_or=lambda a, b: (a != 0) | (b != 0),
        logical_xor=lambda a, b: (a != 0) ^ (b != 0),
    ).items()
}


def _binary(name: str, g: Builder, node: Node, *operands: Value, reverse: bool = False) -> Value:
    dtype, is_numpy = g.dtype(operands[0]), node.op.startswith("_npi_")
    if node.op.endswith("_scalar"):
        scalar, is_int = node.attr("scalar", 1), flag(node, "is_int", True)
        if not is_float(dtype) and not (is_int and float(scalar).is_integer()):
            raise RegraftError(f"the fraction {scalar} with an input of {dtype} is not supported")
        operands = (*operands, g.constant(scalar, dtype))
    elif node.op == _BINARY[name][0]:
        same_shape(g, *operands)
    if is_numpy and name == "div" and not is_float(dtype):
        operands = tuple(g.cast(x, np.float32) for x in operands)
    y = _BINARY[name][3](*(Term(g, x) for x in (operands[::-1] if reverse else operands))).value
    return y if is_numpy else g.cast(y, dtype)


def _register_binary() -> None:
    for name, (plain, stem, numpy, _) in _BINARY.items():
        has_numpy = not name.startswith("logical")
        mxnet_op(plain, f"broadcast_{name}", f"_{stem}_scalar")(partial(_binary, name))
        mxnet_op(*[f"_npi_{numpy}", f"_npi_{numpy}_scalar"] * has_numpy)(partial(_binary, name))
        mxnet_op.ignore(".*", plain, f"broadcast_{name}")
        if name in ("sub", "div", "mod", "power"):
            mxnet_op(f"_r{stem}_scalar", f"_npi_r{numpy}_scalar")(partial(_binary, name, reverse=True))


_register_binary()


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
