"""Ops on each element. ND4J lets operands differ in type, and computes in that of the result."""

from collections.abc import Callable

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.ops.arguments import argument, promoted, result_dtype, scalar_operand, setting
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.lower.dataflow.assertions import assertion
from regraft.ops.checks import require_finite
from regraft.ops.elementwise import elementwise, fold, select_rows
from regraft.ops.indexing import true_places

_UNARY = {
    name: name
    for names in (
        "abs ceil digamma erf erfc exp expm1 floor lgamma log log1p neg reciprocal rint rsqrt sign sqrt square",
        "acos acosh asin asinh atan atanh cos cosh sin sinh tan",
    )
    for name in names.split()
} | {"toggle_bits": "bitwise_not", "boolean_not": "logical_not", "bool_not": "logical_not"}
_TESTS = {"isnan": "is_nan", "isinf": "is_inf", "isfinite": "is_finite"}
_BINARY = {name: name for name in "add bitwise_and bitwise_or bitwise_xor maximum minimum".split()} | {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "realdiv": "div",
    "divide_no_nan": "div_no_nan",
    "floordiv": "floor_div",
    "floormod": "floor_mod",
    "truncatediv": "truncate_div",
    "squaredsubtract": "squared_difference",
    "Pow": "pow",
    "tf_atan2": "atan2",
    "boolean_and": "logical_and",
    "boolean_or": "logical_or",
    "boolean_xor": "not_equal",
    "and": "logical_and",
    "or": "logical_or",
    "xor": "not_equal",
    "shift_bits": "left_shift",
    "rshift_bits": "right_shift",
}
_REVERSED = {"reversesubtract": "sub", "reversedivide": "div"}
_COMPARISONS = ("equals", "not_equals", "greater", "greater_equal", "less", "less_equal")
_FORMULAS: dict[str, Callable[[Term], Term]] = {
    "round": lambda x: where(abs(x) - abs(x).op("Floor") == 0.5, x + x.op("Sign") / 2, x.op("Round")),  # away from 0
    "cube": lambda x: x * x * x,
    "oneminus": lambda x: 1 - x,
    "timesoneminus": lambda x: x * (1 - x),
}
_WITH_SCALAR: dict[str, Callable[[Term, Term], Term]] = {
    "add_scalar": lambda x, s: x + s,
    "sub_scalar": lambda x, s: x - s,
    "mul_scalar": lambda x, s: x * s,
    "div_scalar": lambda x, s: x / s,
    "rsub_scalar": lambda x, s: s - x,
    "rdiv_scalar": lambda x, s: s / x,
    "max_scalar": lambda x, s: x.op("Max", s),
    "scalar_min": lambda x, s: x.op("Min", s),
    "set_scalar": lambda x, s: s.op("Expand", x.op("Shape")),
    "fmod_scalar": lambda x, s: x.op("Mod", s, fmod=1),
    "pow": lambda x, s: x.op("Pow", s),
    "log_x": lambda x, s: x.op("Log") / s.op("Log"),
    "replace_nans": lambda x, s: where(x.op("IsNaN"), s, x),
    "step": lambda x, s: x > s,
    "equals_scalar": lambda x, s: x == s,
    "notequals_scalar": lambda x, s: x != s,
    "greaterthan_scalar": lambda x, s: x > s,
    "greaterthanorequal_scalar": lambda x, s: x >= s,
    "lessthan_scalar": lambda x, s: x < s,
    "lessthanorequal_scalar": lambda x, s: x <= s,
}


@samediff_op(*_UNARY)
def unary(g: Builder, node: Node, x: Value) -> Value:
    return elementwise(g, _UNARY[node.op], g.cast(x, result_dtype(node)))


@samediff_op(*_TESTS)
def classify(g: Builder, node: Node, x: Value) -> Value:
    return elementwise(g, _TESTS[node.op], x)


@samediff_op(*_FORMULAS)
def formula(g: Builder, node: Node, x: Value) -> Value:
    return x if node.op == "round" and g.dtype(x).kind in "iu" else _FORMULAS[node.op](Term(g, x)).value


