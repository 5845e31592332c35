"""Functions that tell a shape, change it or fill one, and those that join tensors or cut one into several."""

import functools
import itertools
import math
import re

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.keras.ops.functions.arguments import (
    alike,
    along,
    axes_of,
    chosen,
    flat,
    listed,
    operand,
    promoted,
    shape_of,
    size_of,
    tensor,
    typed,
)
from regraft.formats.keras.ops.functions.graph_ops import graph_op
from regraft.formats.keras.ops.functions.tables import keras_op, keras_ops, tf_function, tf_functions
from regraft.formats.keras.reading.network import Json, leaves
from regraft.formats.keras.reading.values import FLOAT
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, plain
from regraft.ops import joining, padding, shapes
from regraft.ops.matrices import eye
from regraft.ops.operands import MOST_RESULTS, axis_of, integer, within
from regraft.ops.sizes import Size, entries, known_size, product
from regraft.ops.slicing import END, part


def _common(g: Builder, xs: list[Json]) -> list[Value]:
    return [x.value for x in promoted(g, *xs)]


def _fixed_size(g: Builder, x: Value, axis: int) -> int:
    return known_size(g.shape(x)[axis_of(g, x, axis)], f"the size of axis {axis}")


@tf_function("transpose")
@keras_op("Transpose")
def transpose(g: Builder, x: Value, perm: Json = None, axes: Json = None, conjugate: bool = False) -> Value:
    chosen("conjugate", conjugate and g.dtype(x).kind == "c", False)
    order = axes if perm is None else perm
    return shapes.permute(g, x, range(g.rank(x))[::-1] if order is None else listed(g, order, "the order of the axes"))


@tf_function("linalg.matrix_transpose")
def transpose_matrices(g: Builder, x: Value, conjugate: bool = False) -> Value:
    return transpose(g, x, [*range(g.rank(x) - 2), -1, -2], conjugate=conjugate)


@keras_op("Moveaxis")
def move_axes(g: Builder, x: Value, source: Json, destination: Json) -> Value:
    moved = dict(zip(axes_of(g, x, destination), axes_of(g, x, source), strict=True))
    others = (axis for axis in range(g.rank(x)) if axis not in moved.values())
    return shapes.permute(g, x, [moved[axis] if axis in moved else next(others) for axis in range(g.rank(x))])


@tf_function("unstack")
@keras_op("Unstack")
def unstack(g: Builder, x: Value, num: int | None = None, axis: int = 0) -> list[Value]:
    return joining.unstack(g, x, _fixed_size(g, x, axis) if num is None else num, axis=axis)


@tf_function("split")
def split(g: Builder, x: Value, num_or_size_splits: Json, axis: int = 0, num: int | None = None) -> list[Value]:
    if isinstance(num_or_size_splits, int):
        return joining.split(g, x, num_or_size_splits, axis=axis)
    lengths = entries(g, shape_of(g, num_or_size_splits), num)
    return joining.split_unevenly(g, x, lengths, len(lengths), axis=axis)


@keras_op("Split")
def split_at(g: Builder, x: Value, indices_or_sections: Json, axis: int = 0) -> list[Value]:
    if isinstance(indices_or_sections, int):
        return joining.split(g, x, indices_or_sections, axis=axis)
    ends = [0, *listed(g, indices_or_sections), END]
    return [part(g, x, axis, start, stop) for start, stop in itertools.pairwise(ends)]


@keras_op("ArraySplit")
def split_nearly_evenly(g: Builder, x: Value, indices_or_sections: int, axis: int = 0) -> list[Value]:
    count = within("indices_or_sections", indices_or_sections, 1, MOST_RESULTS)
    least, longer = divmod(_fixed_size(g, x, axis), count)
    return joining.split_unevenly(g, x, [least + (at < longer) for at in range(count)], count, axis=axis)


def _stacked(added: dict[int, list[int]], axis: int, g: Builder, xs: list[Json]) -> Value:
    """`added` has the axes that a tensor of each low rank is given."""
    parts = [shapes.unsqueeze(g, x, added.get(g.rank(x), [])) for x in _common(g, xs)]
    return g.op("Concat", *parts, axis=min(axis, g.rank(parts[0]) - 1))


@keras_op("Concatenate")
def concatenate(g: Builder, xs: list[Json], axis: int | None = 0) -> Value:
    return g.op("Concat", *(along(g, x, axis)[0] for x in _common(g, xs)), axis=axis or 0)


@tf_function("repeat")
@keras_op("Repeat")
def repeat(g: Builder, x: Json, repeats: Json, axis: int | None = None) -> Value:
    (x, at), counts = along(g, x, axis), shape_of(g, repeats)
    if g.shape(counts) == (1,):
        return shapes.repeat(g, x, size_of(g, counts), at)
    ends = Term(g, counts).op("CumSum", g.constant(0))
    places = Term(g, shapes.count_to(g, size_of(g, g.op("ReduceSum", counts)))).op("Unsqueeze", [1])
    return g.op("Gather", x, (places >= ends).cast(np.int64).op("ReduceSum", [1], keepdims=0).value, axis=at)


