"""How exact a tensor can be, by the coarsest numbers on the way to it."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from regraft.core.dtypes import dtype_name
from regraft.runtime.tracing.step_graph import BLIND, Step
from regraft.runtime.tracing.trace import Trace

TOLERANCE = 1e-4

_QUANTISED = ("DequantizeLinear", "DynamicQuantize", "MatMulBnb4", "MatMulNBits", "QAttention", "QGemm", "QLinear")
_INTEGER_PRODUCTS = ("ConvInteger", "MatMulInteger")


@dataclass(frozen=True, order=True)
class Precision:
    """`tolerance` is the error that needs no explanation. `jitter` is a generous relative error for one value."""

    tolerance: float
    jitter: float

    def narrowed(self, tolerance: float) -> "Precision":
        """That of a part which is held to `tolerance`."""
        return max([SINGLE, *(each for each in _COARSE.values() if each <= self and each.tolerance <= tolerance)])


SINGLE = Precision(TOLERANCE, 6e-6)
_COARSE = {"float16": Precision(1e-2, 1.5e-3), "bfloat16": Precision(5e-2, 1e-2)}


class Precisions:
    """Of each tensor of a trace. A trace without steps hides the way to a tensor, so all its inner tensors count."""

    def __init__(self, trace: Trace) -> None:
        self._trace, graph = trace, trace.graph
        self._found: dict[str, Precision] = {}
        inner = (name for name in trace.floats if trace.partial or name not in graph.outputs)
        self._floor = SINGLE if graph.steps else self._coarsest([*inner, *graph.stored])
        self.quantised: set[str] = set()
        for step in graph.steps:
            if step.op not in BLIND:
                self._found.update(dict.fromkeys(step.outputs, self._coarsest([*step.inputs, *step.outputs])))
                if quantises(step) or self._widens_levels(step) or not self.quantised.isdisjoint(step.inputs):
                    self.quantised.update(filter(None, step.outputs))

    def __getitem__(self, name: str) -> Precision:
        return self._found.get(name) or max(self._floor, self._own(name))

    def _widens_levels(self, step: Step) -> bool:
        """Weights that are stored as small integers, and scaled by plain arithmetic."""
        weight = self._trace.graph.stored.get(step.inputs[0]) if step.op == "Cast" else None
        return weight is not None and weight.dtype == np.int8 and len(weight.shape) > 1

    def _coarsest(self, names: Iterable[str]) -> Precision:
        return max([SINGLE, *(self._found.get(name) or self._own(name) for name in names if name)])

    def _own(self, name: str) -> Precision:
        held = self._trace.graph.stored.get(name) or self._trace.values.get(name)
        dtype = getattr(held, "dtype", None)
        if not isinstance(dtype, np.dtype) or (name in self._trace.graph.stored and getattr(held, "size", 0) <= 1):
            return SINGLE
        return _COARSE.get(dtype_name(dtype), SINGLE)


def quantises(step: Step) -> bool:
    return step.op.startswith((*_QUANTISED, *_INTEGER_PRODUCTS, "QuantizeLinear"))
