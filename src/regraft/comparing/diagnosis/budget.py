"""Bound the work, the time and the memory of experiments, before each step runs.

A mistake can make a detector keep every box, and each box then gets its own crop and its own network. So a step is
compared with its recorded run: its results can grow no faster than its inputs' sizes and the sizes that they state.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.step_graph import SELECTING, WEIGHTY, Step
from regraft.runtime.tracing.trace import Trace

_GROWTH = 16  # a step's results may be this many times as large as they were, as with a stride of 1 for 4
_LEAST_ROOM = 2**24  # elements that any step may make
_LEAST_WORK = 1.5e8  # about a second
_MOST_RUNS = 20_000
_MOST_TIMEOUTS = 3  # loops that had to be stopped
_PRODUCTS_PER_ELEMENT = 100  # multiply-adds that take as long as making and comparing one element
_SIZING = {  # the inputs whose values state sizes
    "AffineGrid": (1,),
    "CenterCropPad": (1,),
    "Col2Im": (1,),
    "ConstantOfShape": (0,),
    "DFT": (1,),
    "Expand": (1,),
    "Loop": (0,),
    "MaxUnpool": (2,),
    "OneHot": (1,),
    "Pad": (1,),
    "Range": (0, 1),
    "Resize": (2, 3),
    "Tile": (1,),
    "Upsample": (1,),
}


class Budget:
    """The work that one search may do: so many `runs` of the whole network, and for a small network more."""

    def __init__(self, trace: Trace, runs: float) -> None:
        graph = trace.graph
        whole = sum(_work(trace, step) for step in graph.steps if step.output in graph.varying)
        self._work, self._runs = max(_LEAST_WORK, whole) * runs, _MOST_RUNS * runs
        self.timeouts = 0
        traced = sum(map(np.size, trace.values.values()))
        self._room = max(4 * _LEAST_ROOM, traced)  # elements that a trial may hold at once

    @property
    def spent(self) -> bool:
        return self._work < 0 or self._runs < 0 or self.timeouts >= _MOST_TIMEOUTS

    def spend(self, elements: int) -> None:
        self._work -= elements
        self._runs -= 1

    def admit(self, trace: Trace, step: Step, inputs: Sequence[Array | None]) -> None:
        """Pay for a step, or refuse it if its results might be too large."""
        growth = 1.0
        for at, (now, then) in enumerate(zip(inputs, step.operands(trace.value), strict=True)):
            if now is not None:
                growth *= _growth(now.shape, () if then is None else then.shape)
                growth *= _stated_growth(now, then) if at in _SIZING.get(step.op, ()) else 1
        before = sum(math.prod(max(1, n) for n in np.shape(trace.value(name))) for name in step.outputs if name)
        if not self.allows(before * growth, before) or _selects_inside(step):
            raise RegraftError("the experiment might not fit in memory")
        self.spend(_work(trace, step))

    def allows(self, elements: float, before: int) -> bool:
        return elements <= max(_LEAST_ROOM, min(_GROWTH * before, self._room), before)

    def holds(self, arrays: Iterable[Array]) -> bool:
        return sum(map(np.size, arrays)) <= self._room


def _growth(now: Sequence[int], then: Sequence[int]) -> float:
    """Axis by axis, since one that shrinks may be broadcast again."""
    if len(now) != len(then):
        return max(1, math.prod(now))
    return math.prod(max(1, new / max(1, old)) for new, old in zip(now, then, strict=True))


def _stated_growth(now: Array, then: Array | None) -> float:
    if then is None or np.shape(now) != np.shape(then):
        return math.inf
    sizes = np.abs(np.asarray([now, then], np.float64))
    return float(np.prod(np.maximum(1, sizes[0] / np.where(sizes[1] > 0, sizes[1], 1))))


def _selects_inside(step: Step) -> bool:
    """Within a loop or a branch, a size that depends on the data cannot be checked before it is used."""
    bodies = (value for value in step.attrs.values() if isinstance(value, ir.Graph))
    return any(node.op_type in SELECTING for body in bodies for node in body.all_nodes())


def _work(trace: Trace, step: Step) -> int:
    size = sum(trace.values[name].size for name in step.outputs if name in trace.values)
    if step.op not in WEIGHTY or not size:
        return size
    weights = sum(trace.graph.stored[name].size for name in trace.graph.weights(step))
    shape = list(trace.value(step.output).shape or [1])
    channels = shape[1] if step.op.startswith("Conv") else shape[-1]
    return size + weights + size * weights // max(1, channels) // _PRODUCTS_PER_ELEMENT
