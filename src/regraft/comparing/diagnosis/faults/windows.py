"""Padding, strides, pooling and resizing: the same words mean slightly different windows in each framework."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from regraft.comparing.diagnosis.experiments import Lab, Make, Trial, computed, redo
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.window import Pads, Window
from regraft.graph.common import Attributes
from regraft.runtime.tracing.step_graph import Step

_POOLS = {"MaxPool": "the maximum", "AveragePool": "the average"}
_WINDOWED = ("Conv", "ConvTranspose", *_POOLS)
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
_LOPSIDED = (  # how to pad unequally in an ordinary layer, and in a transposed convolution
    "pad in a step of its own, and give the layer no padding",
    "give the layer no padding and no output padding, and crop its result by that much",
)
_GRIDS = {
    "half_pixel": "half-pixel centres (align_corners=False)",
    "align_corners": "aligned corners (align_corners=True)",
    "asymmetric": "unshifted (TensorFlow 1's default)",
}


def padding(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op not in _WINDOWED:
        return
    window, pads = _window(lab, step), _pads(lab, step)
    halves = [tuple(((span - lean) // 2,) * 2 for span in window.spans) for lean in (0, 1)]
    usual = [*_shifted(pads), *halves, _same(window, lab.value(step.inputs[0]).shape[2:])]
    for other in dict.fromkeys([*usual, *(each.pads for each in _their_windows(lab, step))]):
        if other == pads:
            continue
        make = redo(step, **_explicit(other))
        same_start = [before for before, _ in other] == [before for before, _ in pads]
        if step.op in _POOLS and same_start and (rounding := _rounding(lab, step, make)):
            yield rounding
            continue
        yield _amount(lab, step, make, pads, other)
        if step.op == "AveragePool":
            counted = 1 - step.attrs.get("count_include_pad", 0)
            trial = _amount(lab, step, redo(step, count_include_pad=counted, **_explicit(other)), pads, other)
            also = f"and set count_include_pad to {bool(lab.source_first(1 - counted, counted)[0])}"
            yield replace(trial, fix=f"{trial.fix}, {also}")
    if step.op in ("Conv", "MaxPool") and any(map(any, pads)):
        own = "-inf" if step.op == "MaxPool" else "zeros"
        for fill in (fill for fill in _FILLS if fill not in (own, "-inf")):
            make = redo(step, {0: _padder(((0, 0), (0, 0), *pads), fill)}, **_explicit(((0, 0),) * len(pads)))
            yield lab.setting("padding", make, "the padding's content", own, fill)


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
        make = computed(step.output, _padder(tuple(whole), own), step.inputs[0])
        yield _amount(lab, step, make, tuple(pads[axis] for axis in axes), other)
    for fill in (fill for fill in _FILLS if fill != own and x.dtype.kind == "f"):
        make = computed(step.output, _padder(pads, fill), step.inputs[0])
        yield lab.setting("padding", make, "the padding's content", own, fill)


def pooling(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op not in _POOLS:
        return
    explicit, counted = _explicit(_pads(lab, step)), step.attrs.get("count_include_pad", 0)
    if rounding := _rounding(lab, step, redo(step, ceil_mode=1 - step.attrs.get("ceil_mode", 0), **explicit)):
        yield rounding
    if step.op == "AveragePool":
        make = redo(step, count_include_pad=1 - counted, **explicit)
        how = "whether the padding counts in the divisor"
        yield lab.setting("pooling", make, "count_include_pad", bool(counted), not counted, how)
    (other,) = _POOLS.keys() - {step.op}
    for pads in dict.fromkeys([_pads(lab, step), *_shifted(_pads(lab, step))[:1]]):
        for counting in (0, 1) if other == "AveragePool" else (None,):
            unset = dict.fromkeys(["dilations", "storage_order"])
            make = redo(step, op=other, count_include_pad=counting, **unset, **_explicit(pads))
            yield lab.setting("pooling", make, "the pooling", _POOLS[step.op], _POOLS[other])
    size = tuple(step.attrs["kernel_shape"])
    for wrong in (tuple(n + change for n in size) for change in (1, -1) if min(size) + change):
        for pads in dict.fromkeys([_pads(lab, step), *(tuple(((n - 1) // 2, end) for n in wrong) for end in (0, 1))]):
            make = redo(step, kernel_shape=wrong, **_explicit(pads))
            yield lab.setting("pooling", make, "the window", size, wrong)


def global_pooling(lab: Lab, step: Step) -> Iterator[Trial]:
    for family in (_GLOBAL, _REDUCTIONS):
        for other in (other for other in family if step.op in family and other != step.op):
            yield lab.setting("pooling", redo(step, op=other), "the pooling", family[step.op], family[other])


def stride(lab: Lab, step: Step) -> Iterator[Trial]:
    """With the padding as it is, as SAME would make it, and as the other side's layer has it."""
    if step.op not in _WINDOWED:
        return
    window, theirs = _window(lab, step), _their_windows(lab, step)
    own, sizes = window.strides, lab.value(step.inputs[0]).shape[2:]
    usual = [(n,) * len(own) for n in (1, 2)] + [window.spans] * (step.op in _POOLS)
    for other in dict.fromkeys([each.strides for each in theirs] or [*usual, own[::-1]]):
        if other != own:
            paddings = [_pads(lab, step), _same(replace(window, strides=other), sizes), *(x.pads for x in theirs)]
            for pads in dict.fromkeys(paddings):
                trial = lab.setting("stride", redo(step, strides=other, **_explicit(pads)), "the stride", own, other)
                yield _with_padding(lab, step, trial, _pads(lab, step), pads)


