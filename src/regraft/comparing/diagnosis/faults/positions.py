"""Positions that count from another number, as RoBERTa's and OPT's do from 2."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from regraft.comparing.diagnosis.experiments import Lab, Make, Trial, computed, redo
from regraft.core.dtypes import Array
from regraft.runtime.tracing.step_graph import Step

_OFFSETS = (1, -1, 2, -2)


def offset(lab: Lab, step: Step) -> Iterator[Trial]:
    """The rows of a table are looked up or sliced, or a range goes into sines."""
    for each in (step, *lab.graph.fixed_steps(step)):
        for shift in _OFFSETS:
            if found := _shifted(lab, each, shift):
                first, make = found
                yield lab.setting("attention", make, "the number of the first position", first, first + shift)


def _shifted(lab: Lab, step: Step, shift: int) -> tuple[int, Make] | None:
    add = partial(np.add, shift)
    if step.op == "Range" and _counts(positions := lab.value(step.output)):
        return int(positions[0]), computed(step.output, add)
    if step.op not in ("Gather", "Slice") or len(step.inputs) < 2 or not _is_table(lab, step.inputs[0]):
        return None
    if step.op == "Gather":
        positions = lab.value(step.inputs[1])
        return (int(positions.flat[0]), redo(step, {1: add})) if _counts(positions) else None
    starts = lab.value(step.inputs[1])
    return (int(starts[0]), redo(step, {1: add, 2: add})) if starts.size == 1 and starts[0] + shift >= 0 else None


def _is_table(lab: Lab, name: str) -> bool:
    return name not in lab.graph.varying and np.ndim(lab.value(name)) > 1


def _counts(positions: Array) -> bool:
    """Padding may break the count, but not at its start."""
    return positions.size > 2 and positions.ndim > 0 and bool(np.all(np.diff(positions.flat[:3]) == 1))
