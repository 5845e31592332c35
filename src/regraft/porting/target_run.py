"""Run the target one step at a time, with the weights that the search gives each layer."""

import itertools
import math

import numpy as np

from regraft.comparing.axis_orders import output_arrangements
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.transforms import Inflate, Shape
from regraft.porting.addresses import AddressSpace
from regraft.porting.candidates import Candidates
from regraft.porting.layers import Layer
from regraft.porting.matches import Match
from regraft.porting.side import Side
from regraft.porting.signatures import Signature, by_channel, distance
from regraft.runtime.tracing.step_graph import Step

_PROBED_CHANNELS = 8
_MOST_AXES = 4


class TargetRun:
    """`values` has each varying tensor so far."""

    def __init__(self, target: Side, source: Candidates, tolerance: float) -> None:
        self._target, self._source, self._tolerance = target, source, tolerance
        self.values: dict[str, Array] = {name: target.trace.values[name] for name in target.graph.inputs}
        self._operands: dict[str, Array] = {}

    def step(self, step: Step, weights: dict[str, Array] | None = None) -> None:
        """A step that was recorded for other values, as an expert is, may not run on these. It keeps what it gave."""
        given, target = weights or self._operands, self._target
        try:
            arrays = step.operands(lambda name: target.value(name, given), self.values)
            self.values.update(target.run(step, arrays))
        except RegraftError:
            self.values.update({name: target.trace.values.get(name) for name in step.outputs if name})  # type: ignore[misc]

    def has_values(self, layer: Layer) -> bool:
        """Whether an earlier layer has given it its weights, as when every block adds the same bias."""
        return all(term.name in self._operands for term in layer.terms.values())

    def unmatched(self, layer: Layer) -> None:
        for step in layer.steps:
            self.step(step)

    def matched(self, match: Match) -> tuple[Match, float]:
        """Run a layer. Returns the match, or a variant of it that is better, and the error of the layer's output."""
        error = self._run(match)
        if error is None:
            return match, math.inf
        best = match, error
        if error > self._tolerance and (variants := match.variants()):
            for variant in variants:
                gap = self._run(variant)
                if gap is not None and gap < (best[1] / 2 if variant.cells == "cells first" else self._tolerance):
                    best = variant, gap
            self._run(best[0])
        if best[1] > self._tolerance / 10 and _is_complete(match):
            self._correct(*best)
        return best

    def _run(self, match: Match) -> float | None:
        layer = match.target
        weights = {term.name: self._weight(match, role) for role, term in layer.terms.items()}
        if layer.is_lone or not layer.steps:
            self._operands.update(weights if layer.is_lone else self._stored(weights))
        for step in layer.steps:
            self.step(step, weights)
        if not layer.output or not all(source.output for source in match.sources):
            return None
        got = Signature(self.values[layer.output], layer.output_axes).values
        want = np.concatenate([self._source.output(source).values for source in match.sources])
        filled = match.rows >= 0
        return distance(want[match.rows[filled]], got[filled]) if len(got) == len(filled) else None

    def _stored(self, views: dict[str, Array]) -> dict[str, Array]:
        """The stored weights with which these fixed tensors have these values. Each iteration of a cell reads them."""
        target, space, stored = self._target, AddressSpace(self._target), dict[str, Array]()
        for name, values in views.items():
            places = space.of(name)
            for weight in target.weights_in(name):
                array = stored.setdefault(weight, np.array(target.value(weight), order="C")).reshape(-1)
                start = space.of(weight).flat[0]
                inside = (places >= start) & (places < start + array.size)
                array[places[inside] - start] = values[inside]
        return stored

    def _weight(self, match: Match, role: str) -> Array:
        term, side = match.target.terms[role], self._source.side
        added = match.added(role, lambda theirs: side.value(theirs.name), 0)
        if added is None and role in match.target.optional:
            return self._target.value(term.name)
        array = np.full(term.form, match.neutral(role)) if added is None else added
        if (bias := match.homeless(role, lambda theirs: side.value(theirs.name), 0)) is not None:
            array = array - bias if role == "mean" else array + bias
        if offset := match.offset(role):
            array = array + offset[0] * offset[1]
        array = term.write(array).astype(self._target.value(term.name).dtype, copy=False)
        if role == "kernel" and match.target.frames:
            return Inflate(match.target.frames, 2, "center").apply(Tensor.of(array)).numpy()
        return array

    def _correct(self, match: Match, error: float) -> None:
        """Give a layer the source's output, so that neither a mistake nor rounding spoils what follows."""
        layer, side = match.target, self._source.side
        own = self.values[layer.output]
        rows = np.array(by_channel(own, layer.output_axes))
        for source, places, channels in match.parts():
            theirs = by_channel(side.value(source.output), source.output_axes)
            if len(theirs) != len(rows):
                return
            ours = _position_sizes(own.shape, layer)
            views = [_position_sizes(side.shape(source.output), source), ours, ours[::-1]]
            probes = theirs[:, channels[:_PROBED_CHANNELS]], rows[:, places[:_PROBED_CHANNELS]]
            gap, order = _order_of_positions(*probes, views)
            if gap > 100 * max(error, self._tolerance):
                return  # the values are right, and lie in an order that is not known
            rows[:, places] = theirs[order][:, channels]
        last = range(-len(layer.output_axes), 0)
        shape = np.moveaxis(own, layer.output_axes, last).shape
        self.values[layer.output] = np.ascontiguousarray(np.moveaxis(rows.reshape(shape), last, layer.output_axes))

    def output_error(self) -> float:
        """Outputs pair by name, or else in order. With none to pair, each takes the nearest."""
        side, ours = self._source.side, self._target.graph.outputs
        theirs = side.graph.outputs
        if set(ours) == set(theirs):
            return sum(_output_distance(side.value(name), self.values.get(name)) for name in ours)
        if len(ours) == len(theirs):
            return sum(_output_distance(side.value(a), self.values.get(b)) for a, b in zip(theirs, ours, strict=True))
        return sum(min(_output_distance(side.value(a), self.values.get(b)) for a in theirs) for b in ours)


def _is_complete(match: Match) -> bool:
    """Whether the layer does all that the source's do. Sums may be in another order, and other layers in two parts."""
    theirs = {role for source in match.sources for role in source.terms_for(match.target)} & {"scale", "variance"}
    slopes = {layer.reader.op == "PRelu" for layer in (match.target, *match.sources)}
    return not match.target.is_lone and len(slopes) == 1 and theirs <= match.target.terms.keys()


def _position_sizes(shape: Shape, layer: Layer) -> Shape:
    return tuple(size for axis, size in enumerate(shape) if size != 1 and axis not in layer.output_axes)


def _order_of_positions(theirs: Array, ours: Array, views: list[Shape]) -> tuple[float, Array]:
    """Which row of `theirs` each of `ours` is: the same, unless to transpose one of the `views` is clearly better."""
    plain, theirs, ours = np.arange(len(ours)), theirs.astype(np.float32), ours.astype(np.float32)
    best = first = distance(theirs, ours), plain
    for view in (view for view in dict.fromkeys(views) if len(view) <= _MOST_AXES):
        for axes in itertools.permutations(range(len(view))):
            order = plain.reshape(view).transpose(axes).ravel()
            if (gap := distance(theirs[order], ours)) < min(best[0], 0.8 * first[0]):
                best = gap, order
    return best


def _output_distance(want: Array, got: Array | None) -> float:
    if got is None or want.dtype.kind == "O":
        return 0
    want, got = want.astype(np.float32), got.astype(np.float32)
    return min((distance(want, each(got)) for each in output_arrangements(want.shape, got.shape, True)), default=0)
