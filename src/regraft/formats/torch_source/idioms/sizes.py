"""Arithmetic on sizes and counters, in Python's own numbers.

The result of `Shape` is an array of numbers and of variables that hold one. Ops that have nothing else for inputs work
on such arrays, so that `x.reshape(batch, height * 2, -1)` needs no tensor of sizes, on any device.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.formats.torch_source.idioms.patterns import match
from regraft.formats.torch_source.ops.arithmetic import NEUTRAL, OPERATORS, is_neutral
from regraft.formats.torch_source.syntax import Expr, binary, name, torch
from regraft.formats.torch_source.translator import Number, Translator, idiom
from regraft.formats.torch_source.value_facts import holds
from regraft.graph.common import attributes_of
from regraft.graph.numpy_ops import FUNCTIONS, REARRANGING, evaluate

_WHOLE = ("int32", "int64", "bool")


def _operands(t: Translator, node: ir.Node, moved: int) -> list[Array | None] | None:
    """The first `moved` inputs as Python's numbers, of which some are dynamic, and the others as constants."""
    if not any(isinstance(t.terms.get(x), np.ndarray) for x in node.inputs[:moved] if x is not None):
        return None
    arrays = [x and (t.numbers(x) if index < moved else t.known(x)) for index, x in enumerate(node.inputs)]
    missing = any(x is not None and array is None for x, array in zip(node.inputs, arrays, strict=True))
    return None if missing else arrays  # type: ignore[return-value]


_QUOTIENT = ("=", "quotient", ("Div", "a", "b"))
_INEXACT = ("Not", ("Equal", ("=", "rest", ("Mod", "a", "b")), ("Sub", "a", ("Mul", "quotient", "b"))))
_SPELT_OUT = {"Not": ("!=", ("Not", ("Equal", "a", "b"))), "Sub": ("//", ("Sub", _QUOTIENT, ("Cast", _INEXACT)))}


@idiom(*_SPELT_OUT)
def spelt_out_operator(t: Translator, node: ir.Node) -> Array | Expr | None:
    """`!=` and `//`, of numbers or of tensors. ONNX has neither, so the graph builds each from several ops."""
    symbol, pattern = _SPELT_OUT[node.op_type]
    found = match(t, pattern, node.outputs[0])
    if found is None or found["a"] is found["b"]:
        return None
    if "rest" in found and (maker := found["rest"].producer()) is not None and maker.attributes.get_int("fmod"):
        return None
    a, b = (t.numbers(found[key]) for key in "ab")
    if a is None or b is None:
        left, right = t(found["a"]), t.operand(found["b"], [found["a"]])
        # The older ONNX exporter rounds a tensor's `//` towards zero.
        return binary(symbol, left, right) if symbol == "!=" else torch.div(left, right, rounding_mode="floor")

    def combine(m: Number, n: Number) -> Number:
        return binary("!=", m, n) if m is not n and (isinstance(m, Expr) or isinstance(n, Expr)) else m != n

    return _each(t, combine if symbol == "!=" else operator.floordiv, [a, b])


@idiom(*REARRANGING)
def rearrange(t: Translator, node: ir.Node) -> list[Array] | None:
    arrays = _operands(t, node, len(node.inputs) if node.op_type == "Concat" else 1)
    results = arrays and evaluate(node.op_type, arrays, attributes_of(node))
    return [result.astype(object) for result in results] if results else None


@idiom("Cast")
def one_if_empty(t: Translator, node: ir.Node) -> Array | None:
    """`torch.export` cannot follow `int(n == 0)` if the data decide the size `n`, as for a count of detections."""
    found = match(t, ("Cast", ("Equal", "n", 0)), node.outputs[0])
    sizes = t.numbers(found["n"]) if found and holds(node.outputs[0]) in ("int32", "int64") else None
    if sizes is None or not all(size in t.natural for size in sizes.flat):
        return None
    return _each(t, lambda size: name("max")(1 - size, 0), [sizes])


