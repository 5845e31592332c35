"""Seek a counterpart in the port for each tensor of the source, by its values.

Each tensor is first looked up as the source computed it. One that finds no counterpart is replayed from the anchors and
looked up again, and may then be further off than its tolerance, if rounding explains that.
"""

import copy
from contextlib import suppress
from functools import cached_property
from typing import Self

from regraft.comparing.pairing import rounding, selections
from regraft.comparing.pairing.paired_traces import PairedTraces
from regraft.comparing.pairing.saturation import telling
from regraft.comparing.pairing.tensor_index import Counterpart, TensorIndex
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.step_graph import MOVING, WEIGHTY, Step
from regraft.runtime.tracing.trace import Trace

_LOOSE = 0.05  # no error above this is put down to rounding
_FAINT = 30  # tolerances, up to which an error may fade below one in later layers
_JUMP = 10  # by how much an error grows where such a fault starts
_TYPICAL = 2  # tolerances, for the mean error as a share of the mean value
_REACH = 7  # weighty steps that may lie between two anchors of a port with a graph


class TensorPairing(PairedTraces):
    """The pairs in `restarted` agree only when they are replayed.

    `unskipped` is the port's result of a recurrent step that only the source skips, if the next fault is one.
    """

    _reach = _REACH

    def __init__(self, source: Trace, port: Trace, chosen: float | None, moved: bool) -> None:
        super().__init__(source, port, chosen, moved)
        self.restarted: set[str] = set()
        self.unskipped: str | None = None
        self._original: TensorPairing | None = None
        self._by_parts = self._hiding_errors()
        for name in dict.fromkeys([*source.graph.varying, *source.graph.outputs]):
            if name in self._comparable:
                self._note(name, self.find(name, source.value(name)))

    def on(self, source: Trace, port: Trace) -> Self:
        """The same pairs and anchors between two other runs, with no search."""
        other = copy.copy(self)
        other._take(source, self._original.on(port, source)._as_replayed() if self._original else port)
        return other

    def mirrored(self) -> "TensorPairing":
        """With the sides exchanged, and the faults that are already placed left behind."""
        mirror = TensorPairing(self.port, self._as_replayed(), self.chosen, self.moved)
        mirror._original, mirror.tolerance = self, self.tolerance
        mirror.restart()
        return mirror

    def with_near_misses(self) -> Self:
        """A faint fault may exceed the tolerance where it starts, and fade below it. This pairs where it starts too."""
        graph, other = self.source.graph, copy.copy(self)
        other.pairs, other._taken, other._replayed = dict(self.pairs), set(self._taken), {}
        skipped = self.stretch(filter(self._follows_jump, self.pairs)) - self.pairs.keys()
        for name in (name for name in graph.varying if name in skipped and name in self._telling):
            with suppress(RegraftError):
                if name not in graph.outputs and graph.feeds_weights(name):  # and so is no part of an activation
                    within = min(_LOOSE, _FAINT * self.outputs.tolerance(name))
                    found = other._closest(name, other.replayed(name), within)
                    other._note(name, found if found and found.name not in other._taken else None)
        other._replayed.clear()
        return other

    def restart(self) -> None:
        """Give each tensor that is unaccounted for a second chance, from the anchors."""
        graph, depths = self.source.graph, dict[str, int]()
        for name in self.lost():
            before = (depths.get(parent, 0) for parent in graph.parents(name) if not self.anchored(parent))
            depths[name] = max(before, default=0) + self._counts(graph.maker[name])
            within_reach = depths[name] <= self._reach or not self.port.evaluate
            if within_reach and name in self._comparable and name not in self.pairs:
                with suppress(RegraftError):  # a step that cannot run alone gets no second chance
                    self._note(name, self._find_again(name))
                    self._note_unused(name)
                if name in self.pairs:
                    self.restarted.add(name)
                    self._forget(name)
        self.unskipped = self._unpair_after_skip() if self.port.evaluate and self.unpaired() else None

    def find_output(self, name: str, array: Array, within: float | None = None) -> Counterpart | None:
        """The port's output that agrees with these values of the source's output `name`."""
        found = self.outputs.matches(name, array, within)
        return min(found, key=lambda pair: (pair.error, pair.name in self._taken), default=None)

    def find(self, name: str, array: Array, within: float | None = None) -> Counterpart | None:
        """The port's tensor that agrees with these values of the source's, `within` an error or else the tolerance."""
        if name in self.source.graph.outputs:
            return self.find_output(name, array, within)
        found = self._closest(name, array, within or self._coarsest)
        if found is None or found.error > (within or self.outputs.tolerance(name, found.name)):
            return None
        gaps = self.outputs.gaps(name, array, found.name, found.arrangement) if name in self._by_parts else []
        return found if all(gap.error <= (within or gap.tolerance) for gap in gaps) else None

    def supports(self, name: str, array: Array) -> Counterpart | None:
        """The port's tensor that is near enough to these values to show that a graft before them was right."""
        found = self.find(name, array, min(_LOOSE, 10 * self._coarsest))
        return found if found and (name in self.source.graph.outputs or name in self._telling) else None

    def _take(self, source: Trace, port: Trace) -> None:
        super()._take(source, port)
        used = port.graph.ancestors(port.ends)
        self._dropped = [name for name in port.floats if name in port.graph.maker and name not in used]
        self.__dict__.pop("index", None)

    @cached_property
    def index(self) -> TensorIndex:
        """The port's tensors that can be evidence."""
        port, tolerance = self.port, self.outputs.tolerance
        dropped = set(self._dropped)
        return TensorIndex(port, [x for x in port.floats if x not in dropped and telling(port, x, tolerance("", x))])

    def _counts(self, step: Step) -> bool:
        """Towards the reach."""
        return step.op in WEIGHTY

    def _unpair_after_skip(self) -> str | None:
        """A step that is masked in every row repeats the old state, which pairs with the port's of a step before.

        If the port goes on from the new state instead, the fault is here, and all later pairs are such repetitions.
        """
        graph, port = self.source.graph, self.port
        for name, dropped in selections.skipped_steps(self.source):
            if dropped in self.pairs and self.grafted.isdisjoint(later := graph.descendants([name])):
                state, theirs = self.current(name), port.graph.descendants([self.pairs[dropped].name])
                alike = (x for x in port.floats if x in theirs and port.values[x].size == state.clean.size)
                if not TensorIndex(port, alike).find(state, max(_LOOSE, self.tolerance)):
                    for each in later - set(graph.outputs):
                        self.pairs.pop(each, None)
                    self._replayed.clear()
                    return self.pairs[dropped].name
        return None

    def _hiding_errors(self) -> set[str]:
        """The last layer of each output that differs in a small part alone. Its tensors are judged by parts too."""
        source, graph = self.source, self.source.graph
        doubtful = [name for name in graph.outputs if name in graph.maker and not self.find(name, source.value(name))]
        hiding = [name for name in doubtful if any(self.outputs.close(name, source.value(name), self._coarsest))]
        tail = graph.since_product(*hiding)
        return tail.union(*map(graph.parents, tail))

    def _closest(self, name: str, array: Array, within: float) -> Counterpart | None:
        source, op = self.source, self.port.graph.op
        moving = source.graph.op(name) in MOVING
        sketch = source.sketch(name) if array is source.values[name] else source.sketch_as(name, array)
        found = self.index.find(sketch, within, lambda x: ((op(x) in MOVING) != moving, x in self._taken))
        if found is None:
            return None
        bound = _TYPICAL * max(self.outputs.tolerance(name, found.name), found.error)
        if found.error * sketch.scale <= bound * sketch.typical:
            return found
        # A trained transformer has a few huge values. On their scale, a fault in the others looks like rounding.
        return None if sketch.typical_error(found.arrangement(self.port.sketch(found.name).clean)) > bound else found

    def _find_again(self, name: str) -> Counterpart | None:
        array, graph, loose = self.replayed(name), self.source.graph, max(_LOOSE, self._coarsest)
        if name in graph.outputs:
            found = min(self.outputs.close(name, array, loose), key=lambda pair: pair.error, default=None)
        else:
            found = self._closest(name, array, loose) if array.size else None
        if found is None:
            return None
        if found.error > self.outputs.tolerance(name, found.name):
            return found if graph.next_affine(name) is None and self._is_rounding(name, found) else None
        by_parts = found.error and (name in graph.outputs or name in self._by_parts)
        return found if not by_parts or self._is_rounding(name, found) else None

    def _is_rounding(self, name: str, found: Counterpart) -> bool:
        """Whether each part that is beyond its tolerance moves as much when the source is rounded otherwise."""
        array, whole = self.replayed(name), self.outputs.precision(name, found.name)
        gaps = self.outputs.gaps(name, array, found.name, found.arrangement, name in self._by_parts)
        beyond = [(gap, whole.narrowed(gap.tolerance)) for gap in gaps if gap.error > gap.tolerance]
        for precision in {precision for _, precision in beyond}:
            moves = rounding.deviation(self.source, name, array, self.stretch([name]), self.given, precision)
            own = (gap for gap, each in beyond if each == precision)
            if any(gap.error * gap.scale > moves.max(where=gap.mask, initial=0) for gap in own):
                return False
        return True

    def _as_replayed(self) -> Trace:
        """The source as if it had had the anchors all along, up to a few layers past them."""
        if not self.restarted and not self.grafted:
            return self.source
        graph, values = self.source.graph, dict(self.source.values)
        for name, pair in self.pairs.items():
            values[name] = self.counterpart(pair)
        for name in (name for name, depth in graph.depths(self.lost()).items() if depth <= _REACH):
            with suppress(RegraftError):
                values[name] = self.replayed(name)
        return Trace(graph, values, self.source.evaluate)

    def _follows_jump(self, name: str) -> bool:
        """Whether a pair's error is near its tolerance, and follows a fault or is far above those of its anchors."""
        error = self.pairs[name].error
        if error * _JUMP < self.tolerance_of(name) or not self.anchored(name):
            return False
        return bool(self.grafted) or self.inherited_error(name) * _JUMP < error

    def _note_unused(self, name: str) -> None:
        if self._dropped and name not in self.pairs and name in self._telling and name in self.source.floats:
            sketch = self.current(name)
            alike = [other for other in self._dropped if self.port.values[other].size == sketch.clean.size]
            if found := TensorIndex(self.port, alike).find(sketch, self._coarsest):
                self.unused[name] = found
