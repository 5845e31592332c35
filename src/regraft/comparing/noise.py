"""Inputs for when the user gives none."""

import re

import numpy as np

from regraft.comparing.wiring import AFFINE, MOVING, Wiring
from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError
from regraft.core.request import Port, Shape
from regraft.runtime import feeds

NORMAL, UNIT, LOUD = "normal noise", "noise from 0 to 1", "loud noise"
_LOUDNESS = 30
_OPEN_SIZE = 64  # even, so that lopsided padding shows, and large enough for five halvings


def settled(name: str, shape: Shape | None) -> tuple[int, ...]:
    """A size for each that is open."""
    if shape is None:
        raise RegraftError(f"the shape of {name} is unknown", f"give it: --shape {name}=1,224,224,3")
    return tuple((_OPEN_SIZE if axis else 1) if size is None else size for axis, size in enumerate(shape))


def draw(name: str, port: Port, kind: str, wiring: Wiring, whole: bool, random: np.random.Generator) -> Array:
    """Indices cover their table, and other `whole` numbers are pixels or flags. A lone flag is off."""
    array = feeds.fill(name, port, "random", random)
    if rows := _table_rows(wiring, name):
        return np.asarray(random.integers(0, rows, array.shape), array.dtype)
    if whole or not is_float(array.dtype) or ("mask" in name.lower() and array.ndim == 2):
        pixels = array.ndim > 3 and array.dtype != bool
        array = np.asarray(random.integers(0, 128 if pixels else 2, array.shape), array.dtype)
        array.flat[:1] = array.size > 1 or array.dtype != bool  # attention must have something to attend to
        return array
    if not array.ndim and (off := _dropout_off(wiring, name)) is not None:
        return np.full_like(array, off)
    if not array.ndim and re.search("keep|drop|prob", name, re.I):  # dropout is off
        return np.full_like(array, "keep" in name.lower() or "drop" not in name.lower())
    if kind == UNIT:
        return np.asarray(random.random(array.shape), array.dtype)
    return np.asarray(array * _LOUDNESS if kind == LOUD else array, array.dtype)


def varied(array: Array) -> Array:
    """Other values that are as valid: in reverse order, and real numbers smaller or whole ones partly repeated."""
    other = np.array(np.flip(array), order="C")
    if is_float(array.dtype) and np.any(array % 1):
        return np.asarray(other / 2, array.dtype)
    other.flat[::2] = array.flat[:1]
    return other


def _dropout_off(wiring: Wiring, name: str) -> int | None:
    """TensorFlow's mask is `floor(keep + noise)` or `noise >= rate`, whatever the input is called."""
    for step in wiring.readers(name):
        if step.op == "Add" and [later.op for later in wiring.readers(step.output)] == ["Floor"]:
            return 1
        if step.op == "GreaterOrEqual" and _is_random(wiring, step.inputs[0]):
            return 0
        if step.op == "Sub" and step.inputs[1] == name and (off := _dropout_off(wiring, step.output)) is not None:
            return 1 - off
    return None


def _is_random(wiring: Wiring, name: str) -> bool:
    return wiring.op(list(wiring.earlier(name, AFFINE | MOVING))[-1]).startswith("RandomUniform")


def _table_rows(wiring: Wiring, name: str) -> int | None:
    """The size of the embedding that an input indexes."""
    sizes = []
    for step in wiring.readers(name):
        if step.op == "Gather" and step.inputs[1] == name and step.inputs[0] in wiring.stored:
            sizes.append(wiring.stored[step.inputs[0]].shape[step.attrs.get("axis", 0)])
        elif step.op in MOVING and (rows := _table_rows(wiring, step.output)):
            sizes.append(rows)
    return min(sizes, default=None)
