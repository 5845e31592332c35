"""Layer norm and RMS norm over the last axis, as one step or spelt out.

The scale and the shift are measured, so it does not matter where the steps keep them: zeros give the shift, and large
values of both signs the scale.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regraft.comparing.diagnosis.experiments import Lab, Trial, moved
from regraft.core.dtypes import Array
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.step_graph import AFFINE, MOVING, Step, StepGraph
from regraft.runtime.tracing.trace import Values

_WHOLE = frozenset(["LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"])
_MEANS = frozenset(["ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare"])
_PARTS = _MEANS | AFFINE | MOVING | {"Expand", "InstanceNormalization", "Neg", "Pow", "Reciprocal", "Sqrt"}
_LONGEST = 30  # steps in one norm
_LARGE = 100  # beside which epsilon is nothing, and whose square float16 holds
_KINDS = {True: "layer norm (it subtracts the mean)", False: "RMS norm (it does not subtract the mean)"}


@dataclass(frozen=True, eq=False)
class NormFormula:
    """`correction` is taken from the count in the variance. Epsilon is added `inside` the root, or after it."""

    scale: Array
    shift: Array
    epsilon: float
    centred: bool = True
    correction: int = 0
    inside: bool = True

    def __call__(self, x: Array) -> Array:
        y = x.astype(np.float64)
        y -= y.mean(-1, keepdims=True) if self.centred else 0
        variance = (y * y).sum(-1, keepdims=True) / (y.shape[-1] - self.correction)
        spread = np.sqrt(variance + self.epsilon) if self.inside else np.sqrt(variance) + self.epsilon
        return np.asarray(y / spread * self.scale + self.shift, x.dtype)


@dataclass(frozen=True)
class Norm:
    """The `steps` that take the tensor `start` to `end`."""

    start: str
    end: str
    steps: tuple[Step, ...]

    def of(self, lab: Lab, x: Array) -> Array:
        return np.asarray(lab.through({self.start: x}, self.end)[self.end])

    def formula(self, lab: Lab) -> NormFormula | None:
        """None if no formula gives this norm's result."""
        x = lab.value(self.start)
        if x.shape != lab.value(self.end).shape or x.ndim == 0 or x.shape[-1] < 2:
            return None
        signs = np.resize([1.0, -1.0], x.shape[-1])
        signs -= signs.mean()
        shift = self.of(lab, np.zeros_like(x)).astype(np.float64)
        rise = self.of(lab, np.broadcast_to(signs * _LARGE, x.shape).astype(x.dtype)) - shift
        numbers = [step.attrs["epsilon"] for step in self.steps if "epsilon" in step.attrs]
        numbers += [n for step in self.steps if step.op == "Add" for n in map(lab.scalar, step.inputs) if n and n < 0.1]
        plain = NormFormula(rise / signs * signs.std(), shift, [*numbers, 1e-5][0])
        bound = max(1e-5, measures.resolution(x.dtype))
        formulas = (plain, replace(plain, centred=False))
        return next((each for each in formulas if measures.error(self.of(lab, x), each(x)) <= bound), None)


def reading(graph: StepGraph, start: str) -> Norm | None:
    """The norm of a tensor: the steps that depend on it alone, up to the last scale or shift."""
    inside, steps = {start}, list[Step]()
    waiting = list(graph.readers(start))
    while waiting and len(steps) < _LONGEST:
        step = min(waiting, key=graph.place.__getitem__)
        waiting = [other for other in waiting if other is not step]
        is_residual = step.op == "Add" and start in step.inputs and len(graph.parents(step.output)) > 1
        if step.op in _PARTS | _WHOLE and inside.issuperset(graph.parents(step.output)) and not is_residual:
            inside.add(step.output)
            steps.append(step)
            waiting += graph.readers(step.output)
    ends = (step.output for step in steps if _completes(graph, step, inside))
    if (end := next(ends, None)) is None:
        return None
    while (last := graph.next_affine(end)) and last.output in inside and graph.weights(last):
        end = last.output
    used = graph.ancestors([end], start.__eq__)
    return Norm(start, end, tuple(step for step in steps if step.output in used))


def _completes(graph: StepGraph, step: Step, inside: set[str]) -> bool:
    """Whether the step gives normalised values, and no other part of the norm is still to be joined to them."""
    before = {graph.op(name) for name in graph.ancestors_in(inside, step.output) & inside}
    joins = step.op in ("Add", "Div", "Mul") and len(set(graph.parents(step.output))) > 1
    joined_later = any(x.output in inside and len(graph.parents(x.output)) > 1 for x in graph.readers(step.output))
    spelt = joins and not before.isdisjoint(_MEANS) and not before.isdisjoint(["Pow", "ReduceL2", "Sqrt"])
    return (step.op in _WHOLE | {"BatchNormalization", "InstanceNormalization"} or spelt) and not joined_later


def among(lab: Lab, steps: Sequence[Step]) -> list[Norm]:
    """The norms that hold one of these steps. One may be listed again from a later start, as after a bias."""
    graph, near = lab.graph, {step.output for step in steps}
    inner = graph.ancestors(near, lambda name: graph.op(name) not in _PARTS | _WHOLE)
    latest = [step.output for step in graph.in_order(inner)[-len(near) - _LONGEST :]]
    starts = dict.fromkeys(parent for name in latest for parent in graph.parents(name))
    found = filter(None, (reading(graph, start) for start in starts))
    return [norm for norm in found if not near.isdisjoint(step.output for step in norm.steps)]


def trials(lab: Lab, steps: Sequence[Step]) -> Iterator[Trial]:
    """Each norm starts at the earliest tensor from which a formula gives its result."""
    done = set()
    for norm in among(lab, steps):
        if norm.end not in done and norm.steps[0].op != "BatchNormalization" and (own := norm.formula(lab)):
            done.add(norm.end)
            yield from _others(lab, norm, own)


def _others(lab: Lab, norm: Norm, own: NormFormula) -> Iterator[Trial]:
    def making(**fields: object) -> partial[Values]:
        return partial(_make, norm, replace(own, **fields))  # type: ignore[arg-type]

    for shift in (own.shift, 0) if own.shift.any() else (0,):
        make = making(centred=not own.centred, shift=shift)
        yield lab.setting("normalisation", make, "the norm", _KINDS[own.centred], _KINDS[not own.centred])
    for offset in (1, -1):
        more = lab.source_first(-offset, offset)[1] > 0
        finding = f"the scale of this norm is {'larger' if more else 'smaller'} by one in the port"
        fix = "multiply by `weight` and not by `1 + weight`" if more else "multiply by `1 + weight` and not by `weight`"
        fix += f", or {'take 1 from' if more else 'add 1 to'} the weight"
        yield Trial("normalisation", making(scale=own.scale + offset), finding, fix)
    plain, unbiased = "sqrt(variance + epsilon)", "the unbiased variance"
    divisors = {
        (1, True): f"sqrt({unbiased} + epsilon)",
        (0, False): "std + epsilon",
        (1, False): "the unbiased std + epsilon",
    }
    for (correction, inside), told in divisors.items():
        for epsilon in dict.fromkeys([own.epsilon, *(n for n in lab.their_numbers if 0 < n < 0.1)]):
            make = making(correction=correction, inside=inside, epsilon=epsilon)
            yield lab.setting("normalisation", make, "the norm's divisor", plain, told)
    if len(norm.steps) > 1:
        yield replace(lab.lacking("missing-layer", moved({norm.end: norm.start}), "normalisation"), omits=True)


def _make(norm: Norm, formula: NormFormula, lab: Lab) -> Values:
    return {norm.end: formula(lab.value(norm.start))}
