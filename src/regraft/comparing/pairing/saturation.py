"""Agreement counts only where disagreement was possible."""

from collections.abc import Mapping

import numpy as np

from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.trace import Trace

_SQUASHING = frozenset(["Clip", "HardSigmoid", "Sigmoid", "Softmax", "Softsign", "Tanh"])
LEAST_LABELS = 16  # fewer class numbers could agree by chance
_STILL = 1e-6


class Undecided(RegraftError):
    """No difference was found, and yet there is no evidence that the two sides agree."""


class Drift(Undecided):
    """Each layer agrees, but rounding takes the outputs far apart."""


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


def shortcoming(trace: Trace, name: str, other: Mapping[str, Array], tolerance: float) -> str | None:
    """Why an output is no evidence. `other` has the outputs for other inputs, if there can be any."""
    array = trace.values[name]
    if not array.size:
        return "is empty"
    if _saturated(trace, name, tolerance):
        return "is saturated: each value sits at a limit, where a fault would not show"
    if not is_float(array.dtype):
        return None if telling(trace, name, tolerance) else "holds too few distinct whole numbers to tell ports apart"
    if not telling(trace, name, tolerance, output=True):
        return f"is constant: every value is {float(array.flat[0]):.6g}"
    if name in other and other[name].shape == array.shape and measures.error(array, other[name]) <= _STILL:
        return "is constant: it stays the same when the input changes"
    return None


def _saturated(trace: Trace, name: str, tolerance: float) -> bool:
    op = trace.graph.op(trace.graph.root(name))
    return op in _SQUASHING and at_limits(op, trace.sketch(name), tolerance)


def at_limits(op: str, sketch: measures.Sketch, tolerance: float) -> bool:
    """Whether `op` has squashed every one of these values to one of its limits."""
    if op not in _SQUASHING:
        return False
    limits = sketch.summary[:2] if op == "Clip" else (-1, 0, 1)
    at_limit = np.any([np.abs(sketch.clean - limit) <= min(tolerance, 1e-4) * sketch.scale for limit in limits], axis=0)
    return bool(at_limit.all())
