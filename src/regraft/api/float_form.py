"""Measure how far a quantised model's float form is from the model itself.

`port` and `convert --dtype float32 --verify` prove agreement with the float form, which alone can be exact. This is the
other link, from that form to the file that the user gave.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from regraft.api.opened_model import Opened
from regraft.api.sides import graph_side
from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError
from regraft.core.grid import Grid
from regraft.core.request import TensorSpec, specs_of

# Rounding usually costs a few per cent. One output may be further, as a detector's boxes are if their order changes.
_UNLIKE = 0.5


def distance_note(
    opened: Opened, specs: Mapping[str, TensorSpec], fetches: Sequence[str], given: Mapping[str, Array]
) -> str:
    """`opened` is the float form. An input that is not `given` is noise over its whole range.

    It refuses if no output of the two is alike.
    """
    grids, random = opened.source.grids, np.random.default_rng(0)
    stored = {}
    for name, spec in specs.items():
        if name not in given:
            stored[name] = _noise(spec, grids.get(name), random)
        else:
            stored[name] = _levels(given[name], grids[name]) if name in grids else given[name]
    real = {name: grids[name].real(x) if name in grids else x for name, x in stored.items()}
    original, floats = _run(replace(opened, dequantised=False), stored, fetches), _run(opened, real, fetches)
    errors = {
        name: _relative_error(grids[name].real(y) if name in grids else y, floats[name]) for name, y in original.items()
    }
    worst = max(errors, key=errors.__getitem__)
    source = "the proof's input" if given else "noise"
    if min(errors.values()) > _UNLIKE:
        raise RegraftError(
            f"the quantised model is {errors[worst]:.0%} away from its float form at {worst}, on {source}",
            "so agreement with that form proves nothing; if a softmax magnifies the rounding, --fetch what it reads",
        )
    return (
        f"the proof is against the float form; the quantised model itself is {errors[worst]:.1%} away from that form "
        f"at {worst} (root mean square, on {source})"
    )


def _run(opened: Opened, arrays: Mapping[str, Array], fetches: Sequence[str]) -> dict[str, Array]:
    return graph_side(opened, specs_of(arrays), fetches).run(arrays)


def _noise(spec: TensorSpec, grid: Grid | None, random: np.random.Generator) -> Array:
    shape, dtype = [size or 1 for size in spec.shape or ()], spec.dtype or np.dtype(np.float32)
    if grid is not None:
        limits = np.iinfo(grid.dtype)
        return np.asarray(random.integers(limits.min, limits.max, shape, endpoint=True)).astype(grid.dtype)
    return np.asarray(random.standard_normal(shape)).astype(dtype) if is_float(dtype) else np.zeros(shape, dtype)


def _levels(x: Array, grid: Grid) -> Array:
    limits = np.iinfo(grid.dtype)
    scales, zero_points = grid.parameters(x.ndim)
    return np.asarray(np.clip(np.rint(x / scales) + zero_points, limits.min, limits.max)).astype(grid.dtype)


def _relative_error(want: Array, got: Array) -> float:
    if want.shape != got.shape or want.dtype.kind not in "biuf":
        return float(not np.array_equal(want, got))
    if not np.array_equal(finite := np.isfinite(want), np.isfinite(got)):
        return 1.0
    want, got = want[finite].astype(np.float64), got[finite].astype(np.float64)
    size = max(float(np.linalg.norm(want)), float(np.linalg.norm(got)))
    return float(np.linalg.norm(want - got)) / size if size else 0.0
