"""Pooling. PyTorch's own layers serve wherever their padding and rounding give the same windows."""

import math
from typing import Any

from regraft.core.dtypes import is_float
from regraft.core.window import Window
from regraft.formats.torch_source.members import Constructor
from regraft.formats.torch_source.ops.windows import SizedWindow, absorb_padding, short
from regraft.formats.torch_source.syntax import Expr, F, Syntax, Var, name, nn, torch
from regraft.formats.torch_source.translator import Translator, translates
from regraft.formats.torch_source.value_facts import holds
from regraft.graph.common import Value, dtype_of

_DEFAULTS = {"padding": 0, "dilation": 1, "ceil_mode": False, "count_include_pad": True}


def pool_layer(t: Translator, kind: str, window: SizedWindow, x: Expr, **options: Syntax) -> Expr:
    sizes = {"kernel_size": short(window.kernel), "stride": short(window.strides), "padding": short(window.before)}
    made = Constructor.of(nn.attribute(f"{kind}Pool{window.rank}d"), _DEFAULTS, **sizes, **options)
    return t.layer("pool", made, {})(x)


def _native(window: SizedWindow, ceil: bool) -> bool | None:
    """The `ceil_mode` with which PyTorch, padding both sides as the start, has the same windows. None if neither."""
    if window.same or any(2 * pad > kernel for pad, kernel in zip(window.before, window.kernel, strict=True)):
        return None
    if window.is_even:
        return ceil
    even, wanted = window.with_pads(window.before, window.before), window.counts(ceil)
    return next((mode for mode in (False, True) if even.counts(mode) == wanted), None)


def _unpadded(window: SizedWindow) -> SizedWindow:
    return window.with_pads((0,) * window.rank, (0,) * window.rank)


def _without_rounding(window: SizedWindow, ceil: bool) -> SizedWindow:
    """The same windows by padding alone. Rounding up after `F.pad` would keep a window that lies in the padding."""
    if not ceil or window.same:
        return window
    axes = zip(window.sizes, window.spans, window.strides, window.before, window.after, strict=True)
    ends = []
    for size, span, stride, begin, end in axes:
        most = min(end + stride - 1, span - 1)
        ends.append(most if size is None else max(most - (size + begin + most - span) % stride, 0))
    return window.with_pads(window.before, ends)


@translates("MaxPool")
def max_pool(
    t: Translator, x: Value, *, kernel_shape: list[int], ceil_mode: int = 0, storage_order: int = 0, **geometry: Any
) -> Expr | list[Expr]:
    window = SizedWindow.over(x, kernel_shape, geometry)
    mode, dilation = _native(window, bool(ceil_mode)), short(window.dilations)
    if len(t.node.outputs) > 1:
        return _with_indices(t, x, _without_rounding(window, bool(ceil_mode)), bool(storage_order))
    if mode is not None:
        return pool_layer(t, "Max", window, t(x), dilation=dilation, ceil_mode=mode)
    window = _without_rounding(window, bool(ceil_mode))
    return pool_layer(t, "Max", _unpadded(window), window.pad(t(x), _lowest(x)), dilation=dilation, ceil_mode=False)


def _lowest(x: Value) -> float:
    return -math.inf if is_float(dtype_of(x)) else -128.0 * (dtype_of(x).kind == "i")


def _with_indices(t: Translator, x: Value, window: SizedWindow, by_columns: bool) -> list[Expr]:
    """PyTorch's indices are places in one padded channel, and ONNX's in the whole input."""
    sizes = short(window.kernel), short(window.strides)
    pool = F.attribute(f"max_pool{window.rank}d")
    both = pool(window.pad(t(x), _lowest(x)), *sizes, dilation=short(window.dilations), return_indices=True)
    y, found = t.unpack(both, [Var("pooled", holds(x)), Var("indices", "int64")])
    places = t.let(window.pad(name("cell_numbers")(t(x), by_columns=by_columns or None)), "places", "int64")
    return [y, places.flatten(2).gather(2, found.flatten(2)).reshape_as(found)]


@translates("AveragePool")
def average_pool(
    t: Translator, x: Value, *, kernel_shape: list[int], ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any
) -> Expr:
    window, ceil = SizedWindow.over(x, kernel_shape, geometry), bool(ceil_mode)
    if set(window.dilations) != {1} or (window.rank == 3 and holds(x) == "float16"):  # PyTorch has no kernel for these
        return _by_sums(t, x, window, ceil, bool(count_include_pad))
    counted = bool(count_include_pad) or (window.is_even and not any(window.before))
    if not counted and (layer := _with_overhang(t, x, window, ceil)) is not None:
        return layer
    # In three dimensions PyTorch refuses an input that is smaller than the kernel, whatever the padding.
    fits = window.rank < 3 or all((size or 0) >= k for size, k in zip(window.sizes, window.kernel, strict=True))
    mode = _native(window, ceil)
    if mode is not None and (window.is_even or not counted) and (fits or not any(window.after)):
        return pool_layer(t, "Avg", window, t(x), ceil_mode=mode, count_include_pad=counted)
    return _with_counted_padding(t, x, window, ceil) if counted else _with_uncounted_padding(t, x, window, ceil)