@tf_function("pad")
def pad(g: Builder, x: Value, paddings: Json, mode: str = "constant", constant_values: Json = None) -> Value:
    modes: dict[str, padding.PadMode] = {"constant": "constant", "reflect": "reflect", "symmetric": "symmetric"}
    value = None if constant_values is None else tensor(g, constant_values, g.dtype(x))
    return padding.pad(
        g, x, tensor(g, paddings, np.int64), mode=modes[chosen("mode", mode.lower(), *modes)], value=value
    )


@keras_op("Pad")
def numpy_pad(g: Builder, x: Value, constant_values: Json = None, *, pad_width: Json, mode: str = "constant") -> Value:
    return pad(g, x, np.broadcast_to(pad_width, (g.rank(x), 2)), mode, constant_values)


@tf_function("range")
def arange(g: Builder, start: Json, limit: Json = None, delta: Json = 1, dtype: Json = None) -> Value:
    bounds = _common(g, [0, start, delta] if limit is None else [start, limit, delta])
    return shapes.arange(g, *(typed(g, bound, dtype) for bound in bounds))


@tf_function("linspace")
def linspace(g: Builder, start: Json, stop: Json, num: Json, axis: int = 0) -> Value:
    first, last = (Term(g, x).op("Unsqueeze", [-1]) for x in alike(g, start, stop))
    first, last = (x.cast(np.float64) if g.dtype(x.value).kind == "i" else x for x in (first, last))
    return shapes.move_axis(g, shapes.linspace(g, first.value, last.value, tensor(g, num)), -1, axis)


@keras_op("Linspace")
def numpy_linspace(
    g: Builder,
    start: Json,
    stop: Json,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Json = None,
    axis: int = 0,
) -> Value:
    chosen("retstep", retstep, False)
    first, last = promoted(g, start, stop, real=True)
    y = linspace(g, first.value, last.value, num + (not endpoint), axis)
    return typed(g, y if endpoint else part(g, y, axis, 0, num), dtype)


@keras_op("Logspace")
def logspace(g: Builder, start: Json, stop: Json, base: float = 10, dtype: Json = None, **settings: Json) -> Value:
    return typed(g, (Term(g, numpy_linspace(g, start, stop, **settings)) * math.log(base)).op("Exp"), dtype)


@tf_function("eye")
def identity_matrix(
    g: Builder, rows: Json, num_columns: Json = None, batch_shape: Json = (), dtype: Json = "float32"
) -> Value:
    sizes = [size_of(g, rows), size_of(g, rows if num_columns is None else num_columns)]
    return g.op("Expand", typed(g, eye(g, sizes[0], sizes[1]), dtype), g.ints([shape_of(g, batch_shape), *sizes]))


@tf_function("sequence_mask")
def sequence_mask(g: Builder, lengths: Value, maxlen: Json = None, dtype: Json = "bool") -> Value:
    ends = operand(g, lengths, np.int64)
    count = size_of(g, ends.op("ReduceMax", keepdims=0).op("Max", 0) if maxlen is None else maxlen)
    return typed(g, ends.op("Unsqueeze", [-1]) > shapes.count_to(g, count), dtype)


@keras_op("Meshgrid")
def mesh(g: Builder, *xs: Json, indexing: str = "xy") -> list[Value]:
    places = list(range(len(xs)))
    if chosen("indexing", indexing, "xy", "ij") == "xy":
        places[:2] = places[:2][::-1]
    lines = [flat(g, x) for x in xs]
    shape = g.ints([g.size(lines[at], 0) for at in places])
    spread = (shapes.unsqueeze(g, x, [n for n in places if n != at]) for x, at in zip(lines, places, strict=True))
    return [g.op("Expand", x, shape) for x in spread]


def _filled(value: Json, g: Builder, x: Value, dtype: Json = None) -> Value:
    own = g.dtype(typed(g, x, dtype))
    return g.op("Expand", tensor(g, value, own), g.op("Shape", x))


def _pattern(side: str) -> list[list[str]]:
    """The names in each axis of one side of an einops pattern."""
    if not re.fullmatch(r"(\w|\s|\([\w\s]*\))*", side):
        raise RegraftError(f"the pattern {side.strip()} is not supported")
    return [re.findall(r"\w+", axis) for axis in re.findall(r"\([^)]*\)|\w+", side)]