def dilation(lab: Lab, step: Step) -> Iterator[Trial]:
    """With the padding as it is, and in proportion."""
    if step.op != "Conv" or max(lab.value(step.inputs[1]).shape[2:]) == 1:
        return
    pads, own = _pads(lab, step), _window(lab, step).dilations
    stated = [each.dilations for each in _their_windows(lab, step)]
    for other in dict.fromkeys([(1,) * len(own), *(stated or [(2,) * len(own)])]):
        scaled = tuple((a * new // old, b * new // old) for (a, b), new, old in zip(pads, other, own, strict=True))
        for amounts in dict.fromkeys([scaled, pads] if other != own else []):
            make = redo(step, dilations=other, **_explicit(amounts))
            yield _with_padding(lab, step, lab.setting("dilation", make, "the dilation", own, other), pads, amounts)


def resizing(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op != "Resize":
        return
    mode, grid = step.attrs.get("mode", "nearest"), step.attrs.get("coordinate_transformation_mode", "half_pixel")
    for other_mode, other_grid in itertools.product(dict.fromkeys([mode, "nearest", "linear", "cubic"]), _GRIDS):
        make = redo(step, mode=other_mode, coordinate_transformation_mode=other_grid, nearest_mode="floor")
        if other_mode == mode:
            yield lab.setting("resize", make, "the sampling grid", _GRIDS.get(grid, grid), _GRIDS[other_grid])
        else:
            yield lab.setting("resize", make, "the interpolation", mode, other_mode)


def _amount(lab: Lab, step: Step, make: Make, ours: Pads, theirs: Pads) -> Trial:
    lopsided = any(before != after for before, after in lab.source_first(ours, theirs)[0])
    how = _LOPSIDED[step.op == "ConvTranspose"] if lopsided else ""
    padded = [(one, other) for one, other in zip(ours, theirs, strict=True) if any(one + other)]
    told = [_told(pads) for pads in zip(*padded, strict=True)]  # TensorFlow's 1D layers have an idle second axis
    return lab.setting("padding", make, "the padding", told[0], told[1], how)


def _with_padding(lab: Lab, step: Step, trial: Trial, ours: Pads, theirs: Pads) -> Trial:
    if ours == theirs:
        return trial
    return replace(trial, fix=f"{trial.fix}, and {_amount(lab, step, trial.make, ours, theirs).fix}")


def _their_windows(lab: Lab, step: Step) -> list[Window]:
    """Of the first unexplained layers of the other side that are of this kind."""
    rank = lab.ours.values[step.output].ndim
    alike = [x for x in lab.their_steps if x.op == step.op and lab.theirs.values[x.output].ndim == rank]
    return [Window.from_onnx(each.attrs, _window(lab, step).kernel) for each in alike[:3]]


def _padder(pads: Pads, fill: str) -> Callable[[Array], Array]:
    return partial(np.pad, pad_width=pads, **_FILLS[fill])


def _rounding(lab: Lab, step: Step, make: Make) -> Trial | None:
    """None if the pooled size stays the same."""
    try:
        source, port = lab.source_first(lab.value(step.output).shape[2:], make(lab)[step.output].shape[2:])
    except RegraftError:
        return None
    if source == port:
        return None
    sizes = ("x".join(map(str, shape)) for shape in (port, source))
    finding = f"the port rounds the pooled size {'down' if port < source else 'up'}: {', not '.join(sizes)}"
    return Trial("pooling", make, finding, f"set ceil_mode to {port < source}")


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


def _explicit(pads: Pads) -> Attributes:
    return {"auto_pad": None, "pads": tuple(pair[end] for end in (0, 1) for pair in pads)}


def _window(lab: Lab, step: Step) -> Window:
    return Window.from_onnx(step.attrs, step.attrs.get("kernel_shape") or lab.value(step.inputs[1]).shape[2:])


def _pads(lab: Lab, step: Step) -> Pads:
    sizes = lab.value(step.output if step.op == "ConvTranspose" else step.inputs[0]).shape[2:]
    return _window(lab, step).pads_for(sizes)


def _same(window: Window, sizes: Sequence[int]) -> Pads:
    return replace(window, same="SAME_UPPER").pads_for(sizes)
