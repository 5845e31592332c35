"""Pooling. PyTorch's own layers serve wherever their padding and rounding give the same windows."""

import math
from typing import Any

from regraft.core.dtypes import is_float
from regraft.formats.torch_source.members import Constructor
from regraft.formats.torch_source.ops.windows import SizedWindow, absorb_padding, short, torch_pads
from regraft.formats.torch_source.syntax import Expr, F, Syntax, name, nn, torch
from regraft.formats.torch_source.translator import Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported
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
) -> Expr:
    window = SizedWindow.over(x, kernel_shape, geometry)
    mode, dilation = _native(window, bool(ceil_mode)), short(window.dilations)
    if len(t.node.outputs) > 1:
        if storage_order or window.same:
            raise Unsupported("its indices are in column order, or depend on padding that is not known")
        window = _without_rounding(window, bool(ceil_mode))
        pads = torch_pads(window.pads)
        return name("max_pool_with_indices")(t(x), window.kernel, window.strides, dilation, pads)
    if mode is not None:
        return pool_layer(t, "Max", window, t(x), dilation=dilation, ceil_mode=mode)
    window = _without_rounding(window, bool(ceil_mode))
    lowest = -math.inf if is_float(dtype_of(x)) else -128 * (dtype_of(x).kind == "i")
    return pool_layer(t, "Max", _unpadded(window), window.pad(t(x), lowest), dilation=dilation, ceil_mode=False)


@translates("AveragePool")
def average_pool(
    t: Translator, x: Value, *, kernel_shape: list[int], ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any
) -> Expr:
    window, ceil = SizedWindow.over(x, kernel_shape, geometry), bool(ceil_mode)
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
        raise Unsupported("it rounds up, and its last window may lie in its uneven padding")
    return pool_layer(t, "Avg", _unpadded(window), window.pad(t(x)), ceil_mode=ceil, count_include_pad=True)


def _with_uncounted_padding(t: Translator, x: Value, window: SizedWindow, ceil: bool) -> Expr:
    window = _without_rounding(window, ceil)
    if window.is_same:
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
    if set(window.dilations) != {1}:
        raise Unsupported("it is dilated")
    return F.attribute(f"lp_pool{window.rank}d")(window.pad(t(x).abs()), p, short(window.kernel), short(window.strides))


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
    window = SizedWindow.over(x, kernel_shape, geometry)
    axes = enumerate(zip(window.kernel, window.strides, window.before, window.after, strict=True), 2)
    space = [(t.size(x, axis) - 1) * stride + (kernel - begin - end) for axis, (kernel, stride, begin, end) in axes]
    sizes = (t.size(x, 0), t.size(x, 1), *space) if shape is None else t.sizes(shape)
    return t(x).new_zeros(sizes).put(t(indices), t(x))
