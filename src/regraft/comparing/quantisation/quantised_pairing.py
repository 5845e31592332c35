"""Judge a quantised port layer by layer, against the noise that its own levels must cause.

Each layer of the source is given the port's dequantised inputs. The noise to expect is measured by running the port's
layer again with its levels and integer weights moved by one step. A larger error is a fault, and any other a loss.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from regraft.comparing.axis_orders import output_arrangements, probes
from regraft.comparing.findings import Cause, Loss
from regraft.comparing.localisation.fault_sites import Site
from regraft.comparing.pairing import correlation
from regraft.comparing.pairing.precision import Precisions, quantises
from regraft.comparing.pairing.saturation import telling
from regraft.comparing.pairing.tensor_index import Counterpart, TensorIndex
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.comparing.quantisation.dequantised_trace import Dequantised, level_range
from regraft.comparing.report.findings_builder import FindingsBuilder
from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.measures import Sketch, rms
from regraft.runtime.tracing.step_graph import MOVING, Step
from regraft.runtime.tracing.trace import Trace

_PAIRED, _EXCUSED = 1.5, 3  # how far an error may exceed the noise, to make an anchor and to be no fault
_UNRELATED = 0.7  # of a tensor's spread: with more error than this, no pair is made
_EXACT = 1e-3  # of a tensor's spread: less error than this needs no explanation
_MOVED = 1 / 4  # the share of levels that are moved, which gives three times the variance of rounding
_CLIPPED = 0.01  # the share of values at a limit that shows a range to be too narrow
_TOLERANCE = 0.04  # for a trial, whose largest error is then a few steps
_WORST = 3


def is_quantised(precisions: Precisions, trace: Trace) -> bool:
    return not precisions.quantised.isdisjoint(trace.ends)


class QuantisedPairing(TensorPairing):
    """`side` is what the user calls the quantised one. `_db` holds each layer's own ratio of signal to noise."""

    port: Dequantised
    _reach = 1  # the noise of several layers together would cover a fault in one of them

    def __init__(self, source: Trace, port: Trace, chosen: float | None, moved: bool, side: str = "port") -> None:
        self.side, self._db, self._exact = side, dict[str, float](), set[str]()
        super().__init__(source, port, chosen, moved)
        self.pairs = {name: pair for name, pair in self.pairs.items() if pair.name not in self.port.grids}
        for name in (name for name in source.graph.inputs if name in source.floats):
            if (found := self._nearest(name, source.sketch(name))) and found.name in self.port.grids:
                self._db[name] = _decibels(source.sketch(name).clean, self.counterpart(found))
                self.graft({name: found})
        for pair in self.pairs.values():
            self._hold_exact(pair.name)
        self.tolerance = max(self.tolerance, _TOLERANCE)
        self.restart()

    def mirrored(self) -> Self:
        """Nothing can be tried in the port, so this is a pairing in which nothing is left to explain."""
        other = self.on(self.source, self.port.raw)
        other._abandoned = set(self.source.graph.outputs)
        return other

    def tolerance_of(self, name: str) -> float:
        return self.tolerance

    def focus(self, name: str, other: str) -> None:
        """The tolerance is the same everywhere."""

    def anchored(self, name: str) -> bool:
        """A result that the port quantises before its bias is an anchor too, as it may have been clipped."""
        pair, graph = self.pairs.get(name), self.source.graph
        halfway = pair and pair.name in self.port.grids and self.port.graph.next_affine(pair.name)
        return bool(halfway and graph.op(name) not in MOVING) or super().anchored(name)

    def supports(self, name: str, array: Array) -> Counterpart | None:
        sketch = self.source.sketch_as(name, array)
        found = self._nearest(name, sketch)
        return found if found and self._relative(sketch, found) < 2 * _TOLERANCE else None

    def excuses(self, site: Site) -> bool:
        """Pass a difference that quantisation explains after all, by a wider margin or by too narrow a range."""
        name, pair = next(iter(site.grafts.items()), (site.source, None))
        pair = pair or correlation.beside(self, name, site.port)
        ours = self.current(name)
        if pair is None or pair.arrangement.shape != ours.clean.shape:
            return False
        if not self._is_noise(ours, pair, _EXCUSED) and not self._clips_inside(pair.name):
            return False
        self._db[name] = _decibels(ours.clean, Sketch(self.counterpart(pair)).clean)
        self.graft({name: pair})
        return True

    def account(self, report: FindingsBuilder) -> None:
        """Add the losses and, if nothing else is wrong, name quantisation as the cause."""
        graph = self.source.graph
        names = sorted((x for x, db in self._db.items() if db < -20 * math.log10(_EXACT)), key=self._db.__getitem__)
        labels = ((self.source.label(x), self.port.label(self._computing(self.pairs[x].name)), x) for x in names)
        losses: dict[str, Loss] = {}
        for a, b, name in labels:
            losses.setdefault(a.layer, Loss(a.name, b.name, a.layer, b.layer, round(self._db[name], 1)))
        report.losses = list(losses.values())
        if len(report) or not names:
            return
        whole = min(_decibels(self.source.value(x), self.counterpart(self.pairs[x])) for x in graph.outputs)
        worst = ", ".join(f"{loss.source_layer} ({loss.db:.0f} dB)" for loss in report.losses[:_WORST])
        finding = (
            f"the {self.side} is quantised, and no layer differs by more than that explains; "
            f"the outputs keep {whole:.0f} dB of signal to noise, and these lose the most: {worst}"
        )
        fix = "keep those layers in float, quantise per channel, or accept the loss with --tolerance"
        if names[0] in graph.inputs or self._is_clipped(self.pairs[names[0]].name):
            fix = f"give an --input like those that the {self.side} was calibrated on; or else {fix}"
        report.add(names[0], self._computing(self.pairs[names[0]].name), Cause("quantisation", finding, fix))

    def graft(self, pairs: Mapping[str, Counterpart]) -> None:
        """The anchor is the tensor as the next layer gets it, after its quantiser."""
        super().graft({name: self._settled(pair) for name, pair in pairs.items()})

    @cached_property
    def index(self) -> TensorIndex:
        port = self.port
        return TensorIndex(port, [x for x in port.floats if not self._quantiser(x) and telling(port, x, _EXACT)])

    def _take(self, source: Trace, port: Trace) -> None:
        super()._take(source, Dequantised(port))

    def _counts(self, step: Step) -> bool:
        return self.source.graph.is_layer(step)

    def _note(self, name: str, found: Counterpart | None) -> None:
        super()._note(name, found)
        if found and self.anchored(name):
            self._hold_exact(found.name)

    def _hold_exact(self, other: str) -> None:
        """An anchor, and the copies that it came from back to its quantiser, are free of new noise."""
        for each in self.port.graph.earlier(other):
            self._exact.add(each)
            if each in self.port.raw.graph.maker and self.port.raw.graph.op(each) == "QuantizeLinear":
                break

    def _quantiser(self, other: str) -> str | None:
        """What a tensor becomes if it is only ever quantised."""
        graph = self.port.raw.graph
        readers = graph.readers(other)
        if other in graph.outputs or not readers or any(step.op != "QuantizeLinear" for step in readers):
            return None
        return readers[0].output

    def _settled(self, pair: Counterpart) -> Counterpart:
        return replace(pair, name=self._quantiser(pair.name) or pair.name)

    def _computing(self, other: str) -> str:
        """The layer before the quantisers."""
        raw = self.port.raw.graph
        return list(raw.earlier(other, frozenset(["QuantizeLinear", "DequantizeLinear"])))[-1]

    def _find_again(self, name: str) -> Counterpart | None:
        array = self.replayed(name)
        if not is_float(array.dtype) or not array.size:
            return super()._find_again(name)
        ours = self.source.sketch_as(name, array)
        found = self._nearest(name, ours)
        if found is None:
            return None
        error, output = self._relative(ours, found), name in self.source.graph.outputs
        if error > _EXACT and ((error > _UNRELATED and not output) or not self._is_noise(ours, found, _PAIRED)):
            return None
        theirs = found.arrangement(self.port.sketch(found.name).clean)
        if self.source.graph.next_affine(name) is None or self.port.graph.next_affine(found.name):
            self._db[name] = _decibels(ours.clean, theirs)
        return replace(found, error=ours.error(theirs))

    def _nearest(self, name: str, ours: Sketch) -> Counterpart | None:
        """By the mean square error of a sample. Of equals, the port's first."""
        scored = []
        if name in self.source.graph.outputs:
            for other in self.outputs.candidates(name):
                for arrangement in output_arrangements(ours.clean.shape, self.port.value(other).shape, self.moved):
                    pair = Counterpart(other, arrangement, 0)
                    scored.append((self._relative(ours, pair), pair))
        else:
            inputs = self.port.graph.inputs
            others = self.index.of_size(ours.clean.size)
            for other in (x for x in others if name in self.source.graph.maker or self.port.graph.root(x) in inputs):
                theirs = self.port.sketch(other)
                arrangements, places, origins = probes(ours.shapes, theirs.shapes)
                want = self._clipped(ours.clean.ravel()[places], other)
                misses = np.square(theirs.clean.ravel()[origins] - want, dtype=np.float64).mean(axis=1)
                spread = max(1e-30, float(want.var()))
                scored.append((float(misses.min()) / spread, Counterpart(other, arrangements[misses.argmin()], 0)))
        return min(scored, key=lambda entry: entry[0])[1] if scored else None

    def _clipped(self, array: Array, other: str) -> Array:
        """To the range of the port's tensor. Except in an input, a limit of zero stands for a ReLU, and is left out."""
        if (grid := self.port.grids.get(other)) is None:
            return array
        rectifies = grid.low > -grid.scale and self.port.graph.root(other) not in self.port.graph.inputs
        return np.clip(array, -np.inf if rectifies else grid.low, grid.high)

    def _error(self, ours: Sketch, pair: Counterpart) -> float:
        return rms(pair.arrangement(self.port.sketch(pair.name).clean) - self._clipped(ours.clean, pair.name))

    def _relative(self, ours: Sketch, pair: Counterpart) -> float:
        return self._error(ours, pair) / max(1e-30, float(self._clipped(ours.clean, pair.name).std()) or ours.scale)

    def _is_noise(self, ours: Sketch, pair: Counterpart, margin: float) -> bool:
        pair = self._settled(pair)
        error, grid = self._error(ours, pair), self.port.grids.get(pair.name)
        own = grid.scale / 2 if grid and pair.name not in self._exact else 0
        return error <= margin * own or error <= margin * math.hypot(own, self._noise(pair.name))

    def _since_anchors(self, other: str) -> set[str]:
        return self.port.raw.graph.ancestors([other], self._exact.__contains__) - self._exact

    def _noise(self, other: str) -> float:
        """The root mean square by which a tensor of the port moves when the levels since the anchors do."""
        raw, random = self.port.raw, np.random.default_rng(0)
        steps = raw.graph.in_order(self._since_anchors(other))
        fixed = [each for step in steps for each in raw.graph.fixed_steps(step)]
        values: dict[str, Array] = {}
        try:
            for step in sorted({*steps, *fixed}, key=raw.graph.place.__getitem__):
                for name in filter(raw.graph.stored.__contains__, step.inputs):
                    if name not in values and raw.value(name).ndim > 1:
                        values[name] = _dithered(raw.value(name), random)
                results = raw.run(step, step.operands(raw.value, values))
                rounds = quantises(step) and step.output != other
                values |= {x: _dithered(y, random) if rounds and np.ndim(y) else y for x, y in results.items()}
        except RegraftError:
            return 0
        if other not in values or values[other].shape != raw.values[other].shape:
            return 0
        moves = rms(Sketch(values[other]).clean - Sketch(raw.values[other]).clean)
        in_levels = other in self.port.grids and not is_float(values[other].dtype)
        return moves * self.port.grids[other].scale if in_levels else moves

    def _clips_inside(self, other: str) -> bool:
        """Whether values are cut off at a tensor that the source has no counterpart of."""
        graph, inside = self.port.graph, self._since_anchors(other)
        clipped = any(map(self._is_clipped, inside - set(graph.earlier(self._quantiser(other) or other))))
        computed = (inside - {self._computing(other)}) & graph.maker.keys()  # an input has no maker
        return clipped and not any(graph.is_layer(graph.maker[x]) for x in computed)

    def _is_clipped(self, other: str) -> bool:
        if (grid := self.port.grids.get(other)) is None:
            return False
        array = self.port.values[other]
        beyond = (array > grid.high - grid.scale / 2) | ((array < grid.low + grid.scale / 2) & (grid.low < -grid.scale))
        return bool(beyond.sum() > max(2, _CLIPPED * array.size))


def _dithered(levels: Array, random: np.random.Generator) -> Array:
    if is_float(levels.dtype) or levels.dtype == bool or levels.dtype.itemsize > 2:
        return levels
    draws = random.random(levels.shape, np.float32)
    moved = levels.astype(np.int32) + (draws < _MOVED / 2) - (draws > 1 - _MOVED / 2)
    return np.asarray(np.clip(moved, *level_range(levels)), levels.dtype)


def _decibels(want: Array, got: Array) -> float:
    if want.shape != got.shape:
        return 0
    ours, theirs = Sketch(want).clean, Sketch(got).clean
    return 20 * math.log10(max(1e-30, rms(ours)) / max(1e-30, rms(theirs - ours)))