def _is_whole(g: Builder, x: Value) -> bool:
    """The importer of 2019 stored some int64 scalars as float64."""
    return g.dtype(x).kind != "f" or ((known := g.known(x)) is not None and not (known % 1).any())


@samediff_op(*_BINARY, *_REVERSED)
def binary(g: Builder, node: Node, a: Value, b: Value) -> Value:
    if result_dtype(node).kind in "iu" and not all(_is_whole(g, x) for x in (a, b)):
        raise RegraftError(f"its result is declared {result_dtype(node)}, but an operand may have a fraction")
    a, b = (g.cast(x, result_dtype(node)) for x in (a, b))
    if node.op == "floordiv" and result_dtype(node).kind in "iu":
        return elementwise(g, "div", a, b)  # ND4J has rounded towards zero before it takes the floor
    return elementwise(g, _BINARY[node.op], a, b) if node.op in _BINARY else elementwise(g, _REVERSED[node.op], b, a)


@samediff_op(*_COMPARISONS)
def comparison(g: Builder, node: Node, a: Value, b: Value) -> Value:
    common = np.result_type(g.dtype(a), g.dtype(b))
    return elementwise(g, node.op.replace("equals", "equal"), g.cast(a, common), g.cast(b, common))


@samediff_op(*_WITH_SCALAR)
def with_scalar(g: Builder, node: Node, x: Value, given: Value | None = None) -> Value:
    x = promoted(g, node, x)
    return _WITH_SCALAR[node.op](Term(g, x), Term(g, scalar_operand(g, node, x, given))).value


@samediff_op("mergeadd", "mergesum", "mergemax", "mergeavg")
def merge(g: Builder, node: Node, *xs: Value) -> Value:
    y = fold(g, "maximum" if node.op == "mergemax" else "add", (promoted(g, node, x) for x in xs))
    return g.op("Div", y, len(xs)) if node.op == "mergeavg" else y


@samediff_op("clipbyvalue", "ClipByValue")
def clip(g: Builder, node: Node, x: Value, *bounds: Value) -> Value:
    stored = (g.constant(argument(node, "floats", i), g.dtype(x)) for i in range(2))
    return elementwise(g, "clip_by_value", x, *(bounds or stored))


@samediff_op("cast", "identity_n", "stop_gradient", "copy")
def same(g: Builder, node: Node, *xs: Value) -> list[Value]:
    """Every result is cast to its declared type afterwards."""
    return list(xs)


@samediff_op("check_numerics")
def checked(g: Builder, node: Node, x: Value, message: Value | None = None) -> Value:
    return require_finite(g, x)


samediff_op("Assert")(assertion)


@samediff_op("noop")
def nothing(g: Builder, node: Node, *inputs: Value) -> Value:
    return g.constant(True)


@samediff_op("assign")
def assign(g: Builder, node: Node, target: Value, x: Value) -> Value:
    return g.op("Expand", x, g.op("Shape", target))


@samediff_op("select")
def select(g: Builder, node: Node, condition: Value, a: Value, b: Value) -> Value:
    """A vector picks rows, as in TensorFlow's first Select. The importer writes SelectV2 as this op too."""
    by_rows = condition.shape is not None and a.shape is not None and g.rank(condition) == 1 < g.rank(a)
    flags = g.cast(condition, bool)
    return select_rows(g, flags, a, b) if by_rows else g.op("Where", flags, a, b)


@samediff_op("Where")
def where_true(g: Builder, node: Node, condition: Value, *choices: Value) -> Value:
    return select(g, node, condition, *choices) if choices else true_places(g, condition)


@samediff_op("match_condition_transform")
def matches(g: Builder, node: Node, x: Value) -> Value:
    tests = {2: "Less", 3: "Greater", 4: "LessOrEqual", 5: "GreaterOrEqual"}
    mode = argument(node, "floats", 2, setting(node, "mode", None))
    if mode not in tests:
        raise RegraftError(f"the condition {mode} is not supported")
    return g.op(tests[mode], x, argument(node, "floats", 0))
