"""A constant that has another value, and a term that is left out."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from regraft.comparing import measures
from regraft.comparing.experiments import Lab, Trial
from regraft.comparing.wiring import Step

_NORMALISING = frozenset(["BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization"])
_EPSILONS = (1e-5, 1e-3, 1e-6, 1e-4, 1e-12, 1e-8, 1e-7, 2e-5, 1e-2, 0.1)


def epsilon(lab: Lab, step: Step) -> Iterator[Trial]:
    """As an attribute, or spelt out as a small number that is added before a root."""
    if step.op in _NORMALISING or "epsilon" in step.attrs:
        own = step.attrs.get("epsilon", 1e-5)
        for other in _other_epsilons(lab, own):
            yield lab.setting("epsilon", lab.redo(step, epsilon=other), "epsilon", own, other)
    for each in (step, *lab.wiring.fixed_steps(step)):
        if each.op in ("Add", "Max") and any(user.op in ("Pow", "Sqrt") for user in lab.wiring.users(each.output)):
            for position, name in enumerate(each.inputs):
                if (own := lab.scalar(name)) is not None and 0 <= own <= 0.1:
                    for other in _other_epsilons(lab, own):
                        values = lab.redo(each, {position: np.full_like(lab.value(name), other)})
                        yield lab.setting("epsilon", values, "epsilon", own, other)


def _other_epsilons(lab: Lab, own: float) -> list[float]:
    """TensorFlow itself raises 1e-5 to 1.001e-5, so that is no other."""
    found = [number for number in lab.their_numbers if 0 < number < 1]
    return [other for other in dict.fromkeys([*found[:6], *_EPSILONS]) if not math.isclose(other, own, rel_tol=0.01)]


def batch_statistics(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op != "BatchNormalization" or step.attrs.get("training_mode"):
        return
    x = lab.value(step.inputs[0])
    axes = (0, *range(2, x.ndim))
    for other in dict.fromkeys([step.attrs.get("epsilon", 1e-5), 1e-5]):
        values = lab.redo(step, {3: x.mean(axes), 4: x.var(axes)}, epsilon=other)
        yield lab.setting("training-mode", values, "what BatchNorm uses", "the stored statistics", "the batch's own")


def factor(lab: Lab, step: Step) -> Iterator[Trial]:
    """Such as attention's 1/sqrt(d), or LRN's alpha, which some frameworks divide by the size."""
    if step.op == "LRN":
        own, size = step.attrs.get("alpha", 1e-4), step.attrs["size"]
        for other in dict.fromkeys([own * size, own / size, 1e-4]):
            yield lab.setting("scale", lab.redo(step, alpha=other), "alpha", own, other)
    for position, name in enumerate(step.inputs if step.op in ("Mul", "Div") else ()):
        if not (own := lab.scalar(name)) or (step.op == "Div" and not position):
            continue
        ours = measures.Sketch(lab.value(step.output))
        ratios = [lab.theirs.sketch(other).scale / ours.scale for other in lab.catalogue.of_size(ours.clean.size)[:3]]
        fitted = [float(f"{own * ratio if step.op == 'Mul' else own / ratio:.5g}") for ratio in ratios if lab.fitting]
        for other in dict.fromkeys([1.0, 1 / own, own * own, math.sqrt(abs(own)), *fitted]):
            values = lab.redo(step, {position: np.full_like(lab.value(name), other)})
            trial = lab.setting("scale", values, "the factor" if step.op == "Mul" else "the divisor", own, other)
            yield replace(trial, omits=True)


def shortcut(lab: Lab, step: Step) -> Iterator[Trial]:
    """One term of a sum, or a whole normalisation."""
    parents = lab.wiring.parents(step.output)
    if lab.mirrored or not ((step.op in ("Add", "Sum") and len(parents) == 2) or step.op in (*_NORMALISING, "LRN")):
        return
    for kept in parents:
        if lab.value(kept).shape == lab.value(step.output).shape:
            others = [lab.ours.label(name).layer for name in parents if name != kept]
            part = f"the term {others[0]} of this sum" if others else "this normalisation"
            values = {step.output: lab.value(kept)}
            yield Trial("missing-layer", values, f"the port leaves out {part}", f"add {part}", omits=True)