@idiom("Cast")
def cast(t: Translator, node: ir.Node) -> Array | None:
    arrays, kinds = _operands(t, node, 1), [holds(x) for x in (*node.inputs, *node.outputs) if x is not None]
    if arrays is None or arrays[0] is None or kinds[1] not in _WHOLE:
        return None
    if "bool" not in kinds:
        return arrays[0]
    convert = bool if kinds[1] == "bool" else int
    return _each(t, lambda n: name(convert.__name__)(n) if isinstance(n, Expr) else convert(n), arrays)


@idiom("ReduceProd", "ReduceSum")
def total(t: Translator, node: ir.Node) -> Array | None:
    arrays = _operands(t, node, 1)
    if arrays is None or arrays[0] is None or arrays[0].ndim != 1 or node.attributes.get_int("noop_with_empty_axes"):
        return None
    op = "Mul" if node.op_type == "ReduceProd" else "Add"
    result = functools.reduce(lambda a, b: _named(t, _combine(t, op, a, b)), arrays[0], NEUTRAL[op])
    return t.array([result]).reshape((1,) * (node.attributes.get_int("keepdims", 1) or 0))


@idiom(*(op for op in OPERATORS if not op.startswith("Bitwise")), "Div", "Mod", "Max", "Min", "Neg", "Abs", "Not")
def arithmetic(t: Translator, node: ir.Node) -> Array | None:
    arrays = _operands(t, node, len(node.inputs))
    if arrays is None or node.attributes.get_int("fmod"):
        return None
    return _each(t, functools.partial(_combine, t, node.op_type), arrays)


@idiom("Where")
def choose(t: Translator, node: ir.Node) -> Array | None:
    def pick(condition: Number, yes: Number, no: Number) -> Number:
        if not isinstance(condition, Expr) or yes == no:
            return yes if condition else no
        if isinstance(yes, bool) and isinstance(no, bool):
            return condition if yes else _combine(t, "Not", condition)
        return Expr("choice", "", [yes, condition, no])

    arrays = _operands(t, node, 3)
    return None if arrays is None else _each(t, pick, arrays)


def _each(t: Translator, function: Callable[..., Number], arrays: list[Any]) -> Array:
    together = np.broadcast(*arrays)
    return t.array([_named(t, function(*numbers)) for numbers in together]).reshape(together.shape)


def _named(t: Translator, number: Number) -> Number:
    natural = isinstance(number, Expr) and _is_natural(t, number)
    var = t.let_number(number, "flag" if holds(t.node.outputs[0]) == "bool" else "n")
    t.natural |= {var} if natural else set()
    return var


def _is_natural(t: Translator, number: Number) -> bool:
    """Whether it is sure not to be negative."""
    if not isinstance(number, Expr):
        return bool(number >= 0)
    parts = [_is_natural(t, part) for part in number.parts]
    if number.form == "binary":
        return parts[1] and (number.text == "%" or (number.text in ("+", "*", "//") and parts[0]))
    if number.form == "call":
        return {"max": any(parts[1:]), "min": all(parts[1:]), "abs": True}.get(number.parts[0].text, False)
    return number.form == "number" or number in t.natural


def _combine(t: Translator, op: str, *numbers: Number) -> Number:
    if not any(isinstance(number, Expr) for number in numbers):
        return np.asarray(FUNCTIONS[op](*map(np.array, numbers))).item()
    if op in ("Max", "Min", "Abs"):
        return name(op.lower())(*numbers)
    if op in ("Neg", "Not"):
        return operator.neg(numbers[0]) if op == "Neg" else Expr("unary", "not", numbers)
    a, b = numbers
    if is_neutral(op, b):
        return a
    if is_neutral(op, a, on_left=True):
        return b
    if a is b and OPERATORS.get(op) in ("==", "<=", ">=", "<", ">"):
        return "=" in OPERATORS[op]
    if op == "Div":  # ONNX rounds towards zero, and `//` down
        return binary("//", a, b) if _is_natural(t, a) and _is_natural(t, b) else name("int")(binary("/", a, b))
    return binary(OPERATORS.get(op, "%"), a, b)
