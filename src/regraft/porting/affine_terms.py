"""The roles of the weights in a step that shifts or scales channels: a norm, or a part of one that is spelt out."""

from collections.abc import Mapping
from typing import NamedTuple

from regraft.core.transforms import Shape
from regraft.porting.side import Side
from regraft.porting.terms import Term, aligned_term, flat_term, spread_axes
from regraft.runtime.tracing.step_graph import Step

AFFINE_ROLES = ("bias", "mean", "variance", "scale", "shift")  # in the order in which they apply
NORMS = frozenset(["GroupNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization"])
_ROLES_BY_OP = {"Add": "shift", "Sub": "mean", "Mul": "scale", "Div": "variance", "PRelu": "scale"}


class Affine(NamedTuple):
    terms: dict[str, Term]
    axes: Shape
    epsilon: float = 0


def of_step(side: Side, step: Step, axes: Shape | None, earlier: Mapping[str, Term]) -> Affine | None:
    """None unless it works on the channels along `axes`, if those are given. `earlier` are the terms of its layer."""
    varying = side.graph.parents(step.output)
    if len(varying) != 1 or step.domain:
        return None
    if step.op == "BatchNormalization" or step.op in NORMS:
        found: Affine | None = _norm(side, step)
    elif step.op in ("Add", "Mul") or (step.op in _ROLES_BY_OP and step.inputs[0] == varying[0]):
        found = _arithmetic(side, step, varying[0], axes, earlier)
    else:
        return None
    if found is None or not found.terms:
        return None
    shape = side.shape(step.output)
    fits = axes is None or [axis for axis in axes if shape[axis] > 1] == [x for x in found.axes if shape[x] > 1]
    return found if fits else None


def _norm(side: Side, step: Step) -> Affine:
    rank = len(side.shape(step.output))
    named = zip(("scale", "shift", "mean", "variance"), step.inputs[1:], strict=False)
    terms = {role: flat_term(side, name) for role, name in named if side.weights_in(name)}
    if step.op in ("LayerNormalization", "RMSNormalization"):
        return Affine(terms, spread_axes(side, step.inputs[1], rank))
    return Affine(terms, (1,), step.attrs.get("epsilon", 1e-5))


def _arithmetic(side: Side, step: Step, x: str, axes: Shape | None, earlier: Mapping[str, Term]) -> Affine | None:
    operand = step.inputs[step.inputs[0] == x]
    shape = side.shape(step.output)
    if not side.weights_in(operand) or shape != side.shape(x):
        return None
    spread = spread_axes(side, operand, len(shape))
    axes = axes if axes is not None and set(axes) == set(spread) else spread
    term = aligned_term(side, operand, len(shape), axes)
    if all(side.size(weight) == term.form[0] for weight in side.weights_in(operand)):
        roles, epsilon = _multiplied_out(side, step, operand, earlier)
        if roles:
            return Affine({role: flat_term(side, weight) for role, weight in roles.items()}, axes, epsilon)
    return None if step.op == "Div" else Affine({_ROLES_BY_OP[step.op]: term}, axes)


def _multiplied_out(side: Side, step: Step, operand: str, earlier: Mapping[str, Term]) -> tuple[dict[str, str], float]:
    """The weights and the epsilon of a BatchNorm that is `x * a + (shift - mean * a)`, or that divides by a root."""
    weights = side.weights_in(operand)
    if step.op in ("Mul", "Div") and (root := _under_root(side, operand)) and len(weights) <= 2:
        variance, epsilon = root
        return {"variance" if weight == variance else "scale": weight for weight in weights}, epsilon
    if step.op == "Add" and "variance" in earlier and earlier["variance"].name in weights:
        known = {term.name for term in earlier.values()}
        multiplied = _multiplied(side, operand)
        return {"mean" if weight in multiplied else "shift": weight for weight in weights if weight not in known}, 0
    return {}, 0


def _under_root(side: Side, name: str) -> tuple[str, float] | None:
    """The one weight whose root is taken, and what is added to it first."""
    for step in side.makers(name):
        is_root = step.op == "Sqrt" or (step.op == "Pow" and side.scalar(step.inputs[1]) in (0.5, -0.5))
        if is_root and len(weights := side.weights_in(step.output)) == 1:
            added = (side.scalar(x) for each in side.makers(step.output) if each.op == "Add" for x in each.inputs)
            return weights[0], sum(filter(None, added))
    return None


def _multiplied(side: Side, name: str) -> set[str]:
    return {weight for step in side.makers(name) if step.op == "Mul" for weight in side.weights_in(step.output)}
