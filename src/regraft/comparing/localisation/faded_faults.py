"""Find a wrong layer whose error has faded to within the tolerance by the next tensor that agrees.

That happens in a residual branch that is small beside its shortcut, above all in 16 bits. But a correct port may also
differ half-way, as when it moves a scale from one layer to the next. So the source is given the port's values of the
suspect layer, and two things must hold at the tensor that agrees. It moves as the port's has moved, which it does not
if the port makes up for the difference. And it moves further than for an error within the tolerance, which it does not
if later layers ignore the difference, as a softmax ignores an offset.
"""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from regraft.comparing.localisation.fault_sites import Site, layers
from regraft.comparing.localisation.reconvergence import Support
from regraft.comparing.pairing import correlation, rounding
from regraft.comparing.pairing.precision import SINGLE
from regraft.comparing.pairing.tensor_index import Counterpart
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.measures import Sketch, rms

_SLACK = 0.2  # by how much the size of a move may be off
_MOST_TRIALS = 24  # before one pair


class FadedFaults:
    """It remembers the pairs before which there is none, so that each is looked into once."""

    def __init__(self, pairing: TensorPairing) -> None:
        self._pairing, self._sound = pairing, set[str]()

    def first(self) -> Site | None:
        """In the source's order. The next is found once this one is grafted."""
        pairing = self._pairing
        for name in filter(pairing.source.graph.maker.__contains__, pairing.source.floats):
            if name in pairing.pairs and name not in self._sound and name not in pairing.grafted:
                with suppress(RegraftError):  # a step cannot run alone
                    if pairing.anchored(name) and (site := _site_before(pairing, name)):
                        return site
                self._sound.add(name)
        return None


def _site_before(pairing: TensorPairing, name: str) -> Site | None:
    pair = pairing.pairs[name]
    if pair.error <= SINGLE.jitter / 4 or not (suspects := _suspects(pairing, name)):
        return None
    ours, theirs = pairing.current(name).clean, Sketch(pairing.counterpart(pair)).clean
    if ours.shape != theirs.shape or rms(theirs - ours) <= SINGLE.jitter / 2 * rms(ours):
        return None
    for suspect, graft in itertools.islice(_grafts(pairing, suspects), _MOST_TRIALS):
        move = _move(pairing, name, suspect, pairing.counterpart(graft))
        if _is_part_of(move, theirs - ours):
            harmless = _move(pairing, name, suspect, _within_tolerance(pairing, suspect, graft))
            if rms(move) > rms(harmless):
                return Site(suspect, graft.name, {suspect: graft}, Support.STRONG)
    return None


def _suspects(pairing: TensorPairing, name: str) -> list[tuple[str, str]]:
    """Tensors of one size and depth, one on each side, that lead to a pair and have no counterpart themselves."""
    source, port = pairing.source, pairing.port
    stretch = pairing.stretch([name])
    if not (unpaired := stretch - pairing.pairs.keys()):
        return []
    taken = {pair.name for each, pair in pairing.pairs.items() if pairing.anchored(each)}
    between = port.graph.ancestors([pairing.pairs[name].name], taken.__contains__) - taken - set(port.graph.inputs)
    if not between:
        return []
    ours = layers(source, sorted(unpaired, key=source.graph.position))
    theirs = layers(port, sorted(between, key=port.graph.position))
    our_depths, their_depths = source.graph.layer_depths(stretch), port.graph.layer_depths(between)
    alike = ((a, b) for a in ours for b in theirs if source.values[a].size == port.values[b].size)
    return [(a, b) for a, b in alike if our_depths[a] == their_depths[b]]


def _grafts(pairing: TensorPairing, suspects: list[tuple[str, str]]) -> Iterator[tuple[str, Counterpart]]:
    """Those that differ beyond the tolerance, in the layout of the pairs that agree or in the one most alike."""
    known = pairing.arrangements()
    for name, other in suspects:
        ours, theirs = pairing.current(name), pairing.port.sketch(other)
        if (alike := correlation.beside(pairing, name, other)) is None:
            continue
        usual = known.get((ours.clean.shape, theirs.clean.shape), alike.arrangement)
        for arrangement in dict.fromkeys([usual, alike.arrangement]):
            if (error := ours.error(arrangement(theirs.clean))) > pairing.outputs.tolerance(name, other):
                yield name, Counterpart(other, arrangement, error)


def _move(pairing: TensorPairing, name: str, suspect: str, array: Array) -> Array:
    """By how much the tensor `name` changes if the source has these values for `suspect`."""
    source, before = pairing.source, pairing.current(name).clean
    values = {suspect: array.astype(source.values[suspect].dtype, copy=False)}
    for step in source.graph.in_order(pairing.stretch([name]) - {suspect}):
        if not values.keys().isdisjoint(step.inputs):
            values |= source.run(step, step.operands(pairing.given, values))
    after = Sketch(values[name]).clean
    return np.asarray(after - before) if after.shape == before.shape else np.zeros_like(before)


def _is_part_of(move: Array, error: Array) -> bool:
    """Whether the error holds the move at its full size, and more clearly than chance would have it."""
    overlap = float(np.mean(move * error.astype(np.float64)))
    is_clear = overlap > correlation.chance(move.size) * rms(move) * rms(error)
    return is_clear and math.isclose(overlap, rms(move) ** 2, rel_tol=_SLACK)


def _within_tolerance(pairing: TensorPairing, name: str, pair: Counterpart) -> Array:
    """The source's values with noise, as large as the tolerance or as rounding makes it."""
    calm, precision = pairing.replayed(name), pairing.outputs.precision(name, pair.name)
    rounded = rounding.deviation(pairing.source, name, calm, pairing.stretch([name]), pairing.given, precision)
    allowed = precision.tolerance * max(rms(pairing.current(name).clean), rms(pairing.port.sketch(pair.name).clean))
    return np.asarray(calm + np.maximum(rounded, allowed) * np.random.default_rng(0).standard_normal(calm.shape))
