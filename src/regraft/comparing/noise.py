"""Inputs for when the user gives none."""

import numpy as np

from regraft.comparing.wiring import MOVING, Wiring
from regraft.core.dtypes import STRING, Array, is_float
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
    if not is_float(array.dtype):
        return array if array.size > 1 else np.full_like(array, array.dtype != bool)
    if whole:
        return np.asarray(random.integers(0, 2 if array.ndim < 3 else 128, array.shape), array.dtype)
    if kind == UNIT:
        return np.asarray(random.random(array.shape), array.dtype)
    return np.asarray(array * _LOUDNESS if kind == LOUD else array, array.dtype)


def varied(array: Array) -> Array:
    """Other values that are as valid: in reverse order and, if they are real numbers, smaller."""
    other = np.asarray(np.flip(array), order="C")
    real = array.dtype != STRING and is_float(array.dtype) and bool(np.any(array % 1))
    return np.asarray(other / 2, array.dtype) if real else other


def _table_rows(wiring: Wiring, name: str) -> int | None:
    """The size of the embedding that an input indexes."""
    sizes = []
    for step in wiring.readers(name):
        if step.op == "Gather" and step.inputs[1] == name and step.inputs[0] in wiring.stored:
            sizes.append(wiring.stored[step.inputs[0]].shape[step.attrs.get("axis", 0)])
        elif step.op in MOVING and (rows := _table_rows(wiring, step.output)):
            sizes.append(rows)
    return min(sizes, default=None)
