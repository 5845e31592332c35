"""Residual blocks: what the shortcut carries, and on which side of the sum the norm stands."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from regraft.comparing.diagnosis.experiments import Lab, Trial, redo
from regraft.comparing.diagnosis.faults import norms
from regraft.comparing.diagnosis.faults.norms import Norm
from regraft.runtime.tracing.step_graph import MOVING, Step, StepGraph
from regraft.runtime.tracing.trace import Values

_MOST_TERMS = 12  # the nearest earlier tensors of the same shape
_MOST_EARLIER = 300  # steps that are searched for them
_PRE, _POST = "before the branch (pre-norm)", "after the sum (post-norm)"


def wrong_term(lab: Lab, step: Step) -> Iterator[Trial]:
    """The sum takes another tensor as its shortcut, such as the norm's result in place of its input."""
    graph = lab.graph
    if (shortcut := _shortcut(graph, step)) is None:
        return
    for other in _earlier(lab, step):
        if other not in step.inputs:
            changed = replace(step, inputs=tuple(other if name == shortcut else name for name in step.inputs))
            ours, theirs = (_told(lab, name) for name in (shortcut, other))
            yield lab.setting("residual", redo(changed), "what the shortcut carries", ours, theirs)


def norm_places(lab: Lab, steps: Sequence[Step]) -> Iterator[Trial]:
    """Either way, the difference starts at the block's input."""
    graph = lab.graph
    for start in dict.fromkeys(parent for step in steps for parent in graph.parents(step.output)):
        for total in (step for step in graph.readers(start) if _shortcut(graph, step) == start):
            before, after = norms.reading(graph, start), norms.reading(graph, total.output)
            if total.output not in lab.scope:
                continue
            if before and before.end in graph.ancestors([total.output], start.__eq__):
                trial = lab.setting("residual", partial(_norm_last, before, total), "the norm", _PRE, _POST)
                yield replace(trial, until=total.output)
            elif after:
                trial = lab.setting("residual", partial(_norm_first, after, total, start), "the norm", _POST, _PRE)
                yield replace(trial, until=after.end)


def _norm_last(norm: Norm, total: Step, lab: Lab) -> Values:
    values = lab.through({norm.end: lab.value(norm.start)}, total.output)
    return values | {total.output: norm.of(lab, values[total.output])}


def _norm_first(norm: Norm, total: Step, start: str, lab: Lab) -> Values:
    (branch,) = set(total.inputs) - {start}
    values = lab.through({start: norm.of(lab, lab.value(start))}, branch)
    del values[start]
    return values | {norm.end: values[branch] + lab.value(start)}


def _shortcut(graph: StepGraph, step: Step) -> str | None:
    """Of the two terms of a sum, the one that is there first."""
    if step.op != "Add" or len(parents := set(graph.parents(step.output))) != 2:
        return None
    return min(parents, key=graph.position)


def _earlier(lab: Lab, step: Step) -> list[str]:
    graph, recorded = lab.graph, lab.ours.values
    place, before = graph.place[step], graph.ancestors([step.output]) - {step.output}
    names = [*graph.inputs, *(each.output for each in graph.steps[max(0, place - _MOST_EARLIER) : place])]
    names = [name for name in names if name in before and np.shape(recorded[name]) == recorded[step.output].shape]
    names = [name for name in names if graph.op(name) not in MOVING and not graph.next_affine(name)]
    return names[::-1][:_MOST_TERMS]


def _told(lab: Lab, name: str) -> str:
    return f"the result of {lab.layer(name)}" if name in lab.graph.maker else f"the input {lab.layer(name)}"
