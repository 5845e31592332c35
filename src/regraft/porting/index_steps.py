"""From the places that the values of one tensor come from, to the few steps of a recipe that fetch them.

Along an axis of the result, the places mostly count like the digits of a number, each with its own stride. Those are
transposes, reshapes, slices and flips. Any other axis is first put in order by itself, in blocks.
"""

import itertools
import math
from collections.abc import Sequence
from string import ascii_lowercase
from typing import NamedTuple

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.transforms import Flip, Rearrange, Reorder, Reshape, Shape, Slice, Transform, Transpose
from regraft.core.views import c_strides

_FEW_BLOCKS = 6
_MANY_BLOCKS = 16
_SAMPLES = 512


class _Digit(NamedTuple):
    size: int
    stride: int


class _Factor(NamedTuple):
    """Of an axis of this `size`, the result has `kept` places from `start` on."""

    size: int
    start: int
    kept: int
    flipped: bool


def steps_for(places: Array, shape: Shape, start: int = 0) -> list[Transform] | None:
    """The steps that make `x.flat[places - start]` of an `x` of this shape. None if there are none."""
    if not places.size:
        return None
    lines = [_line(places, axis) - start for axis in range(places.ndim)] or [places.reshape(1) - start]
    sample = tuple(np.random.default_rng(0).integers(size, size=_SAMPLES) for size in places.shape)
    predicted = lines[0][0] + sum(line[at] - line[0] for line, at in zip(lines, sample, strict=False))
    if np.all(places[sample] - start == predicted) and (steps := _from_lines(lines, shape, places.shape)) is not None:
        return steps
    steps = steps_for(places.reshape(-1), shape, start) if places.ndim > 1 else None
    return None if steps is None else [*steps, Reshape(places.shape)]


def _line(places: Array, axis: int) -> Array:
    return places[tuple(slice(None) if at == axis else 0 for at in range(places.ndim))].astype(np.int64)


def _from_lines(lines: list[Array], shape: Shape, wanted: Shape) -> list[Transform] | None:
    """Each line has the places along one axis of the result, from its first value on."""
    for axis, line in enumerate(lines):
        digits = _digits(line)
        if digits is None:
            steps = _in_order(lines, axis, shape, wanted)
            return _in_order_within_groups(lines, axis, shape, wanted) if steps is None else steps
        if len(digits) > 1 and _is_few_blocks(line, shape) and (found := _in_order(lines, axis, shape, wanted)):
            return found
    groups = [_digits(line) or [] for line in lines]
    if (steps := _strided(groups, int(lines[0][0]), shape, wanted)) is not None:
        return steps
    flat = (math.prod(shape),)
    if shape != flat and (steps := _strided(groups, int(lines[0][0]), flat, wanted)) is not None:
        return [Reshape(flat), *steps]
    uneven = (axis for axis, digits in enumerate(groups) if len(digits) > 1)
    return next((found for axis in uneven if (found := _in_order(lines, axis, shape, wanted)) is not None), None)


def _digits(line: Array) -> list[_Digit] | None:
    """The outermost first."""
    digits: list[_Digit] = []
    while len(line) > 1:
        gaps = np.diff(line)
        size = len(line) if (gaps == gaps[0]).all() else int((gaps != gaps[0]).argmax()) + 1
        if not gaps[0] or len(line) % size or (np.diff(line.reshape(-1, size)) != gaps[0]).any():
            return None
        digits.insert(0, _Digit(size, int(gaps[0])))
        line = line[::size]
    return digits


def _is_few_blocks(line: Array, shape: Shape) -> bool:
    """Gates and halves read better as blocks than as digits."""
    moving = [index for index in np.unravel_index(line, shape) if np.ptp(index)]
    if len(moving) != 1 or np.ptp(moving[0]) + 1 != len(line):
        return False
    return 1 < len(line) // _block(moving[0] - moving[0].min()) <= min(_FEW_BLOCKS, len(line) // 2)


