"""Ops that only move elements about."""

import functools
from collections.abc import Sequence

from regraft.core.dtypes import Array
from regraft.core.request import known_count
from regraft.formats.torch_source.ops.windows import torch_pads
from regraft.formats.torch_source.syntax import Expr, F, name, torch
from regraft.formats.torch_source.translator import Number, Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported, holds
from regraft.graph.common import Value, made_by, shape_of, static_shape

_PAD_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}


@translates("Identity")
def identity(t: Translator, x: Value) -> Expr | Array:
    return t.terms[x] if x in t.terms else t(x)


@translates("Reshape")
def reshape(t: Translator, x: Value, shape: Value, *, allowzero: int = 0) -> Expr:
    if static_shape(shape) is None or t.numbers(shape) is None:
        return t(x).reshape(t.sizes(shape)) if allowzero else name("reshape")(t(x), t.sizes(shape))
    sizes = t.ints(shape)
    kept = 0 if allowzero else next((axis for axis, size in enumerate(sizes) if size != 0), len(sizes))
    if (flattened := _by_flattening(t, x, sizes, kept)) is not None:
        return flattened
    if not allowzero:
        sizes = [t.size(x, axis) if size == 0 else size for axis, size in enumerate(sizes)]
    return t(x).reshape(*sizes) if sizes else t(x).reshape(())


def _by_flattening(t: Translator, x: Value, sizes: Sequence[Number], kept: int) -> Expr | None:
    """If the first `kept` axes stay, and the others are all joined, or are one that is split."""
    before, after = shape_of(x) or (), shape_of(t.node.outputs[0]) or ()
    if len(sizes) == kept + 1 < len(before):
        return t(x).flatten(kept) if kept else t(x).flatten()
    if 0 < kept == len(before) - 1 < len(sizes) - 1 and 0 not in sizes[kept:]:
        return t(x).unflatten(-1, tuple(sizes[kept:]))
    is_matrix = len(before) > len(after) == 2 and after[1] == known_count(before[1:]) is not None
    return t(x).flatten(1) if is_matrix else None


@translates("Flatten")
def flatten(t: Translator, x: Value, *, axis: int = 1) -> Expr:
    rank = t.rank(x)
    axis = axis + rank if axis < 0 else axis
    if axis in (0, rank):
        return t(x).reshape(1, -1) if axis == 0 else t(x).reshape(-1, 1)
    rows = t(x).flatten(0, axis - 1) if axis > 1 else t(x)
    return rows.flatten(1) if axis < rank - 1 else rows


@translates("Transpose")
def transpose(t: Translator, x: Value, *, perm: Sequence[int] = ()) -> Expr:
    return permuted(t(x), perm or range(t.rank(x))[::-1])


def permuted(x: Expr, order: Sequence[int]) -> Expr:
    moved = [axis for axis, source in enumerate(order) if axis != source]
    if len(moved) == 2:
        return x.transpose(*moved)
    return x.permute(*order) if moved else x


@translates("Squeeze")
def squeeze(t: Translator, x: Value, axes: Value | None = None) -> Expr:
    dims = [] if axes is None else t.ints(axes)
    if not dims[1:] or x.shape is None or t.known(axes) is None:
        return t(x).squeeze(*([tuple(dims)] if dims[1:] else dims))
    # The older ONNX exporter takes one axis at a time.
    return functools.reduce(
        lambda y, dim: y.squeeze(dim), sorted((dim % t.rank(x) for dim in dims), reverse=True), t(x)
    )


@translates("Unsqueeze")
def unsqueeze(t: Translator, x: Value, axes: Value) -> Expr:
    if len(dims := t.ints(axes)) == 1:
        return t(x).unsqueeze(dims[0])
    rank = t.rank(x) + len(dims)
    new = {axis % rank for axis in t.require(axes, "axes")}
    return t(x)[tuple(None if axis in new else slice(None) for axis in range(max(new) + 1))] if new else t(x)


@translates("Concat")
def concatenate(t: Translator, *xs: Value, axis: int) -> Expr:
    rank = None if xs[0].shape is None else len(xs[0].shape)
    stacked = [
        node.inputs[0]
        for x in xs
        if (node := made_by(x, "Unsqueeze")) is not None and rank and (new := t.known(node.inputs[1])) is not None
        if (new % rank).ravel().tolist() == [axis % rank]
    ]
    if len(stacked) == len(xs):
        return torch.stack([t(x) for x in stacked], dim=axis or None)
    return torch.cat([t(x) for x in xs], dim=axis or None)


@translates("Split")
def split(t: Translator, x: Value, lengths: Value | None = None, *, axis: int = 0, num_outputs: int = 0) -> Expr:
    count = len(t.node.outputs)
    if count == 1:
        return t(x)
    if lengths is None or len(set(t.ints(lengths))) == 1:
        return t(x).chunk(count, dim=axis or None)
    return t(x).split(t.ints(lengths), dim=axis or None)


