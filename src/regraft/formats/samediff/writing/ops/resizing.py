"""Resize, an axis at a time, as weighted sums of gathered rows. That gives all of ONNX's modes; ND4J's ops have few."""

import functools

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.formats.samediff.writing.program import Program, Var
from regraft.formats.samediff.writing.registry import OnnxNode, writes


@writes("Resize")
def resize(
    sd: Program, node: OnnxNode, x: Var, roi: Var | None = None, scales: Var | None = None, sizes: Var | None = None
) -> Var:
    if node.attr("antialias") or node.attr("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise RegraftError("antialiasing and keeping the aspect ratio cannot be written")
    if node.attr("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise RegraftError("tf_crop_and_resize cannot be written")
    axes = [axis % x.rank for axis in node.attr("axes", range(x.rank))]
    factors = {} if sizes or scales is None else dict(zip(axes, scales.known("the scales").tolist(), strict=True))
    for axis in axes:
        if factors.get(axis) == 1 or (not factors and axis in node.kept):
            continue
        if sizes is not None and axis == 0 and x.sizes[0] is None and node.shape[0] is None:
            # The batch size was read from a tensor that inference could not tie to this one.
            wanted = sd.slice(sizes, {0: (axes.index(0), 1)})
            x = sd.checked(x, sd.binary("equals", wanted, sd.size(x, 0)), f"{sd.scope} keeps the batch size")
            continue
        old, new = x.size(axis), node.shape[axis]
        if new is None:
            raise RegraftError("its sizes must be known before the run")
        x = _resample(sd, node, x, axis, _positions(node, old, new, np.float32(factors.get(axis, new / old))))
    return x


def _positions(node: OnnxNode, old: int, new: int, scale: np.float32) -> Array:
    """Where each new cell lies among the old. In float32, as runtimes have it, since rounding ties depend on that."""
    at, mode = np.arange(new, dtype=np.float32), node.attr("coordinate_transformation_mode", "half_pixel")
    if mode == "asymmetric":
        return at / scale
    if mode == "align_corners":
        return at * (old - 1) / max(new - 1, 1)
    if mode not in ("half_pixel", "pytorch_half_pixel"):
        raise RegraftError(f"the mode {mode} cannot be written")
    return at if new == 1 and mode == "pytorch_half_pixel" else (at + 0.5) / scale - 0.5


def _resample(sd: Program, node: OnnxNode, x: Var, axis: int, at: Array) -> Var:
    last, mode = x.size(axis) - 1, node.attr("mode", "nearest")
    if mode == "nearest":
        rounded = {"floor": np.floor(at), "ceil": np.ceil(at), "round_prefer_ceil": np.floor(at + 0.5)}
        nearest = rounded.get(node.attr("nearest_mode"), np.ceil(at - 0.5))
        return sd.take(x, nearest.clip(0, last).astype(int).tolist(), axis)
    if x.dtype.kind != "f":
        raise RegraftError(f"{x.dtype} cannot be interpolated")
    taps = np.floor(at).astype(int) + np.array([0, 1] if mode == "linear" else [-1, 0, 1, 2])[:, None]
    distance = np.abs(taps - at.astype(np.float64))
    weights = 1 - distance if mode == "linear" else _cubic(distance, node.attr("cubic_coeff_a", -0.75))
    if node.attr("exclude_outside"):
        weights = weights * ((taps >= 0) & (taps <= last))
        weights /= weights.sum(axis=0)
    column = [-1] + [1] * (x.rank - 1 - axis)
    terms = (
        sd.binary("multiply", sd.take(x, tap.clip(0, last).tolist(), axis), sd.like(x, weight.reshape(column)))
        for tap, weight in zip(taps, weights, strict=True)
    )
    return functools.reduce(functools.partial(sd.binary, "add"), terms)


def _cubic(d: Array, a: float) -> Array:
    return np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
