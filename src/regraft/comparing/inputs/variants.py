"""Inputs that are like those of a run, and played no part in it. A cause found on the run is proved on these."""

from collections.abc import Mapping

import numpy as np

from regraft.core.dtypes import STRING, Array, is_float


def resembling(arrays: Mapping[str, Array], random: np.random.Generator) -> dict[str, Array]:
    """Other values of the same shapes, within the same ranges and with the same padding.

    Masks, lengths and single numbers stay as they are, unless the inputs hold nothing else.
    """
    data = {name: _mixed(array, random) for name, array in arrays.items() if _is_data(array)}
    return {**arrays, **(data or {name: random.permuted(x) for name, x in arrays.items() if x.size > 1})}


def is_whole(array: Array) -> bool:
    return not is_float(array.dtype) or not np.any(array % 1)


def _is_data(array: Array) -> bool:
    if array.dtype == STRING or array.size < 2:
        return False
    return not is_whole(array) or (array.ndim > 1 and bool(np.any((array != 0) & (array != 1))))


def _mixed(array: Array, random: np.random.Generator) -> Array:
    """Each value moves a random part of the way to another. A token of 0, and a vector of zeros, are padding."""
    whole = is_whole(array)
    tokens = whole and array.ndim < 3
    real = np.broadcast_to(array != 0 if tokens else np.any(array != 0, axis=-1, keepdims=True), array.shape)
    values = array[real].astype(np.float64)
    values += random.random(values.size) * (random.permutation(values) - values)
    other = np.array(array, order="C")
    other[real] = values.round() if whole else values
    return other
