"""A port that wants its input prepared in another way."""

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np

from regraft.comparing.axis_orders import probes
from regraft.comparing.diagnosis.experiments import Lab, Trial, computed
from regraft.core.dtypes import Array
from regraft.runtime.tracing.step_graph import AFFINE, MOVING, WEIGHTY

_LINEAR = AFFINE | MOVING | {"AveragePool", "Conv", "Gather", "Gemm", "MatMul", "Pad", "Slice"}
_MOST_CHANNELS = 4
_IMAGENET_MEAN, _IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_USUAL = [  # factor, then offset
    (1 / 255, 0),
    (1 / 127.5, -1),
    (2, -1),
    (1 / _IMAGENET_STD, -_IMAGENET_MEAN / _IMAGENET_STD),
    (1 / 255 / _IMAGENET_STD, -_IMAGENET_MEAN / _IMAGENET_STD),
    (1, -np.array([123.68, 116.779, 103.939])),
    (1, -np.array([103.939, 116.779, 123.68])),
]


def channel_order(lab: Lab, name: str) -> Iterator[Trial]:
    x = lab.value(name)
    for axis in _channel_axes(x):
        count = x.shape[axis]
        for order in list(itertools.permutations(range(count)))[:0:-1]:
            reorder = partial(np.take, indices=order, axis=axis)
            told = "in reverse (BGR for RGB)" if order == (2, 1, 0) else f"in the order {order}"
            if lab.index.find(lab.ours.sketch_as(name, reorder(x)), lab.pairing.tolerance):
                finding, fix = f"the port puts the input's channels {told}", "remove the reordering before it"
            else:
                finding = f"the port expects the input's channels {told}"
                fix = "reorder the first weight's input axis (axis 1) in the same way, or the input"
            yield Trial("channel-order", computed(name, reorder), finding, fix)


def scaling(lab: Lab, name: str) -> Iterator[Trial]:
    """The port acts as the source does on `factor * x + offset`: as is usual, or as least squares find."""
    x = lab.value(name)
    axis = next(iter(_channel_axes(x)), None)
    count = 1 if axis is None else x.shape[axis]
    sizes = [count if each == axis else 1 for each in range(x.ndim)]
    usual = [(np.asarray(a, float), np.asarray(b, float)) for a, b in _USUAL if np.size(b) in (1, count)]
    masks = [np.broadcast_to(row.reshape(sizes), x.shape).astype(x.dtype) for row in np.eye(count)]
    for factor, offset in itertools.chain(usual, ((1 / a, -b / a) for a, b in usual), _fitted(lab, name, masks)):
        a, b = (np.broadcast_to(each, count).reshape(sizes) for each in (factor, offset))
        finding = f"the port acts as the source would on {_told(factor, offset)}"
        fix = f"scale the input as the source does, or feed the port {_told(1 / factor, -offset / factor)}"
        yield Trial("input-scaling", computed(name, partial(_affine, a, b)), finding, fix, omits=True)


def _affine(factor: Array, offset: Array, x: Array) -> Array:
    return np.asarray(x * factor + offset)


def _fitted(lab: Lab, name: str, masks: list[Array]) -> Iterator[tuple[Array, Array]]:
    """Up to the first activation, a tensor is linear in each channel's factor and offset."""
    x, graph = lab.value(name), lab.graph
    runs = [{name: each} for each in (x * 0, *(x * mask for mask in masks), *masks)]
    for step in graph.in_order(lab.scope):
        reached = runs[0].keys() >= set(graph.parents(step.output))
        if not reached or step.op not in _LINEAR or lab.depths[step.output] > 1:
            continue
        for run in runs:
            run.update(lab.rerun(step, run))
        if step.op not in WEIGHTY | AFFINE:
            continue
        zero, *others = (run[step.output] for run in runs)
        for target in lab.index.of_size(zero.size)[:4]:
            theirs = lab.theirs.sketch(target)
            _, places, origins = probes((zero.shape,), theirs.shapes)
            base = zero.ravel()[places].astype(np.float64)
            basis = np.stack([other.ravel()[places] - base for other in others], axis=1)
            wanted = (theirs.clean.ravel()[origins] - base).T
            if len(places) <= 2 * len(others) or not np.isfinite(basis).all():
                continue
            solutions = np.linalg.lstsq(basis, wanted)[0]
            misses = np.abs(basis @ solutions - wanted).max(axis=0)
            factor, offset = solutions[:, misses.argmin()].reshape(2, -1)
            if misses.min() < 10 * lab.pairing.tolerance * theirs.scale and np.abs(factor).min() > 1e-6:
                yield factor, np.where(np.abs(offset) < 1e-4 * np.abs(factor), 0, offset)


def _channel_axes(x: Array) -> list[int]:
    ends = dict.fromkeys([x.ndim - 1, 1, 0] if x.ndim > 2 else [])
    return [axis for axis in ends if 1 < x.shape[axis] <= _MOST_CHANNELS and (axis or x.ndim == 3)]


def _told(factor: Array, offset: Array) -> str:
    def numbers(values: Array) -> str:
        texts = [f"{value:.4g}" for value in np.ravel(values)]
        return texts[0] if len(set(texts)) == 1 else f"({', '.join(texts)})"

    dividing = np.abs(factor).max() < 0.5
    product = "x" if numbers(factor) == "1" else f"x / {numbers(1 / factor)}" if dividing else f"x * {numbers(factor)}"
    if not np.any(offset):
        return product
    return f"{product} - {numbers(-offset)}" if np.max(offset) < 0 else f"{product} + {numbers(offset)}"
