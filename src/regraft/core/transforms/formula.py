"""Arithmetic between tensors: `a + s * b @ c`, `a / norm(a, 1)`.

Python's parser builds the tree, and each node becomes a lazy tensor, so nothing is executed and every shape is checked
before a value is read.
"""

import ast
import functools
import math
import string
import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from regraft.core.dtypes import Array, DType
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.text import counted, shape_text
from regraft.core.transforms import rounding
from regraft.core.transforms.arithmetic import Magnitude
from regraft.core.transforms.base import Join, Shape, recipe_step

MAX_LENGTH = 200
MAX_VALUES = 1 << 31  # of a result that is larger than its operands

_OPERATORS: dict[type, Callable[..., Array]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_FUNCTIONS: dict[str, Callable[..., Array]] = {"abs": np.abs, "exp": np.exp, "log": np.log, "sqrt": np.sqrt}


@recipe_step("compute")
class Compute(Join):
    """The tensors are `a`, `b`, `c` and so on, and `numbers` are the other names. The result has the type of `a`."""

    formula: str
    numbers: tuple[tuple[str, float], ...]

    def __init__(self, /, formula: str, **numbers: float) -> None:
        vars(self).update(formula=formula, numbers=tuple(numbers.items()))

    @property
    def arguments(self) -> dict[str, object]:
        return {"formula": self.formula, **dict(self.numbers)}

    def apply(self, tensors: Sequence[Tensor]) -> Tensor:
        tree, letters = _parse(self.formula), string.ascii_lowercase[: len(tensors)]
        used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        if len(letters) < len(tensors) or not used.issuperset(letters):
            raise RegraftError(f"it must use each of its {counted(len(tensors), 'tensor')}: {', '.join(letters)}")
        for tensor in tensors:
            rounding.check_floats(tensor)
        precision = np.dtype(np.float64 if any(tensor.dtype == np.float64 for tensor in tensors) else np.float32)
        operands = {letter: rounding.cast(x, precision) for letter, x in zip(letters, tensors, strict=True)}
        for name, number in self.numbers:
            if name in operands:
                raise RegraftError(f"{name} is one of the tensors, so a number needs another name")
            operands[name] = _constant(number, precision)
        return rounding.cast(_evaluate(tree, operands), tensors[0].dtype)


@functools.lru_cache
def _parse(formula: str) -> ast.expr:
    if len(formula) > MAX_LENGTH:
        raise RegraftError(f"a formula is longer than {MAX_LENGTH} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(" ".join(formula.split()), mode="eval").body
    except (SyntaxError, ValueError):
        raise RegraftError(f"`{formula}` is not a formula") from None


def _evaluate(node: ast.expr, operands: Mapping[str, Tensor]) -> Tensor:
    match node:
        case ast.Name(id=name) if name in operands:
            return operands[name]
        case ast.Name(id=name):
            example = f'compute = {{ formula = "...", {name} = 2 }}'
            raise RegraftError(f"{name} is neither a tensor nor a number", f"give a number as in {example}")
        case ast.Constant(value=int() | float() as number):
            return _constant(number, operands["a"].dtype)
        case ast.UnaryOp(op=ast.USub()):
            return _elementwise(np.negative, _evaluate(node.operand, operands))
        case ast.BinOp(op=ast.MatMult()):
            return _matrix_product(_evaluate(node.left, operands), _evaluate(node.right, operands))
        case ast.BinOp() if type(node.op) in _OPERATORS:
            left, right = _evaluate(node.left, operands), _evaluate(node.right, operands)
            return _elementwise(_OPERATORS[type(node.op)], left, right)
        case ast.Attribute(attr="T"):
            tensor = _evaluate(node.value, operands)
            return tensor.transpose(tuple(reversed(range(tensor.ndim))))
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
            return _elementwise(_FUNCTIONS[name], _evaluate(argument, operands))
        case ast.Call(func=ast.Name(id="norm"), args=[argument, *axes], keywords=[]):
            tensor = _evaluate(argument, operands)
            return Magnitude(tuple(map(_axis, axes)) or tuple(range(tensor.ndim))).apply(tensor)
    known = f"a formula has + - * / ** @ .T, {', '.join(_FUNCTIONS)} and norm"
    raise RegraftError(f"`{ast.unparse(node)}` is not allowed", known)


def _axis(node: ast.expr) -> int:
    if not (text := ast.unparse(node)).removeprefix("-").isdecimal():
        raise RegraftError(f"{text} is not the number of an axis")
    return int(text)


def _constant(number: float, precision: DType) -> Tensor:
    if not abs(number) <= float(np.finfo(precision).max):
        raise RegraftError(f"{number} is too large for {precision.name}")
    return Tensor.of(np.asarray(number, precision))


def _elementwise(function: Callable[..., Array], *tensors: Tensor) -> Tensor:
    try:
        shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    except ValueError:
        shapes = " and ".join(shape_text(tensor.shape) for tensor in tensors)
        raise RegraftError(f"the shapes {shapes} do not broadcast") from None
    return _result(function, tensors, shape)


def _matrix_product(left: Tensor, right: Tensor) -> Tensor:
    """The last axis of `left` meets the first of `right`, so that a low-rank convolution kernel is a product too."""
    if not left.ndim or not right.ndim or left.shape[-1] != right.shape[0]:
        raise RegraftError(f"{shape_text(left.shape)} and {shape_text(right.shape)} have no matrix product")
    return _result(functools.partial(np.tensordot, axes=1), [left, right], left.shape[:-1] + right.shape[1:])


def _result(function: Callable[..., Array], tensors: Sequence[Tensor], shape: Shape) -> Tensor:
    if math.prod(shape) > max(MAX_VALUES, *(tensor.size for tensor in tensors)):
        raise RegraftError(f"a result cannot be {shape_text(shape)}", f"the limit is {MAX_VALUES:,} values")

    def load() -> Array:
        arrays = [tensor.numpy() for tensor in tensors]
        with np.errstate(all="ignore"):
            result = np.asarray(function(*arrays), tensors[0].dtype)
        if not np.isfinite(result).all() and all(np.isfinite(array).all() for array in arrays):
            raise rounding.Overflow("the formula turns finite values into infinity or NaN")
        return result

    return Tensor(shape, tensors[0].dtype, load)