def _block(order: Array) -> int:
    return math.gcd(len(order), *(np.flatnonzero(np.diff(order) != 1) + 1).tolist())


def _in_order(lines: list[Array], axis: int, shape: Shape, wanted: Shape) -> list[Transform] | None:
    """Merge the tensor's axes that one line runs through, pick its values from them, and go on with the rest."""
    moving = [at for at, index in enumerate(np.unravel_index(lines[axis], shape)) if np.ptp(index)]
    if not moving:
        return None
    at, stop = moving[0], moving[-1] + 1
    merged = (*shape[:at], math.prod(shape[at:stop]), *shape[stop:])
    indices = [list(np.unravel_index(line, merged)) for line in lines]
    picked = indices[axis][at]
    if any(np.ptp(index[at]) for other, index in enumerate(indices) if other != axis):
        return None
    if len(np.unique(picked)) < len(picked):
        return None
    after = (*merged[:at], len(picked), *merged[at + 1 :])
    for other, index in enumerate(indices):
        index[at] = np.arange(len(picked)) if other == axis else np.zeros_like(index[at])
    rest = _from_lines([np.asarray(np.ravel_multi_index(index, after)) for index in indices], after, wanted)
    if rest is None:
        return None
    return [*([] if merged == shape else [Reshape(merged)]), *_picking(picked, at, merged), *rest]


