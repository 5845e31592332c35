"""Padding, pooling and resizing: the same words mean slightly different windows in each framework."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from regraft.comparing.experiments import Lab, Trial
from regraft.comparing.wiring import Step
from regraft.core.padding import same_pads

Pads = tuple[tuple[int, int], ...]  # before and after, for each axis

_POOLS = {"MaxPool": "the maximum", "AveragePool": "the average"}
_GLOBAL = {"GlobalAveragePool": "the average", "GlobalMaxPool": "the maximum"}
_REDUCTIONS = {"ReduceMean": "the average", "ReduceMax": "the maximum", "ReduceSum": "the sum"}
_FILLS: dict[str, dict[str, Any]] = {
    "zeros": {},
    "a reflection": {"mode": "reflect"},
    "a reflection with the edge repeated": {"mode": "symmetric"},
    "copies of the edge": {"mode": "edge"},
    "the opposite edge": {"mode": "wrap"},
    "-inf": {"constant_values": -np.inf},
}
_MODES = {"reflect": "a reflection", "edge": "copies of the edge", "wrap": "the opposite edge"}
_GRIDS = {
    "half_pixel": "half-pixel centres (align_corners=False)",
    "align_corners": "aligned corners (align_corners=True)",
    "asymmetric": "unshifted (TensorFlow 1's default)",
}


def padding(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op not in ("Conv", "ConvTranspose", *_POOLS):
        return
    x, pads, spans = lab.value(step.inputs[0]), _pads(lab, step), _spans(lab, step)
    halves = [tuple(((span - lean) // 2,) * 2 for span in spans) for lean in (0, 1)]
    for other in dict.fromkeys([*_shifted(pads), *halves, _same(x.shape[2:], spans, _strides(step, spans))]):
        if other == pads:
            continue
        values = lab.redo(step, **_explicit(other))
        resized = values and values[step.output].shape != lab.value(step.output).shape
        if step.op in _POOLS and resized and [before for before, _ in other] == [before for before, _ in pads]:
            yield _rounding(lab, step, values)
            continue
        yield _amount(lab, values, pads, other)
        if step.op == "AveragePool":
            counted = 1 - step.attrs.get("count_include_pad", 0)
            trial = _amount(lab, lab.redo(step, count_include_pad=counted, **_explicit(other)), pads, other)
            also = f"and set count_include_pad to {bool(lab.source_first(1 - counted, counted)[0])}"
            yield replace(trial, fix=f"{trial.fix}, {also}")
    if step.op != "ConvTranspose" and any(map(any, pads)):
        own = "-inf" if step.op == "MaxPool" else "zeros"
        for fill in (fill for fill in _FILLS if fill not in (own, "-inf") and step.op != "AveragePool"):
            padded = np.pad(x, ((0, 0), (0, 0), *pads), **_FILLS[fill])
            values = lab.redo(step, {0: padded}, **_explicit(((0, 0),) * len(pads)))
            yield lab.setting("padding", values, "the padding's content", own, fill)


def padding_layer(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op != "Pad":
        return
    x = lab.value(step.inputs[0])
    amounts = np.array(step.attrs["pads"] if "pads" in step.attrs else lab.value(step.inputs[1]))
    if amounts.size != 2 * x.ndim or amounts.min() < 0 or not x.size:
        return
    pads = tuple((before, after) for before, after in amounts.reshape(2, -1).T.tolist())
    own = _MODES.get(step.attrs.get("mode", ""), "zeros")
    axes = [axis for axis, pair in enumerate(pads) if any(pair)]
    for other in _shifted(tuple(pads[axis] for axis in axes)):
        whole = [dict(zip(axes, other, strict=True)).get(axis, (0, 0)) for axis in range(x.ndim)]
        yield _amount(lab, {step.output: np.pad(x, whole, **_FILLS[own])}, tuple(pads[axis] for axis in axes), other)
    for fill in (fill for fill in _FILLS if fill != own and x.dtype.kind == "f"):
        yield lab.setting("padding", {step.output: np.pad(x, pads, **_FILLS[fill])}, "the padding's content", own, fill)


def pooling(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op not in _POOLS:
        return
    explicit, counted = _explicit(_pads(lab, step)), step.attrs.get("count_include_pad", 0)
    values = lab.redo(step, ceil_mode=1 - step.attrs.get("ceil_mode", 0), **explicit)
    if values and values[step.output].shape != lab.value(step.output).shape:
        yield _rounding(lab, step, values)
    if step.op == "AveragePool":
        values = lab.redo(step, count_include_pad=1 - counted, **explicit)
        how = "whether the padding counts in the divisor"
        yield lab.setting("pooling", values, "count_include_pad", bool(counted), not counted, how)
    (other,) = _POOLS.keys() - {step.op}
    for pads in dict.fromkeys([_pads(lab, step), *_shifted(_pads(lab, step))[:1]]):
        for counting in (0, 1) if other == "AveragePool" else (None,):
            unset = dict.fromkeys(["dilations", "storage_order"])
            values = lab.redo(step, op=other, count_include_pad=counting, **unset, **_explicit(pads))
            yield lab.setting("pooling", values, "the pooling", _POOLS[step.op], _POOLS[other])
    size = tuple(step.attrs["kernel_shape"])
    for wrong in (tuple(n + change for n in size) for change in (1, -1) if min(size) + change):
        for pads in dict.fromkeys([_pads(lab, step), *(tuple(((n - 1) // 2, end) for n in wrong) for end in (0, 1))]):
            values = lab.redo(step, kernel_shape=wrong, **_explicit(pads))
            yield lab.setting("pooling", values, "the window", size, wrong)


def global_pooling(lab: Lab, step: Step) -> Iterator[Trial]:
    for family in (_GLOBAL, _REDUCTIONS):
        for other in (other for other in family if step.op in family and other != step.op):
            yield lab.setting("pooling", lab.redo(step, op=other), "the pooling", family[step.op], family[other])


def dilation(lab: Lab, step: Step) -> Iterator[Trial]:
    rates = tuple(step.attrs.get("dilations", ()))
    if step.op == "Conv" and max(rates, default=1) > 1:
        pads = tuple((a // rate, b // rate) for (a, b), rate in zip(_pads(lab, step), rates, strict=True))
        values = lab.redo(step, dilations=None, **_explicit(pads))
        yield lab.setting("dilation", values, "the dilation", rates, (1,) * len(rates))


def resizing(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op != "Resize":
        return
    mode, grid = step.attrs.get("mode", "nearest"), step.attrs.get("coordinate_transformation_mode", "half_pixel")
    for other_mode, other_grid in itertools.product(dict.fromkeys([mode, "nearest", "linear", "cubic"]), _GRIDS):
        values = lab.redo(step, mode=other_mode, coordinate_transformation_mode=other_grid, nearest_mode="floor")
        if other_mode == mode:
            yield lab.setting("resize", values, "the sampling grid", _GRIDS.get(grid, grid), _GRIDS[other_grid])
        else:
            yield lab.setting("resize", values, "the interpolation", mode, other_mode)


def _amount(lab: Lab, values: dict[str, Any], ours: Pads, theirs: Pads) -> Trial:
    lopsided = any(before != after for before, after in lab.source_first(ours, theirs)[0])
    how = "pad in a step of its own, and give the layer no padding" if lopsided else ""
    padded = [(one, other) for one, other in zip(ours, theirs, strict=True) if any(one + other)]
    told = [_told(pads) for pads in zip(*padded, strict=True)]  # TensorFlow's 1D layers have an idle second axis
    return lab.setting("padding", values, "the padding", told[0], told[1], how)


def _rounding(lab: Lab, step: Step, values: dict[str, Any]) -> Trial:
    source, port = lab.source_first(lab.value(step.output).shape[2:], values[step.output].shape[2:])
    sizes = ("x".join(map(str, shape)) for shape in (port, source))
    finding = f"the port rounds the pooled size {'down' if port < source else 'up'}: {', not '.join(sizes)}"
    return Trial("pooling", values, finding, f"set ceil_mode to {port < source}")


def _told(pads: Pads) -> str:
    told = [
        f"{before} on each side" if before == after else f"{before} before and {after} after" for before, after in pads
    ]
    return told[0] if len(set(told)) == 1 else ", then ".join(told)


def _shifted(pads: Pads) -> list[Pads]:
    """Symmetric, the other way round, moved by one, and none."""
    options = [
        [(max(p),) * 2, (min(p),) * 2, p[::-1], (p[0] - 1, p[1] + 1), (p[0] + 1, p[1] - 1), (0, 0)] for p in pads
    ]
    return [other for other in dict.fromkeys(zip(*options, strict=True)) if other != pads and np.min(other) >= 0]


def _explicit(pads: Pads) -> dict[str, Any]:
    return {"auto_pad": None, "pads": tuple(pair[end] for end in (0, 1) for pair in pads)}


def _spans(lab: Lab, step: Step) -> list[int]:
    sizes = step.attrs.get("kernel_shape") or lab.value(step.inputs[1]).shape[2:]
    return [(size - 1) * rate + 1 for size, rate in zip(sizes, step.attrs.get("dilations") or [1] * 8, strict=False)]


def _strides(step: Step, spans: Sequence[int]) -> Sequence[int]:
    return step.attrs.get("strides") or [1] * len(spans)


def _pads(lab: Lab, step: Step) -> Pads:
    spans, automatic = _spans(lab, step), step.attrs.get("auto_pad", "")
    if automatic.startswith("SAME"):
        shape = lab.value(step.output if step.op == "ConvTranspose" else step.inputs[0]).shape
        pads = _same(shape[2:], spans, _strides(step, spans))
        return pads if automatic == "SAME_UPPER" else tuple((after, before) for before, after in pads)
    amounts = step.attrs.get("pads") or [0] * 2 * len(spans)
    return tuple(zip(amounts[: len(spans)], amounts[len(spans) :], strict=True))


def _same(sizes: Sequence[int], spans: Sequence[int], strides: Sequence[int]) -> Pads:
    return tuple(same_pads(*axis) for axis in zip(sizes, spans, strides, strict=True))
