"""The steps after a layer that only shift and scale its channels, and so belong to it."""

import math
from dataclasses import replace

from regraft.core.transforms import Shape
from regraft.porting import affine_terms
from regraft.porting.affine_terms import AFFINE_ROLES, NORMS
from regraft.porting.layers import Layer
from regraft.porting.side import Side
from regraft.porting.terms import Term
from regraft.runtime.tracing.step_graph import MOVING, Step


def with_tail(side: Side, layer: Layer) -> Layer:
    """Add the steps that follow for as long as they alone read its channels, and bring roles that come later."""
    name, axes, between = layer.output, layer.output_axes, list[Step]()
    while name not in side.graph.outputs and len(readers := side.graph.readers(name)) == 1:
        step = readers[0]
        if _divides_by_deviation(side, step, name, axes) and layer.terms.keys() == {"scale"}:
            name, between = step.output, [*between, step]
            continue
        if step.inputs[0] == name and (after := _axes_after(side, step, axes)) is not None:
            name, axes, between = step.output, after, [*between, step]
            continue
        found = None if step.op in NORMS or step.op == "PRelu" else affine_terms.of_step(side, step, axes, layer.terms)
        if found is None or any("Gather" in side.ops_before(term.name) for term in found.terms.values()):
            break
        terms = found.terms
        if terms.keys() == {"shift"} and layer.terms.keys() == {"kernel"}:
            terms = {"bias": terms["shift"]}
        if not _follows(layer, terms):
            break
        steps, epsilon = (*layer.steps, *between, step), layer.epsilon or found.epsilon
        name, between = step.output, []
        layer = replace(layer, steps=steps, terms=layer.terms | terms, output=name, output_axes=axes, epsilon=epsilon)
    return layer


def _divides_by_deviation(side: Side, step: Step, name: str, axes: Shape) -> bool:
    """A norm may scale first, as in `scale * (x - mean) / deviation + shift`."""
    if step.op not in ("Div", "Mul") or step.inputs[0] != name or not side.varies(step.inputs[1]):
        return False
    shape, other = side.shape(name), side.shape(step.inputs[1])
    return len(shape) == len(other) and bool(axes) and all(other[axis] == 1 for axis in axes)


def _follows(layer: Layer, terms: dict[str, Term]) -> bool:
    """A scale that is divided by a deviation may come before the mean, as in a BatchNorm that is multiplied out."""
    if any(term.form[0] != layer.channels for term in terms.values()) or terms.keys() & layer.terms.keys():
        return False
    latest = max(AFFINE_ROLES.index(role) if role in AFFINE_ROLES else -1 for role in layer.terms)
    if terms.keys() == {"mean", "shift"}:
        return "variance" in layer.terms
    return min(map(AFFINE_ROLES.index, terms)) > latest


def _axes_after(side: Side, step: Step, axes: Shape) -> Shape | None:
    """Where the channels lie after a step that only moves values, and keeps the channels whole."""
    if step.op not in MOVING | {"Slice"} or len(side.graph.parents(step.output)) > 1:
        return None
    before, after = side.shape(step.inputs[0]), side.shape(step.output)
    axes = tuple(axis for axis in axes if before[axis] > 1)
    if step.op == "Transpose":
        order = list(step.attrs.get("perm", range(len(before))[::-1]))
        return tuple(order.index(axis) for axis in axes)
    if step.op == "Slice":
        return axes if before != after and all(before[axis] == after[axis] for axis in axes) else None
    return axes if not axes or before == after else _reshaped_axes(axes, before, after)


def _reshaped_axes(axes: Shape, before: Shape, after: Shape) -> Shape | None:
    if axes != tuple(axis for axis in range(axes[0], axes[-1] + 1) if before[axis] > 1):
        return None
    start, stop = math.prod(before[: axes[0]]), math.prod(before[: axes[-1] + 1])
    counts = [math.prod(after[:axis]) for axis in range(len(after) + 1)]
    if start not in counts or stop not in counts:
        return None
    return tuple(axis for axis, size in enumerate(after) if size > 1 and start <= counts[axis] < stop)