def _in_order_within_groups(lines: list[Array], axis: int, shape: Shape, wanted: Shape) -> list[Transform] | None:
    """For a line that shares an axis of the tensor with another, as a head's channels do with the heads."""
    strides = {abs(digit.stride) for line in lines for digit in _digits(line) or ()}
    strides.add(int(np.gcd.reduce(lines[axis] - lines[axis][0])) or 1)
    edges = sorted({*strides, *c_strides(shape), math.prod(shape)}, reverse=True)
    if any(outer % inner for outer, inner in itertools.pairwise(edges)):
        return None
    finer = tuple(outer // inner for outer, inner in itertools.pairwise(edges))
    steps = _in_order(lines, axis, finer, wanted)
    return None if steps is None else [Reshape(finer), *steps]


def _picking(picked: Array, axis: int, shape: Shape) -> list[Transform]:
    """The steps that take these indices, all different, along one axis."""
    size, low = shape[axis], int(picked.min())
    if np.ptp(picked) + 1 == len(picked) < size:
        part = (*shape[:axis], len(picked), *shape[axis + 1 :])
        return [Slice(axis, low, low + len(picked)), *_picking(picked - low, axis, part)]
    order = np.concatenate([picked, np.setdiff1d(np.arange(size), picked)])
    block = _block(order)
    if size // block > _MANY_BLOCKS and (groups := _period(picked, size)) > 1:
        split = (*shape[:axis], groups, size // groups, *shape[axis + 1 :])
        inner = _picking(picked[: len(picked) // groups], axis + 1, split)
        return [Reshape(split), *inner, Reshape((*shape[:axis], len(picked), *shape[axis + 1 :]))]
    steps: list[Transform] = [] if block == size else [Reorder(tuple((order[::block] // block).tolist()), axis)]
    return steps if len(picked) == size else [*steps, Slice(axis, 0, len(picked))]


def _period(picked: Array, size: int) -> int:
    """The most equal groups, such as heads, from each of which the same indices are taken."""
    common = math.gcd(len(picked), size)
    for groups in (count for count in range(common, 1, -1) if common % count == 0):
        rows = picked.reshape(groups, -1) - np.arange(groups)[:, None] * (size // groups)
        if (rows == rows[0]).all() and rows[0].max() < size // groups:
            return groups
    return 1


def _strided(groups: Sequence[Sequence[_Digit]], first: int, shape: Shape, wanted: Shape) -> list[Transform] | None:
    """`groups` are the digits of each axis of the result, and `first` is the place of its first value."""
    edges = {*c_strides(shape), 1, math.prod(shape)}
    split = [[part for digit in group for part in _split(digit, edges)] for group in groups]
    if (factors := _factors([digit for group in split for digit in group], edges, first)) is None:
        return None
    spans = zip(shape, c_strides(shape), strict=True)
    steps, axes = _cutting([[x for x in factors if step <= x < step * size] for size, step in spans], factors)
    left = [[stride for stride in axis if factors[stride].kept > 1] for axis in axes]
    right = [[abs(digit.stride) for digit in group] for group in split][: len(wanted)]
    return [*steps, *_rearranging(left, right, {stride: factor.kept for stride, factor in factors.items()})]


def _factors(digits: list[_Digit], edges: set[int], first: int) -> dict[int, _Factor] | None:
    """The tensor as axes with one stride each, by those strides, the largest first. None if they do not nest."""
    by_stride = {abs(digit.stride): digit for digit in digits}
    strides = sorted(edges | by_stride.keys(), reverse=True)
    least = first + sum((digit.size - 1) * digit.stride for digit in digits if digit.stride < 0)
    factors = {}
    for outer, inner in itertools.pairwise(strides):
        digit, size = by_stride.get(inner, _Digit(1, inner)), outer // inner
        factors[inner] = _Factor(size, least // inner % size, digit.size, digit.stride < 0)
        if outer % inner or factors[inner].start + digit.size > size:
            return None
    return factors if len(by_stride) == len(digits) else None


def _cutting(axes: list[list[int]], factors: dict[int, _Factor]) -> tuple[list[Transform], list[list[int]]]:
    """The slices and the flips, and the factors of each axis after them. Inner factors first get axes of their own."""
    steps: list[Transform] = []
    inner_cuts = any(factors[stride].kept < factors[stride].size for axis in axes for stride in axis[1:])
    if inner_cuts or any(factors[stride].flipped for axis in axes if len(axis) > 1 for stride in axis):
        apart = [[stride] for stride in factors]
        steps, axes = _rearranging(axes, apart, {stride: factor.size for stride, factor in factors.items()}), apart
    flipped = []
    for at, axis in enumerate(axes):
        if not axis:
            continue
        outer, inner = factors[axis[0]], axis[0] // axis[-1]
        if outer.kept < outer.size:
            steps.append(Slice(at, outer.start * inner, (outer.start + outer.kept) * inner))
        flipped += [at] * outer.flipped
    return [*steps, Flip(tuple(flipped))] if flipped else steps, axes


def _split(digit: _Digit, edges: set[int]) -> list[_Digit]:
    """A digit that runs through several axes of the tensor is one for each."""
    stride = abs(digit.stride)
    for edge in sorted(edges):
        if stride < edge < stride * digit.size and edge % stride == 0 and digit.size % (inner := edge // stride) == 0:
            return [*_split(_Digit(digit.size // inner, digit.stride * inner), edges), _Digit(inner, digit.stride)]
    return [digit]


def _rearranging(left: list[list[int]], right: list[list[int]], sizes: dict[int, int]) -> list[Transform]:
    """Each side lists the factors of each of its axes."""
    if left == right:
        return []
    if sorted(left) == sorted(right):
        unused = list(range(len(left)))
        return [Transpose(tuple(unused.pop([left[at] for at in unused].index(axis)) for axis in right))]
    factors = [factor for axis in left for factor in axis]
    if not factors or len(factors) > len(ascii_lowercase):
        return [Reshape(tuple(math.prod(sizes[factor] for factor in axis) for axis in right))]
    names = dict(zip(factors, ascii_lowercase, strict=False))

    def text(side: list[list[int]]) -> str:
        words = [" ".join(names[factor] for factor in axis) or "1" for axis in side]
        return " ".join(f"({word})" if " " in word else word for word in words)

    given = {names[factor]: sizes[factor] for axis in left for factor in axis[1:]}
    return [Rearrange(f"{text(left)} -> {text(right)}", **given)]
