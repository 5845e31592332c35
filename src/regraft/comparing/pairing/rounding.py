"""How far rounding alone can move a tensor: run its steps again, with every value a little off."""

from collections.abc import Callable, Iterable

import numpy as np

from regraft.comparing.pairing.precision import SINGLE, Precision
from regraft.core.dtypes import Array, is_float
from regraft.runtime.tracing.measures import Sketch
from regraft.runtime.tracing.trace import Trace

_RUNS = 2
_COMPLEMENTED = frozenset(["Erf", "Sigmoid", "Tanh"])  # their small results are often differences of numbers near 1


def deviation(
    trace: Trace, name: str, calm: Array, stretch: Iterable[str], start: Callable[[str], Array], precision: Precision
) -> Array:
    """For each of the `calm` values of `name`, its largest move. `start` gives what the `stretch` is computed from."""
    random, steps = np.random.default_rng(0), trace.graph.in_order(stretch)
    values: dict[str, Array] = {}

    def shaken(each: str) -> Array:
        array = values[each] if each in values else start(each)
        if each not in trace.graph.varying or not is_float(array.dtype):
            return array
        floor = SINGLE.jitter / 16 if trace.graph.op(each) in _COMPLEMENTED else 0
        step = np.where(np.isfinite(array), np.maximum(precision.jitter * np.abs(array.astype(np.float32)), floor), 0)
        moved = np.asarray(array + step * random.standard_normal(array.shape, np.float32), array.dtype)
        return np.where(np.isfinite(moved), moved, array)

    want = Sketch(calm)
    moves = np.zeros(calm.shape)
    for _ in range(_RUNS):
        for step in steps:
            values.update(trace.run(step, step.operands(shaken)))
        got = Sketch(shaken(name)).clean
        moves = np.maximum(moves, np.abs(got - want.clean) if got.shape == calm.shape else want.scale)
    return moves