@keras_op("Rearrange")
def rearrange(g: Builder, x: Value, pattern: str, **lengths: int) -> Value:
    before, after = map(_pattern, pattern.split("->"))
    sizes: dict[str, Size] = dict(lengths)
    for names, whole in zip(before, g.sizes(x), strict=True):
        given = math.prod(lengths.get(name, 1) for name in names)
        sizes |= {name: compute(g, lambda n, m: n // m, whole, given) for name in names if name not in lengths}
    old, new = ([name for names in side for name in names] for side in (before, after))
    y = g.transpose(shapes.reshape(g, x, [sizes[name] for name in old]), [old.index(name) for name in new])
    return shapes.reshape(g, y, [product(g, [sizes[name] for name in names]) for names in after])


def _concat(g: Builder, values: Json, axis: Json) -> Value:
    parts = alike(g, *values) if isinstance(values, list | tuple) else [values]
    return g.op("Concat", *parts, axis=integer(g, plain(axis), "the axis"))


def _stack(g: Builder, values: Json, axis: int = 0) -> Value:
    return values if isinstance(values, Value) else joining.stack(g, alike(g, *values), axis=axis)


def _squeeze(g: Builder, x: Value, axis: Json = None) -> Value:
    return shapes.squeeze(g, x, [] if axis is None else listed(g, axis, "the axis"))


def _expand_dims(g: Builder, x: Json, axis: Json) -> Value:
    return shapes.unsqueeze(g, tensor(g, x), listed(g, axis, "the axis"))


def _broadcast_to(g: Builder, x: Json, shape: Json) -> Value:
    return shapes.broadcast_to(g, tensor(g, x), shape_of(g, shape))


def _full(g: Builder, shape: Json, value: Json, dtype: Json = None) -> Value:
    return shapes.fill(g, shape_of(g, shape), typed(g, value, dtype))


def _numpy_broadcast_to(g: Builder, x: Value, shape: list[int | None]) -> Value:
    """A size of None is the input's own."""
    return g.op("Expand", x, g.ints([1 if size is None else size for size in shape]))


tf_functions(
    {
        "broadcast_dynamic_shape": lambda g, a, shape_y: shapes.broadcast_shape(g, *alike(g, a, shape_y)),
        "broadcast_to": _broadcast_to,
        "concat": _concat,
        "ensure_shape": lambda g, x, shape: graph_op(g, "EnsureShape", x, shape=tuple(shape)),
        "expand_dims": _expand_dims,
        "fill": _full,
        "ones": lambda g, shape, dtype="float32": _full(g, shape, 1, dtype),
        "ones_like": functools.partial(_filled, 1),
        "rank": shapes.rank,
        "reshape": lambda g, x, shape: shapes.reshape_to(g, tensor(g, x), shape_of(g, shape)),
        "shape": lambda g, x, out_type="int32": typed(g, g.op("Shape", x), out_type),
        "shape_n": lambda g, xs, out_type="int32": [typed(g, g.op("Shape", x), out_type) for x in leaves(xs, Value)],
        "size": lambda g, x, out_type="int32": typed(g, g.op("Size", x), out_type),
        "squeeze": _squeeze,
        "stack parallel_stack": _stack,
        "tile": lambda g, x, multiples: shapes.tile(g, tensor(g, x), shape_of(g, multiples)),
        "zeros": lambda g, shape, dtype="float32": _full(g, shape, 0, dtype),
        "zeros_like": functools.partial(_filled, 0),
    }
)
keras_ops(
    {
        "Append": lambda g, a, b, axis=None: concatenate(g, [a, b], axis),
        "Arange": lambda g, start, stop=None, step=None, dtype=None: arange(g, start, stop, step or 1, dtype),
        "BroadcastTo": _numpy_broadcast_to,
        "ColumnStack": functools.partial(_stacked, {1: [1]}, 1),
        "Dsplit": functools.partial(split_at, axis=2),
        "Dstack": functools.partial(_stacked, {0: [0, 1, 2], 1: [0, 2], 2: [2]}, 2),
        "ExpandDims": _expand_dims,
        "Full": lambda g, value, shape, dtype=None: _broadcast_to(g, typed(g, value, dtype or FLOAT.name), shape),
        "FullLike": lambda g, x, fill_value, dtype=None: _filled(fill_value, g, x, dtype),
        "Hsplit": lambda g, x, indices_or_sections: split_at(g, x, indices_or_sections, min(g.rank(x) - 1, 1)),
        "Hstack": functools.partial(_stacked, {0: [0]}, 1),
        "OnesLike": functools.partial(_filled, 1),
        "Ravel": flat,
        "Reshape": lambda g, x, newshape: shapes.reshape_to(g, x, shape_of(g, newshape)),
        "Squeeze": _squeeze,
        "Stack": lambda g, xs, axis=0: joining.stack(g, _common(g, xs), axis=axis),
        "Swapaxes": lambda g, x, axis1, axis2: shapes.swap_axes(g, x, axis1, axis2),
        "Tile": lambda g, x, repeats: shapes.numpy_tile(g, x, entries(g, shape_of(g, repeats))),
        "Vsplit": functools.partial(split_at, axis=0),
        "Vstack": functools.partial(_stacked, {0: [0, 1], 1: [0]}, 0),
        "ZerosLike EmptyLike": functools.partial(_filled, 0),
    }
)
