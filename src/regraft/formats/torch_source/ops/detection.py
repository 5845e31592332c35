"""The ops of detectors."""

from collections.abc import Sequence

from regraft.formats.torch_source.syntax import Expr, Syntax, name
from regraft.formats.torch_source.translator import Translator, translates
from regraft.graph.common import Value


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
    most, iou = 0 if limit is None else t.number(limit), 0.0 if overlap is None else t.number(overlap)
    options = {"min_score": None if least is None else t.number(least), "centred": bool(center_point_box) or None}
    return name("non_max_suppression")(t(boxes), t(scores), most, iou, **options)


@translates("MaxRoiPool")
def roi_pool(t: Translator, x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Expr:
    return name("roi_max_pool")(t(x), t(rois), tuple(pooled_shape), spatial_scale)


@translates("RoiAlign")
def roi_align(
    t: Translator,
    x: Value,
    rois: Value,
    examples: Value,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Expr:
    options: dict[str, Syntax] = {
        "samples": sampling_ratio if sampling_ratio > 0 else None,
        "aligned": None if coordinate_transformation_mode == "half_pixel" else False,
        "largest": mode == "max" or None,
    }
    return name("roi_align")(t(x), t(rois), t(examples), (output_height, output_width), spatial_scale, **options)
