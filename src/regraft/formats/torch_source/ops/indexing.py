"""Slices, gathers and scatters."""

from collections.abc import Mapping

from regraft.formats.torch_source.members import Constructor
from regraft.formats.torch_source.syntax import Expr, Syntax, name, nn, torch
from regraft.formats.torch_source.translator import Number, Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported, holds
from regraft.graph.common import Value, layer_of, made_by, origin_of, shape_of
from regraft.graph.initialisers import is_trained

_FAR = 1 << 30  # a bound beyond this only says "to the end"
_LISTED = 8  # so many constant indices are written out
_REDUCERS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}


def along(t: Translator, x: Value, indices: Mapping[int, Syntax]) -> Expr:
    """`x` indexed on some axes, and whole on the others."""
    if not indices:
        return t(x)
    if min(indices) < 0 and (max(indices) >= 0 or x.shape is not None):
        indices = {axis % t.rank(x): index for axis, index in indices.items()}
    if min(indices) < 0:
        return t(x)[(..., *(indices.get(axis, slice(None)) for axis in range(min(indices), 0)))]
    is_basic = all(isinstance(index, slice | int) for index in indices.values())  # TorchScript takes no other after ...
    if min(indices) > 2 and x.shape is not None and is_basic:
        return t(x)[(..., *(indices.get(axis, slice(None)) for axis in range(min(indices), t.rank(x))))]
    return t(x)[tuple(indices.get(axis, slice(None)) for axis in range(max(indices) + 1))]


def _long(t: Translator, indices: Value) -> Expr:
    return t(indices) if holds(indices) == "int64" else t(indices).long()


def _from_start(t: Translator, indices: Value, size: Number) -> Expr:
    """For functions that take no negative index. One that is out of range stays so."""
    known = t.known(indices)
    if made_by(indices, "ArgMax", "ArgMin", "TopK") or (known is not None and (known >= 0).all()):
        return _long(t, indices)
    return t.let(name("from_start")(_long(t, indices), size), "places", "int64")


@translates("Slice")
def slice_(
    t: Translator, x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None
) -> Expr:
    first, last = t.ints(starts), t.ints(ends)
    dims = list(range(len(first))) if axes is None else t.require(axes, "axes")
    strides = [1] * len(first) if steps is None else t.ints(steps)
    bounds, sizes = list(zip(dims, first, last, strides, strict=True)), shape_of(x) or dict.fromkeys(dims)
    forward = {dim: _index(sizes[dim], *rest) for dim, *rest in bounds if _is_plain_slice(t, x, *rest)}
    y = along(t, x, {dim: index for dim, index in forward.items() if index != slice(None)})
    for dim, start, stop, step in bounds:
        if dim not in forward:
            flips = step == -1 and _spans_backwards(sizes[dim] or _FAR, start, stop)
            y = y.flip(dim) if flips else name("stepped_slice")(y, dim, start, stop, step)
    return y


def _is_plain_slice(t: Translator, x: Value, start: Number, stop: Number, step: Number) -> bool:
    """PyTorch's slices only go forwards, and `torch.fx` cannot cut a real tensor at a place that it traces."""
    is_traced = isinstance(start, Expr) or isinstance(stop, Expr)
    return isinstance(step, int) and step >= 0 and not (is_traced and t.is_fixed(x))


def _index(size: int | None, start: Number, stop: Number, step: int) -> slice:
    to_end = isinstance(stop, int) and stop >= (_FAR if size is None else size)
    return slice(None if start == 0 else start, None if to_end else stop, None if step == 1 else step)


def _spans_backwards(size: int, start: Number, stop: Number) -> bool:
    return isinstance(start, int) and (start == -1 or start >= size - 1) and isinstance(stop, int) and stop < -size


@translates("Gather")
def gather(t: Translator, x: Value, indices: Value, *, axis: int = 0) -> Expr:
    numbers = t.numbers(indices)
    if numbers is not None and numbers.ndim <= 1 and 0 < numbers.size <= _LISTED:
        return along(t, x, {axis: numbers.tolist()})
    table = t.stored(x) if x.const_value is not None and is_trained(x) and t.rank(x) == 2 and axis in (0, -2) else None
    if table is None or t.known(indices) is not None:
        return along(t, x, {axis: _long(t, indices)})
    rows, columns = table.tensor.shape
    made = Constructor.of(nn.Embedding, {}, num_embeddings=rows, embedding_dim=columns)
    is_layer = layer_of(t.node).type == "Embedding"  # a bare Gather's name says less than its table's
    hint = t.module or ("" if is_layer else origin_of(x).name.removesuffix(".weight"))
    layer = t.layer("embedding", made, {"weight": table}, x, hint=hint)
    return layer(t(indices))


@translates("GatherElements")
def gather_elements(t: Translator, x: Value, indices: Value, *, axis: int = 0) -> Expr:
    return t(x).gather(axis, _from_start(t, indices, t.size(x, axis)))


@translates("GatherND")
def gather_nd(t: Translator, x: Value, indices: Value, *, batch_dims: int = 0) -> Expr:
    if batch_dims:
        return name("gather_nd")(t(x), t(indices), batch_dims)
    return t(x)[_columns(t, indices)]


def _columns(t: Translator, indices: Value) -> tuple[Expr, ...]:
    """An index for each axis, from the last axis of `indices`."""
    if not (depth := t.shape(indices)[-1]):
        raise Unsupported("the length of its indices is not known")
    return tuple(_long(t, indices)[..., axis] for axis in range(depth))


@translates("ScatterElements")
def scatter_elements(
    t: Translator, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Expr:
    places = _from_start(t, indices, t.size(x, axis))
    if reduction == "none":
        return t(x).scatter(axis, places, t(updates))
    return t(x).scatter_reduce(axis, places, t(updates), _REDUCERS[reduction])


@translates("ScatterND")
def scatter_nd(t: Translator, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Expr:
    if reduction == "none":
        return t(x).index_put(_columns(t, indices), t(updates))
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
    hot = t.let(name("one_hot")(_from_start(t, indices, count), count, axis), "hot", "bool")
    return torch.where(hot, t(values)[1], t(values)[0])
