"""A constant that has another value, and a term that is left out."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from regraft.comparing.diagnosis.experiments import Lab, Trial, computed, moved, redo
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.step_graph import WEIGHTY, Step
from regraft.runtime.tracing.trace import Values

_NORMALISING = frozenset(f"{kind}Normalization" for kind in ("Batch", "Group", "Instance", "Layer", "RMS"))
_SAMPLE = 4096  # values by which a mask is recognised
_EPSILONS = (1e-5, 1e-3, 1e-6, 1e-4, 1e-12, 1e-8, 1e-7, 2e-5, 1e-2, 0.1)


def epsilon(lab: Lab, step: Step) -> Iterator[Trial]:
    """As an attribute, or spelt out as a small number that is added before a root."""
    if step.op in _NORMALISING or "epsilon" in step.attrs:
        own = step.attrs.get("epsilon", 1e-5)
        for other in _other_epsilons(lab, own):
            yield lab.setting("epsilon", redo(step, epsilon=other), "epsilon", own, other)
    for each in (step, *lab.graph.fixed_steps(step)):
        if each.op in ("Add", "Max") and any(user.op in ("Pow", "Sqrt") for user in lab.graph.users(each.output)):
            for position, name in enumerate(each.inputs):
                if (own := lab.scalar(name)) is not None and 0 <= own <= 0.1:
                    for other in _other_epsilons(lab, own):
                        make = redo(each, {position: np.full_like(lab.value(name), other)})
                        yield lab.setting("epsilon", make, "epsilon", own, other)


def _other_epsilons(lab: Lab, own: float) -> list[float]:
    """TensorFlow itself raises 1e-5 to 1.001e-5, so that is no other."""
    found = [number for number in lab.their_numbers if 0 < number < 1]
    return [other for other in dict.fromkeys([*found[:6], *_EPSILONS]) if not math.isclose(other, own, rel_tol=0.01)]


def batch_statistics(lab: Lab, step: Step) -> Iterator[Trial]:
    if step.op != "BatchNormalization" or step.attrs.get("training_mode"):
        return
    for other in dict.fromkeys([step.attrs.get("epsilon", 1e-5), 1e-5]):
        make = partial(_on_the_batch, step, other)
        yield lab.setting("training-mode", make, "what BatchNorm uses", "the stored statistics", "the batch's own")


def _on_the_batch(step: Step, epsilon: float, lab: Lab) -> Values:
    x = lab.value(step.inputs[0])
    axes = (0, *range(2, x.ndim))
    return redo(step, {3: x.mean(axes), 4: x.var(axes)}, epsilon=epsilon)(lab)


def dropout(lab: Lab, step: Step) -> Iterator[Trial]:
    """It can only be undone. A recording shows it as a product with a mask of zeros and one number above 1."""
    parents = lab.graph.parents(step.output)
    if lab.mirrored and step.op == "Mul" and len(parents) == 1:
        mask = lab.value(step.inputs[1 - step.inputs.index(parents[0])])
        levels = np.unique(mask.flat[:_SAMPLE])
        if len(levels) == 2 and levels[0] == 0 and levels[1] > 1:
            rate = 1 - 1 / float(levels[1])
            finding = f"the port is random: it applies dropout, at a rate of {rate:.2g}, in eval mode too"
            fix = "turn it off (in PyTorch, give F.dropout training=self.training)"
            yield Trial("training-mode", moved({step.output: parents[0]}), finding, fix)


def factor(lab: Lab, step: Step) -> Iterator[Trial]:
    """Such as attention's 1/sqrt(d), or LRN's alpha, which some frameworks divide by the size."""
    if step.op == "LRN":
        own, size = step.attrs.get("alpha", 1e-4), step.attrs["size"]
        for other in dict.fromkeys([own * size, own / size, 1e-4]):
            yield lab.setting("scale", redo(step, alpha=other), "alpha", own, other)
    for position, name in enumerate(step.inputs if step.op in ("Mul", "Div") else ()):
        if not (own := lab.scalar(name)) or (step.op == "Div" and not position):
            continue
        fitted = [float(f"{own * ratio if step.op == 'Mul' else own / ratio:.6g}") for ratio in _ratios(lab, step)]
        for other in dict.fromkeys([1.0, 1 / own, own * own, math.sqrt(abs(own)), *fitted]):
            make = redo(step, {position: np.full_like(lab.value(name), other)})
            trial = lab.setting("scale", make, "the factor" if step.op == "Mul" else "the divisor", own, other)
            yield replace(trial, omits=True)


def scaled_layer(lab: Lab, step: Step) -> Iterator[Trial]:
    """A factor that only one side has, in its code or folded into its weights."""
    if step.op not in WEIGHTY | {"Gather"} or not lab.graph.weights(step):
        return
    for each in lab.graph.chain(step):
        for ratio in _ratios(lab, each):
            scaled = partial(np.multiply, ratio)
            if abs(ratio - 1) > 10 * lab.pairing.tolerance and lab.may_give(scaled, lab.value(each.output)):
                times = lab.source_first(1 / ratio, ratio)[1]
                finding = f"the port's result of this layer is {times:.4g} times the source's"
                fix = f"divide the layer's result, or its weights and bias, by {times:.4g}"
                yield Trial("scale", computed(each.output, scaled), finding, fix, omits=True)


def _ratios(lab: Lab, step: Step) -> list[float]:
    """How much larger the other side's next tensors of this size are."""
    ours = measures.Sketch(lab.value(step.output))
    others = lab.index.of_size(ours.clean.size)[:6] if lab.fitting else []
    return list(dict.fromkeys(lab.theirs.sketch(other).scale / ours.scale for other in others))


def left_out(lab: Lab, step: Step) -> Iterator[Trial]:
    """One term of a sum, such as a shortcut or a position embedding, or a whole normalisation."""
    graph, parents = lab.graph, lab.graph.parents(step.output)
    tables = [name for name in step.inputs if name and name not in parents and np.squeeze(lab.value(name)).ndim > 1]
    is_sum = step.op in ("Add", "Sum") and len(parents + tables) == 2
    for kept in parents if is_sum or step.op in (*_NORMALISING, "LRN") else ():
        if lab.value(kept).shape == lab.value(step.output).shape:
            others = [lab.layer(name) if name in graph.labels else name for name in parents + tables if name != kept]
            part = f"the term {others[0]} of this sum" if is_sum and others else "this normalisation"
            finding, fix = f"the port leaves out {part}", f"add {part}"
            if lab.mirrored:
                finding, fix = f"the port has {part}, and the source does not", f"remove {part}"
            yield Trial("missing-layer", moved({step.output: kept}), finding, fix, omits=True)
