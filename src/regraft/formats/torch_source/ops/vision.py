"""Resizing, sampling, and the ops of detectors."""

from collections.abc import Sequence

import numpy as np

from regraft.formats.torch_source.ops.arithmetic import converted
from regraft.formats.torch_source.ops.windows import short
from regraft.formats.torch_source.syntax import Expr, F, Syntax, name
from regraft.formats.torch_source.translator import Number, Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported, holds
from regraft.graph.common import Value, static_shape

_LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}
_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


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
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Expr:
    coordinates, rank = coordinate_transformation_mode, t.rank(x)
    if coordinates not in _COORDINATES or keep_aspect_ratio_policy != "stretch" or (antialias and mode != "nearest"):
        raise Unsupported("it crops, keeps the aspect ratio or filters against aliasing")
    by_size = sizes is not None and static_shape(sizes) != (0,)
    if not (changed := _changed_axes(t, x, sizes if by_size else None, scales, axes)):
        return t(x)
    if 3 <= rank <= 5 and min(changed) >= 2 and "float" in holds(x):
        space = [changed.get(dim, t.size(x, dim) if by_size else 1) for dim in range(2, rank)]
        if found := _interpolate(t, x, space, by_size, mode, coordinates, nearest_mode):
            return found
    options: dict[str, Syntax] = {"coordinates": coordinates, "rounding": nearest_mode if mode == "nearest" else None}
    if mode == "cubic":
        options |= {"a": cubic_coeff_a, "exclude_outside": bool(exclude_outside)}
    return _axis_by_axis(t, x, mode, changed, by_size, options)


def _changed_axes(
    t: Translator, x: Value, sizes: Value | None, scales: Value | None, axes: Sequence[int]
) -> dict[int, Number]:
    """The new size of each, or failing `sizes` its scale."""
    dims = [axis % t.rank(x) for axis in axes] or range(t.rank(x))
    wanted = dict(zip(dims, t.ints(sizes) if sizes else t.require(scales, "scales"), strict=True))
    return {dim: new for dim, new in sorted(wanted.items()) if not (t.is_size(new, x, dim) if sizes else new == 1)}


def _axis_by_axis(
    t: Translator, x: Value, mode: str, changed: dict[int, Number], by_size: bool, options: dict[str, Syntax]
) -> Expr:
    exact = mode == "nearest" or "float" in holds(x)
    y = t(x) if exact else t(x).float()
    for dim, new in changed.items():
        target = {"size": new} if by_size else {"scale": new}
        y = t.let(name(f"resize_{mode}")(y, dim, **target, **options), "resized", x if exact else "float32")
    return y if exact else converted(t, y, x)


def _interpolate(
    t: Translator, x: Value, space: list[Number], by_size: bool, mode: str, coordinates: str, rounding: str
) -> Expr | None:
    """PyTorch's own, where it is sure to pick the same pixels."""
    factors = space
    if by_size:
        pairs = zip(space, t.shape(x)[2:], strict=True)
        factors = [new / old if isinstance(new, int) and old else 0.5 for new, old in pairs]
    whole = all(float(factor).is_integer() for factor in factors)
    if mode == "nearest":
        # Rounding an exact quotient down is at the mercy of float32, unless the factor is a power of two.
        floors = (coordinates, rounding) == ("asymmetric", "floor") and all(np.log2(f).is_integer() for f in factors)
        rounds = coordinates == "half_pixel" and rounding.startswith("round")
        return F.interpolate(t(x), scale_factor=short(factors)) if whole and (floors or rounds) else None
    if mode != "linear" or coordinates not in ("half_pixel", "align_corners") or not (by_size or whole):
        return None
    target = {"size": tuple(space)} if by_size else {"scale_factor": short(factors)}
    return F.interpolate(t(x), **target, mode=_LINEAR[t.rank(x)], align_corners=coordinates == "align_corners")


@translates("GridSample")
def grid_sample(
    t: Translator, x: Value, grid: Value, *, align_corners: int = 0, mode: str = "bilinear", padding_mode: str = "zeros"
) -> Expr:
    return F.grid_sample(t(x), t(grid), mode=mode, padding_mode=padding_mode, align_corners=bool(align_corners))


@translates("NonMaxSuppression")
def suppress(
    t: Translator,
    boxes: Value,
    scores: Value,
    limit: Value | None = None,
    overlap: Value | None = None,
    least: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Expr:
    most, iou = (0 if value is None else t.number(value) for value in (limit, overlap))
    options = {"min_score": None if least is None else t.number(least), "centred": bool(center_point_box) or None}
    return name("non_max_suppression")(t(boxes), t(scores), most, iou, **options)


@translates("MaxRoiPool")
def roi_pool(t: Translator, x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Expr:
    return name("roi_max_pool")(t(x), t(rois), tuple(pooled_shape), spatial_scale)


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
