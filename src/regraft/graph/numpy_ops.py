"""NumPy forms of the ONNX ops that shape arithmetic and constant expressions use.

An op is here only if its result is exactly, or to rounding, what ONNX defines. Others are not folded.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from regraft.core.dtypes import Array
from regraft.graph.common import Attributes

Function = Callable[..., ArrayLike]

# What is applied to the elements, how they are reduced, and what is applied to the result.
REDUCTIONS = {
    "ReduceSum": ("", "sum", ""),
    "ReduceMean": ("", "mean", ""),
    "ReduceMax": ("", "amax", ""),
    "ReduceMin": ("", "amin", ""),
    "ReduceProd": ("", "prod", ""),
    "ReduceL1": ("abs", "sum", ""),
    "ReduceL2": ("square", "sum", "sqrt"),
    "ReduceSumSquare": ("square", "sum", ""),
    "ReduceLogSum": ("", "sum", "log"),
    "ReduceLogSumExp": ("", "logsumexp", ""),
}


def _divide(a: Array, b: Array) -> ArrayLike:
    if a.dtype.kind not in "iu":
        return a / b
    if not b.all():
        raise ValueError("division by zero")
    return np.asarray((a - np.fmod(a, b)) // b)  # ONNX rounds towards zero


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)])


def _slice(x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None) -> Array:
    index = [slice(None)] * x.ndim
    for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = i if axes is None else int(axes[i])
        # Going backwards from before the first element, Python gives nothing and ONNX gives that element.
        index[axis] = slice(max(start, -x.shape[axis]), end, 1 if steps is None else int(steps[i]))
    return x[tuple(index)]


def _split(x: Array, sizes: Array | None = None, axis: int = 0, num_outputs: int = 1) -> list[Array]:
    lengths = [-(-x.shape[axis] // num_outputs)] * num_outputs if sizes is None else sizes
    return np.split(x, np.cumsum(lengths)[:-1], axis)


def reduction(function: Function) -> Function:
    def reduce(x: Array, axes: Array | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> ArrayLike:
        listed = () if axes is None else tuple(axes.tolist())
        return function(x, axis=listed if listed or noop_with_empty_axes else None, keepdims=bool(keepdims))

    return reduce


def _range(start: Array, limit: Array, delta: Array) -> ArrayLike:
    count = max(0, math.ceil((limit.item() - start.item()) / delta.item()))
    return np.asarray(start + np.arange(count).astype(start.dtype) * delta)


def _scatter(x: Array, indices: Array, updates: Array, reduction: str = "none") -> Array:
    result, where = x.copy(), tuple(np.moveaxis(indices, -1, 0))
    if reduction == "none":
        result[where] = updates
    else:
        {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}[reduction].at(result, where, updates)
    return result


def _scatter_elements(x: Array, indices: Array, updates: Array, axis: int = 0, reduction: str = "none") -> Array:
    places = np.indices(indices.shape)
    places[axis] = indices
    return _scatter(x, np.moveaxis(places, 0, -1), updates, reduction)


def _cast(x: Array, to: int) -> Array:
    dtype = ir.DataType(to).numpy()
    if x.dtype.kind == "O" or dtype.kind == "O":
        raise ValueError("strings are not folded")
    return x.astype(dtype)


# These only move elements about, so they also work on sizes that are partly unknown.
REARRANGING: dict[str, Function] = {
    "Concat": lambda *xs, axis: np.concatenate(xs, axis),
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist()))),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(axes.tolist())),
    "Tile": lambda x, repeats: np.tile(x, repeats.tolist()),
    "Transpose": lambda x, perm=None: np.transpose(x, perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes.ravel().tolist())),
}

FUNCTIONS: dict[str, Function] = REARRANGING | {
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": _cast,
    "Ceil": np.ceil,
    "ConstantOfShape": lambda shape, value=None: np.full(shape.tolist(), 0 if value is None else value.numpy().flat[0]),
    "Div": _divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": lambda *xs: functools.reduce(np.maximum, xs),
    "Min": lambda *xs: functools.reduce(np.minimum, xs),
    "Mod": lambda a, b, fmod=0: np.fmod(a, b) if fmod else np.mod(a, b),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Range": _range,
    "Reciprocal": np.reciprocal,
    "ReduceMax": reduction(np.max),
    "ReduceMin": reduction(np.min),
    "ReduceProd": reduction(np.prod),
    "ReduceSum": reduction(np.sum),
    "Round": np.round,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter,
    "Sign": np.sign,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
    "Xor": np.logical_xor,
}


def evaluate(
    op: str, inputs: Sequence[Array | None], attrs: Attributes, functions: Mapping[str, Function] = FUNCTIONS
) -> list[Array] | None:
    """None if the inputs are not valid for the op, which is then left for the run to report."""
    try:
        with np.errstate(all="ignore"):
            results = functions[op](*inputs, **attrs)
    except (ArithmeticError, LookupError, ValueError):
        return None
    return [np.asarray(result) for result in (results if isinstance(results, list) else [results])]
