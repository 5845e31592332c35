"""Agreement counts only where disagreement was possible."""

import numpy as np

from regraft.core.dtypes import is_float
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.trace import Trace

_SQUASHING = frozenset(["Clip", "HardSigmoid", "Sigmoid", "Softmax", "Softsign", "Tanh"])
LEAST_LABELS = 16  # fewer class numbers could agree by chance


def telling(trace: Trace, name: str, tolerance: float, output: bool = False) -> bool:
    """Whether a tensor's values say anything about how it was computed. A lone number does only as an output."""
    array = trace.values[name]
    if array.size <= 1:
        return output and array.size == 1 and is_float(array.dtype) and not _saturated(trace, name, tolerance)
    if not is_float(array.dtype) and array.size < LEAST_LABELS:
        return False
    return trace.sketch(name).spread > 2 * tolerance and not _saturated(trace, name, tolerance)


def blinded(trace: Trace, tolerance: float) -> set[str]:
    """Saturated tensors, and all that is computed from those alone. They agree whatever came before."""
    found: set[str] = set()
    for name in trace.floats:
        parents = trace.graph.parents(name)
        if (parents and found.issuperset(parents)) or _saturated(trace, name, tolerance):
            found.add(name)
    return found


def _saturated(trace: Trace, name: str, tolerance: float) -> bool:
    return at_limits(trace.graph.op(trace.graph.root(name)), trace.sketch(name), tolerance)


def at_limits(op: str, sketch: measures.Sketch, tolerance: float) -> bool:
    """Whether `op` has squashed every one of these values to one of its limits."""
    if op not in _SQUASHING:
        return False
    limits = sketch.summary[:2] if op == "Clip" else (-1, 0, 1)
    at_limit = np.any([np.abs(sketch.clean - limit) <= min(tolerance, 1e-4) * sketch.scale for limit in limits], axis=0)
    return bool(at_limit.all())
