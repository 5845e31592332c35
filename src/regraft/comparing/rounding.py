"""How far rounding alone can move a tensor: run its steps again, with every value a little off."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from regraft.comparing.measures import Sketch
from regraft.comparing.precision import SINGLE, Precision
from regraft.comparing.traces import Trace
from regraft.core.dtypes import Array, is_float

_RUNS = 2
_COMPLEMENTED = frozenset(["Erf", "Sigmoid", "Tanh"])  # their small results are often differences of numbers near 1


def deviation(
    trace: Trace, name: str, calm: Array, stretch: Iterable[str], start: Callable[[str], Any], precision: Precision
) -> Array:
    """For each of the `calm` values of `name`, its largest move. `start` gives what the `stretch` is computed from."""
    random, steps = np.random.default_rng(0), trace.wiring.in_order(stretch)
    values: dict[str, Any] = {}

    def shaken(each: str) -> Any:
        array = values[each] if each in values else start(each)
        if each not in trace.wiring.varying or not isinstance(array, np.ndarray) or not is_float(array.dtype):
            return array
        floor = SINGLE.jitter / 16 if trace.wiring.op(each) in _COMPLEMENTED else 0
        step = np.where(np.isfinite(array), np.maximum(precision.jitter * np.abs(array.astype(np.float32)), floor), 0)
        moved = np.asarray(array + step * random.standard_normal(array.shape, np.float32), array.dtype)
        return np.where(np.isfinite(moved), moved, array)

    want = Sketch(calm)
    moves = np.zeros(calm.shape)
    for _ in range(_RUNS):
        for step in steps:
            values.update(trace.run(step, map(shaken, step.inputs)))
        got = Sketch(shaken(name)).clean
        moves = np.maximum(moves, np.abs(got - want.clean) if got.shape == calm.shape else want.scale)
    return moves
