"""Slices, gathers and scatters."""

from typing import Any

from regraft.formats.torch_source.members import Constructor
from regraft.formats.torch_source.syntax import Expr, binary, name, nn, torch
from regraft.formats.torch_source.translator import Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported, holds
from regraft.graph.common import Value, shape_of, static_shape

_FAR = 1 << 30  # a bound beyond this only says "to the end"
_LISTED = 8  # so many constant indices are written out
_REDUCERS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def along(t: Translator, x: Value, indices: dict[int, Any]) -> Expr:
    """`x` indexed on some axes, and whole on the others."""
    if not indices:
        return t(x)
    if min(indices) < 0 and (max(indices) >= 0 or x.shape is not None):
        indices = {axis % t.rank(x): index for axis, index in indices.items()}
    if min(indices) < 0:
        return t(x)[(..., *(indices.get(axis, slice(None)) for axis in range(min(indices), 0)))]
    if min(indices) > 2 and x.shape is not None:
        return t(x)[(..., *(indices.get(axis, slice(None)) for axis in range(min(indices), t.rank(x))))]
    return t(x)[tuple(indices.get(axis, slice(None)) for axis in range(max(indices) + 1))]


def _long(t: Translator, indices: Value) -> Expr:
    return t(indices) if holds(indices) == "int64" else t(indices).long()


@translates("Slice")
def slice_(
    t: Translator, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Expr:
    first, last = t.ints(starts), t.ints(ends)
    dims = list(range(len(first))) if axes is None else t.require(axes, "axes")
    strides = [1] * len(first) if steps is None else t.ints(steps)
    forward: dict[int, slice] = {}
    backward = []
    for dim, start, stop, step in zip(dims, first, last, strides, strict=True):
        size = (shape_of(x) or {dim: None})[dim]
        if not isinstance(step, int) or step < 0:
            backward.append((dim, start, stop, step))
            continue
        to_end = isinstance(stop, int) and stop >= (_FAR if size is None else size)
        index = slice(None if start == 0 else start, None if to_end else stop, None if step == 1 else step)
        forward |= {} if index == slice(None) else {dim: index}
    y = along(t, x, forward)
    for dim, start, stop, step in backward:
        size = (shape_of(x) or {dim: None})[dim] or _FAR
        whole = isinstance(start, int) and (start == -1 or start >= size - 1) and isinstance(stop, int) and stop < -size
        y = y.flip(dim) if whole and step == -1 else name("stepped_slice")(y, dim, start, stop, step)
    return y


@translates("Gather")
def gather(t: Translator, x: Value, indices: Value, *, axis: int = 0) -> Expr:
    numbers, shape = t.numbers(indices), static_shape(indices)
    if numbers is not None and numbers.ndim <= 1 and 0 < numbers.size <= _LISTED:
        return along(t, x, {axis: numbers.tolist()})
    table = t.stored(x) if x.const_value is not None and t.trains(x) and t.rank(x) == 2 and axis in (0, -2) else None
    if table is None or t.known(indices) is not None:
        return along(t, x, {axis: _long(t, indices) if shape == () else t(indices)})
    rows, columns = table.tensor.shape
    made = Constructor.of(nn.Embedding, {}, num_embeddings=rows, embedding_dim=columns)
    return t.layer("embedding", made, {"weight": table}, x, hint=(table.origin or "").removesuffix(".weight"))(
        t(indices)
    )


@translates("GatherElements")
def gather_elements(t: Translator, x: Value, indices: Value, *, axis: int = 0) -> Expr:
    return t(x).gather(axis, _long(t, indices) % t.size(x, axis))


@translates("GatherND")
def gather_nd(t: Translator, x: Value, indices: Value, *, batch_dims: int = 0) -> Expr:
    if batch_dims:
        return name("gather_nd")(t(x), t(indices), batch_dims)
    return t(x)[t(indices).unbind(-1)]


@translates("ScatterElements")
def scatter_elements(
    t: Translator, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Expr:
    places = t.let(_long(t, indices) % t.size(x, axis), "places", "int64")
    if reduction == "none":
        return t(x).scatter(axis, places, t(updates))
    return t(x).scatter_reduce(axis, places, t(updates), _REDUCERS[reduction])


@translates("ScatterND")
def scatter_nd(t: Translator, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Expr:
    if reduction in ("none", "add"):
        return t(x).index_put(t(indices).unbind(-1), t(updates), accumulate=reduction == "add" or None)
    return name("scatter_nd")(t(x), t(indices), t(updates), _REDUCERS[reduction])


@translates("Compress")
def compress(t: Translator, x: Value, condition: Value, *, axis: int | None = None) -> Expr:
    kept = t(condition).nonzero()[:, 0]
    return t(x).flatten()[kept] if axis is None else t(x).index_select(axis, kept)


@translates("OneHot")
def one_hot(t: Translator, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Expr:
    count = t.number(depth)
    if isinstance(count, Expr) and "float" in holds(depth):
        raise Unsupported("its depth is a computed fraction")
    count = count if isinstance(count, Expr) else int(count)
    labels = t.let(_long(t, indices), "labels", "int64")
    wrapped = t.let(torch.where(binary("<", labels, 0), labels + count, labels), "labels", "int64")
    hot = t.let(name("one_hot")(wrapped, count, axis), "hot", "bool")
    return torch.where(hot, t(values)[1], t(values)[0])