@translates("Expand")
def expand(t: Translator, x: Value, shape: Value) -> Expr:
    """ONNX broadcasts both ways, so a 1 in `shape` keeps the size that `x` has."""
    own = shape_of(x)
    if own is not None and t.numbers(shape) is not None:
        sizes = t.ints(shape)
        sizes = [1] * (len(own) - len(sizes)) + sizes
        pairs = list(zip([1] * (len(sizes) - len(own)) + list(own), sizes, strict=True))
        if all(size == 1 or isinstance(wanted, int) for size, wanted in pairs):
            wanted = [new if old == 1 or (old is None and new != 1) else -1 for old, new in pairs]
            return t(x).expand(*wanted) if wanted else t(x)
    return name("broadcast")(t(x), t.sizes(shape))


@translates("Tile")
def tile(t: Translator, x: Value, repeats: Value) -> Expr:
    counts = t.known(repeats)
    return t(x) if counts is not None and (counts == 1).all() else t(x).tile(t.sizes(repeats))


@translates("Pad")
def pad(
    t: Translator,
    x: Value,
    pads: Value,
    fill: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Expr:
    amounts = t.ints(pads)
    half = len(amounts) // 2
    rank = half if axes is None else t.rank(x)
    pairs: list[tuple[Number, Number]] = [(0, 0)] * rank
    for index, axis in enumerate(range(rank) if axes is None else t.require(axes, "axes")):
        pairs[axis] = amounts[index], amounts[half + index]
    if mode not in _PAD_MODES:
        raise Unsupported(f"its mode is {mode}")
    cuts = [(_cut(before), _cut(after)) for before, after in pairs]
    added = [(0 if _cut(before) else before, 0 if _cut(after) else after) for before, after in pairs]
    if mode != "constant":
        return _from_inside(t, x, _filled(t(x), cuts), added, mode)
    value = 0 if fill is None else t.number(fill)
    # PyTorch cuts first, and so cannot cut into what it adds at the other end.
    if any(any(cut) and any(pair) for cut, pair in zip(cuts, added, strict=True)):
        return _filled(_filled(t(x), added, value), cuts)
    return _filled(t(x), pairs, value)


def _cut(pad: Number) -> int:
    return min(pad, 0) if isinstance(pad, int) else 0


def _first_padded(pairs: Sequence[tuple[Number, Number]]) -> int | None:
    return next((axis for axis, pair in enumerate(pairs) if pair != (0, 0)), None)


def _filled(x: Expr, pairs: Sequence[tuple[Number, Number]], value: Number = 0) -> Expr:
    if (first := _first_padded(pairs)) is None:
        return x
    exact = float(value) if isinstance(value, int) and abs(value) < 1 << 53 else value  # TorchScript wants a float
    return F.pad(x, torch_pads(pairs[first:]), value=None if value == 0 else exact)


def _from_inside(t: Translator, x: Value, given: Expr, pairs: list[tuple[Number, Number]], mode: str) -> Expr:
    """PyTorch reflects and wraps only once, and only in space."""
    if (first := _first_padded(pairs)) is None:
        return given
    known = [(size, pad) for size, pads in zip(t.shape(x), pairs, strict=True) for pad in pads]
    once = mode == "edge" or all(isinstance(pad, int) and (size is None or pad < size) for size, pad in known)
    if first >= 2 and len(pairs) <= 5 and once and given == t(x) and holds(x) != "bool":
        return F.pad(given, torch_pads(pairs[2:]), mode=_PAD_MODES[mode])
    return name("pad_from_inside")(given, pairs, mode)


@translates("DepthToSpace")
def depth_to_space(t: Translator, x: Value, *, blocksize: int, mode: str = "DCR") -> Expr:
    if mode == "CRD" or t.shape(x)[1] == blocksize**2:
        return F.pixel_shuffle(t(x), blocksize)
    return name("depth_to_space")(t(x), blocksize)


@translates("SpaceToDepth")
def space_to_depth(t: Translator, x: Value, *, blocksize: int, mode: str = "DCR") -> Expr:
    return (F.pixel_unshuffle if mode == "CRD" else name("space_to_depth"))(t(x), blocksize)


@translates("ReverseSequence")
def reverse_sequence(t: Translator, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Expr:
    return name("reverse_sequences")(t(x), t(lengths), time_dim=time_axis)


@translates("Col2Im")
def columns_to_image(
    t: Translator,
    x: Value,
    size: Value,
    kernel: Value,
    *,
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
) -> Expr:
    if static_shape(size) != (2,) or pads[:2] != pads[2:]:
        raise Unsupported("PyTorch folds only in two dimensions, with even padding")
    return F.fold(t(x), t.sizes(size), t.sizes(kernel), tuple(dilations), tuple(pads[:2]), tuple(strides))
