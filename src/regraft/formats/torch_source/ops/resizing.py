"""Resizing and sampling."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from regraft.formats.torch_source.ops.arithmetic import converted
from regraft.formats.torch_source.ops.windows import short
from regraft.formats.torch_source.syntax import Expr, F, Syntax, name, plain
from regraft.formats.torch_source.translator import Number, Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported, holds
from regraft.graph.common import Value, static_shape

_LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}
_CROP = "tf_crop_and_resize"
_COORDINATES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", _CROP)


@dataclass(frozen=True)
class _Axis:
    """An axis that is resized. It has its new size, its scale, or both. `index` is its place among the op's axes."""

    dim: int
    index: int
    size: Number = None
    scale: Number = None


@translates("Resize")
def resize(
    t: Translator,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Expr:
    coordinates = coordinate_transformation_mode
    if coordinates not in _COORDINATES or mode not in ("nearest", "linear", "cubic"):
        raise Unsupported(f"its mode is {mode}, with {coordinates} coordinates")
    every = _axes(t, x, scales, sizes, axes, keep_aspect_ratio_policy)
    changed = [axis for axis in every if not _stays(t, x, axis) or (coordinates == _CROP and _is_cut(t, roi, axis))]
    if changed and not antialias and (found := _interpolate(t, x, changed, mode, coordinates, nearest_mode)):
        return found
    exact = mode == "nearest" or "float" in holds(x)
    y = t(x) if exact else t(x).float()
    for axis in changed:
        places = t.let(_places(t, x, axis, coordinates, roi), "places", "float32")
        options: dict[str, Syntax] = {"rounding": nearest_mode}
        if mode != "nearest":
            options = _kernel(t, x, axis, cubic_coeff_a if mode == "cubic" else None, antialias, exclude_outside)
        y = t.let(name(f"resize_{mode}")(y, axis.dim, places, **options), "", x if exact else "float32")
        if coordinates == _CROP:
            y = name("fill_outside")(y, axis.dim, places, t.size(x, axis.dim), extrapolation_value)
    return y if exact else converted(t, y, x)


def _axes(
    t: Translator, x: Value, scales: Value | None, sizes: Value | None, axes: Sequence[int], policy: str
) -> list[_Axis]:
    dims = list(enumerate([axis % t.rank(x) for axis in axes] or range(t.rank(x))))
    if sizes is None or static_shape(sizes) == (0,):
        assert scales is not None
        factors = t.ints(scales) if t.known(scales) is None else t.require(scales, "scales")
        return [_Axis(dim, n, scale=factors[n]) for n, dim in dims]
    wanted = t.ints(sizes)
    if policy == "stretch":
        return [_Axis(dim, n, size=wanted[n]) for n, dim in dims]
    old = [t.size(x, dim) for _, dim in dims]
    if not all(isinstance(size, int) for size in (*old, *wanted)):
        raise Unsupported("it keeps the aspect ratio, and its sizes are not known before the run")
    ratios = np.divide(wanted, old, dtype=np.float32)
    scale = ratios.min() if policy == "not_larger" else ratios.max()
    return [_Axis(dim, n, int(scale * np.float32(old[n]) + 0.5), plain(scale)) for n, dim in dims]


def _stays(t: Translator, x: Value, axis: _Axis) -> bool:
    return t.is_size(axis.size, x, axis.dim) if axis.scale is None else bool(axis.scale == 1)


def _is_cut(t: Translator, roi: Value | None, axis: _Axis) -> bool:
    known = t.known(roi)
    return known is None or known.reshape(2, -1)[:, axis.index].tolist() != [0, 1]


def _places(t: Translator, x: Value, axis: _Axis, coordinates: str, roi: Value | None) -> Expr:
    if coordinates != _CROP:
        return name("source_places")(t(x), axis.dim, coordinates, size=axis.size, scale=axis.scale)
    if axis.size is None or roi is None:  # ONNX's text and ONNX Runtime disagree on the size
        raise Unsupported("it crops, and is given scales in place of sizes")
    first, last = (t(roi).reshape(2, -1)[end, axis.index] for end in (0, 1))
    return name("crop_places")(t(x), axis.dim, first, last, axis.size)


def _kernel(t: Translator, x: Value, axis: _Axis, a: float | None, antialias: int, exclude: int) -> dict[str, Syntax]:
    blur = None
    if antialias:
        ratio = t.size(x, axis.dim) / axis.size if axis.scale is None else 1 / axis.scale
        blur = name("max")(ratio, 1.0) if isinstance(ratio, Expr) else ratio if ratio > 1 else None
    return {"a": a, "blur": blur, "exclude": bool(exclude) or None}


def _interpolate(
    t: Translator, x: Value, changed: Sequence[_Axis], mode: str, coordinates: str, rounding: str
) -> Expr | None:
    """PyTorch's own, where it is sure to pick the same pixels."""
    if not 3 <= t.rank(x) <= 5 or min(axis.dim for axis in changed) < 2 or "float" not in holds(x):
        return None
    factors = dict.fromkeys(range(2, t.rank(x)), 1.0) | {axis.dim: _factor(t, x, axis) for axis in changed}
    whole = all(factor.is_integer() for factor in factors.values())
    by_factor: dict[str, Syntax] = {"scale_factor": short(list(factors.values()))}
    if mode == "nearest":
        return F.interpolate(t(x), **by_factor) if whole and _repeats(coordinates, rounding, factors) else None
    by_size = changed[0].scale is None
    if mode != "linear" or coordinates not in ("half_pixel", "align_corners") or not (by_size or whole):
        return None
    sizes = {dim: t.size(x, dim) for dim in factors} | {axis.dim: axis.size for axis in changed}
    target = {"size": tuple(sizes.values())} if by_size else by_factor
    return F.interpolate(t(x), **target, mode=_LINEAR[t.rank(x)], align_corners=coordinates == "align_corners")


def _factor(t: Translator, x: Value, axis: _Axis) -> float:
    """NaN if it is not known."""
    factor = axis.size / t.size(x, axis.dim) if axis.scale is None else axis.scale
    return np.nan if isinstance(factor, Expr) else float(factor)


def _repeats(coordinates: str, rounding: str, factors: dict[int, float]) -> bool:
    """Whether each pixel is just repeated. Rounding an exact quotient down is at the mercy of float32."""
    if (coordinates, rounding) == ("asymmetric", "floor"):
        return all(np.log2(factor).is_integer() for factor in factors.values())
    return coordinates == "half_pixel" and rounding.startswith("round")


@translates("GridSample")
def grid_sample(
    t: Translator, x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Expr:
    mode = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    if t.rank(x) not in ((4,) if mode == "bicubic" else (4, 5)) or "float" not in holds(x):
        raise Unsupported("PyTorch samples floats in two dimensions, or in three if it is not cubic")
    places = t(grid) if grid.dtype == x.dtype else converted(t, t(grid), x)
    return F.grid_sample(t(x), places, mode=mode, padding_mode=padding_mode, align_corners=bool(align_corners))


@translates("AffineGrid")
def affine_grid(t: Translator, theta: Value, size: Value, *, align_corners: int = 0) -> Expr:
    return F.affine_grid(t(theta), t.sizes(size), align_corners=bool(align_corners))
