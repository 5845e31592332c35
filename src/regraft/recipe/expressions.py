"""The arithmetic of recipes: `u - 1`, `log2(r) - 3`, `source[0]`, `parts in ('all', 'generator')`.

Python's parser builds the tree, and the few kinds of node below are turned into functions. Nothing is ever executed,
and there are no attributes, loops or definitions. Numbers stay within 64 bits, so no expression takes long.
"""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeGuard

from regraft.core.errors import RegraftError, nearest
from regraft.core.text import escaped

MAX_LENGTH = 400
Scope = Mapping[str, Any]
Evaluate = Callable[[Scope], Any]


def _log2(value: float) -> int:
    if not isinstance(value, int) or value < 1 or value & (value - 1):
        raise RegraftError(f"{value} is not a power of two")
    return value.bit_length() - 1


def _power(base: float, exponent: float) -> Any:
    if abs(exponent) > 64:
        raise OverflowError("the exponent is too large")
    return base**exponent


def _replace(text: str, old: str, new: str) -> str:
    if len(text) * len(new) > 1 << 16:
        raise OverflowError("the name is too long")
    return text.replace(old, new)


def _equal(a: object, b: object) -> bool:
    """Beside a number, digits count as one: the capture `01` equals 1, but not the text `'1'`."""
    if isinstance(a, str) != isinstance(b, str):
        a, b = (number(value) if _is_digits(value) else value for value in (a, b))
    return bool(a == b)


def _is_digits(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and value.isascii() and value.isdigit()


_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: _equal,
    ast.NotEq: lambda a, b: not _equal(a, b),
    ast.Lt: lambda a, b: number(a) < number(b),
    ast.LtE: lambda a, b: number(a) <= number(b),
    ast.Gt: lambda a, b: number(a) > number(b),
    ast.GtE: lambda a, b: number(a) >= number(b),
    ast.In: lambda a, b: any(_equal(a, item) for item in _items(b)),
    ast.NotIn: lambda a, b: not any(_equal(a, item) for item in _items(b)),
}
_OF_NUMBERS: dict[str, Callable[..., Any]] = {"log2": _log2, "sqrt": math.sqrt, "min": min, "max": max}
_OF_THE_SOURCE = ("shape", "count", "largest")  # The scope supplies these, as `shape()` and so on.
_FUNCTIONS = (*_OF_NUMBERS, "len", "replace", *_OF_THE_SOURCE)


@dataclass(frozen=True)
class Expression:
    text: str
    names: frozenset[str]
    evaluate: Evaluate

    @classmethod
    def parse(cls, text: str, known: Collection[str]) -> "Expression":
        text = " ".join(text.split())
        if len(text) > MAX_LENGTH:
            raise RegraftError(f"an expression is longer than {MAX_LENGTH} characters", "name its parts under [let]")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text, mode="eval").body
            evaluate = _compile(tree)
        except (SyntaxError, ValueError, RecursionError):
            raise RegraftError(f"`{text}` is not an expression") from None
        called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        names = frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called)
        for name in sorted(names.difference(known)):
            raise RegraftError(f"`{text}`: unknown name {name}", nearest(name, known) or f"known: {', '.join(known)}")
        return cls(text, names, evaluate)

    def __call__(self, scope: Scope) -> Any:
        try:
            return self.evaluate(scope)
        except (ArithmeticError, TypeError, ValueError, IndexError) as error:
            raise RegraftError(f"`{self.text}`: {error}") from None
        except RegraftError as error:
            raise error.within(f"`{self.text}`") from None


def number(value: object) -> int | float:
    """What a pattern captures is text. It counts as a number when it is all digits."""
    if _is_digits(value):
        value = int(value[:40])
    if isinstance(value, bool) or not isinstance(value, int | float):
        hint = "write {name:int} to capture digits only" if isinstance(value, str) else ""
        raise RegraftError(f"{value!r} is not a number", hint)
    if not abs(value) < (2**63 if isinstance(value, int) else math.inf):
        raise RegraftError(f"{value} is out of range")
    return value


def integer(value: object) -> int:
    whole = number(value)
    if not isinstance(whole, int):
        raise RegraftError(f"{value} is not an integer", "`//` divides integers")
    return whole


def truth(value: object) -> bool:
    if not isinstance(value, bool):
        raise RegraftError(f"{value!r} is neither true nor false", "write a comparison")
    return value


def _items(value: object) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        raise RegraftError(f"{value!r} is not a shape or a list")
    return value


def _bounded(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Lists of named lists could otherwise double in size with each name."""
    if len(str(items)) > 1 << 14:
        raise OverflowError("the list is too long")
    return items


def _compile(node: ast.expr) -> Evaluate:
    match node:
        case ast.Constant(value=int() | float() | str() as given):
            value = escaped(given) if isinstance(given, str) else given
            return lambda scope: value
        case ast.Name(id=name):
            return lambda scope: scope[name]
        case ast.Tuple(elts=elements) | ast.List(elts=elements):
            items = [_compile(child) for child in elements]
            return lambda scope: _bounded(tuple(item(scope) for item in items))
        case ast.Subscript():
            shape, index = _compile(node.value), _compile(node.slice)
            return lambda scope: _items(shape(scope))[integer(index(scope))]
        case ast.UnaryOp(op=ast.USub()):
            operand = _compile(node.operand)
            return lambda scope: -number(operand(scope))
        case ast.UnaryOp(op=ast.Not()):
            operand = _compile(node.operand)
            return lambda scope: not truth(operand(scope))
        case ast.BinOp() if type(node.op) in _ARITHMETIC:
            left, right = _compile(node.left), _compile(node.right)
            calculate = _ARITHMETIC[type(node.op)]
            return lambda scope: number(calculate(number(left(scope)), number(right(scope))))
        case ast.Compare(ops=[op], comparators=[other]) if type(op) in _COMPARISONS:
            left, right = _compile(node.left), _compile(other)
            return lambda scope: _COMPARISONS[type(op)](left(scope), right(scope))
        case ast.BoolOp():
            combine = all if isinstance(node.op, ast.And) else any
            conditions = [_compile(child) for child in node.values]
            return lambda scope: combine(truth(condition(scope)) for condition in conditions)
        case ast.IfExp():
            test, then, otherwise = _compile(node.test), _compile(node.body), _compile(node.orelse)
            return lambda scope: then(scope) if truth(test(scope)) else otherwise(scope)
        case ast.Call(func=ast.Name(id=name), keywords=[]):
            return _call(name, [_compile(child) for child in node.args])
    raise RegraftError(f"`{ast.unparse(node)}` is not allowed in a recipe")


def _call(name: str, arguments: list[Evaluate]) -> Evaluate:
    if name not in _FUNCTIONS:
        raise RegraftError(f"unknown function {name}", f"known: {', '.join(_FUNCTIONS)}")
    wanted = {"min": 2, "max": 2, "replace": 3}.get(name, 1)
    if len(arguments) != wanted:
        raise RegraftError(f"{name} takes {wanted} and not {len(arguments)} arguments")
    if name in _OF_NUMBERS:
        return lambda scope: _OF_NUMBERS[name](*(number(argument(scope)) for argument in arguments))
    if name == "len":
        return lambda scope: len(_items(arguments[0](scope)))
    if name == "replace":
        return lambda scope: _replace(*(str(argument(scope)) for argument in arguments))
    return lambda scope: scope[f"{name}()"](str(arguments[0](scope)), scope)