def _with_counted_padding(t: Translator, x: Value, window: SizedWindow, ceil: bool) -> Expr:
    ceil, axes = ceil and not window.same, zip(window.after, window.kernel, window.strides, strict=True)
    if ceil and any(after > kernel - stride for after, kernel, stride in axes):
        return _by_sums(t, x, window, ceil, counted=True)  # its last window may lie in its uneven padding
    return pool_layer(t, "Avg", _unpadded(window), window.pad(t(x)), ceil_mode=ceil, count_include_pad=True)


def _sums(x: Expr, window: SizedWindow) -> Expr:
    return name("window_sums")(x, window.kernel, window.strides, window.dilations)


def _by_sums(t: Translator, x: Value, window: SizedWindow, ceil: bool, counted: bool) -> Expr:
    """Any average. What a window overhangs after rounding up counts only if it is dilated, as in ONNX's tests."""
    whole, ones = _without_rounding(window, ceil), torch.ones_like(t(x)[:1, :1])
    overhang = [far - near for far, near in zip(whole.after, window.after, strict=True)]
    if counted and window.spans != window.kernel:
        return _sums(whole.pad(t(x)), whole) / math.prod(window.kernel)
    cells = window.with_pads((0,) * window.rank, overhang).pad(window.pad(ones, 1.0)) if counted else whole.pad(ones)
    return t.let(_sums(whole.pad(t(x)), whole), "sums", x) / t.let(_sums(cells, whole), "counts", x)


def _with_uncounted_padding(t: Translator, x: Value, window: SizedWindow, ceil: bool) -> Expr:
    window = _without_rounding(window, ceil)
    if window.is_same and window.rank == 2:
        return name("avg_pool_same")(t(x), window.kernel, window.strides)
    pool = F.attribute(f"avg_pool{window.rank}d")
    sums, counts = (pool(window.pad(y), window.kernel, window.strides) for y in (t(x), torch.ones_like(t(x))))
    return t.let(sums, "sums", x) / t.let(counts, "counts", x)


def _with_overhang(t: Translator, x: Value, window: SizedWindow, ceil: bool) -> Expr | None:
    """Padding that counts and then an overhang that does not, as in Caffe, are what PyTorch has when it rounds up."""
    if ceil or window.same or any(window.before) or (padded := absorb_padding(t, x, window)) is None:
        return None
    given, whole = padded
    if (mode := _native(whole, ceil=False)) is None or window.rank > 2:
        return None
    return pool_layer(t, "Avg", whole, given, ceil_mode=mode, count_include_pad=True)


@translates("LpPool")
def lp_pool(t: Translator, x: Value, *, kernel_shape: list[int], p: int = 2, ceil_mode: int = 0, **rest: Any) -> Expr:
    window = _without_rounding(SizedWindow.over(x, kernel_shape, rest), bool(ceil_mode))
    if set(window.dilations) != {1} or window.rank != 2:
        return _sums(window.pad(t(x).abs().pow(p)), window).pow(1 / p)
    return F.lp_pool2d(window.pad(t(x).abs()), float(p), window.kernel, window.strides)


@translates("GlobalAveragePool", "GlobalMaxPool")
def global_pool(t: Translator, x: Value) -> Expr:
    reduce = t(x).mean if t.node.op_type == "GlobalAveragePool" else t(x).amax
    return reduce(dim=tuple(range(2, t.rank(x))), keepdim=True) if t.rank(x) > 2 else t(x)


@translates("GlobalLpPool")
def global_lp_pool(t: Translator, x: Value, *, p: int = 2) -> Expr:
    return torch.linalg.vector_norm(t(x), p, dim=tuple(range(2, t.rank(x))), keepdim=True)


@translates("MaxUnpool")
def max_unpool(
    t: Translator, x: Value, indices: Value, shape: Value | None = None, *, kernel_shape: list[int], **geometry: Any
) -> Expr:
    window = Window.from_onnx(geometry, kernel_shape)
    axes = enumerate(zip(window.kernel, window.strides, window.before, window.after, strict=True), 2)
    space = [(t.size(x, axis) - 1) * stride + (kernel - begin - end) for axis, (kernel, stride, begin, end) in axes]
    sizes = (t.size(x, 0), t.size(x, 1), *space) if shape is None else t.sizes(shape)
    empty = t.let(t(x).new_zeros(sizes), "empty", x)
    return empty.flatten().scatter(0, t(indices).flatten(), t(x).flatten()).reshape_as(empty)
