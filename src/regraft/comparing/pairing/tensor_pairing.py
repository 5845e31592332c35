"""Pair the source's tensors with the port's, and find those that nothing accounts for.

Tensors pair by their values. One with no counterpart is no fault if something computed from it has one: that is how a
folded BatchNorm, a fused bias or a reordered flatten looks.

A deep network amplifies rounding until two correct runs drift apart. So a tensor that finds no counterpart is computed
again from the *port's* values of the last tensors that did, the anchors. What is left is the error of that layer alone.
A fault is passed in the same way: the port's wrong values are grafted into the source, and become anchors.
"""

import copy
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from regraft.comparing.axis_orders import Arrangement, Sizes
from regraft.comparing.pairing import rounding, selections
from regraft.comparing.pairing.outputs import Outputs
from regraft.comparing.pairing.saturation import blinded, telling
from regraft.comparing.pairing.tensor_index import Counterpart, TensorIndex
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.measures import Sketch
from regraft.runtime.tracing.step_graph import MOVING, WEIGHTY, Step
from regraft.runtime.tracing.trace import Trace

_LOOSE = 0.05  # no error above this is put down to rounding
_FAINT = 30  # tolerances, up to which an error may fade below one in later layers
_JUMP = 10  # by how much an error grows where such a fault starts
_TYPICAL = 2  # tolerances, for the mean error as a share of the mean value
_REACH = 7  # weighty steps that may lie between two anchors of a port with a graph


class TensorPairing:
    """`pairs` maps source tensors to their counterparts. Those in `restarted` agree only when computed from anchors.

    Those in `grafted` do not agree, but the source goes on from the port's values.
    `moved` says that the port's inputs have another layout than the source's.
    A `chosen` tolerance replaces those that the precisions give. `tolerance` is the one that holds at `focus`.
    `unused` has the counterparts that the port computes and then drops, as it may an LSTM's last state.
    `unskipped` is the port's result of a recurrent step that only the source skips, if the next fault is one.
    """

    _reach = _REACH

    def __init__(self, source: Trace, port: Trace, chosen: float | None, moved: bool) -> None:
        self.chosen, self.moved = chosen, moved
        self._take(source, port)
        self.pairs: dict[str, Counterpart] = {}
        self.restarted: set[str] = set()
        self.grafted: set[str] = set()
        self._taken: set[str] = set()
        self._abandoned: set[str] = set()
        self._original: TensorPairing | None = None
        self.resized = False
        self.unused: dict[str, Counterpart] = {}
        self.unskipped: str | None = None
        outputs = source.graph.outputs
        self.tolerance = self._coarsest = max(self.outputs.tolerance(x, y) for x in outputs for y in ("", *port.ends))
        self._telling = {
            name
            for name in (*source.floats, *outputs)
            if telling(source, name, self.outputs.tolerance(name), name in outputs)
        }
        self._comparable = self._telling | set(outputs)
        self._telling -= blinded(source, self.tolerance)
        summaries = selections.summaries(source) if port.evaluate else {}
        self._summarised = {name: whole for name, whole in summaries.items() if whole in self._telling}
        self._by_parts = self._hiding_errors()
        for name in dict.fromkeys([*source.graph.varying, *outputs]):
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
                    found = other._closest(
                        name, other.replayed(name), min(_LOOSE, _FAINT * self.outputs.tolerance(name))
                    )
                    other._note(name, found if found and found.name not in other._taken else None)
        other._replayed.clear()
        return other

    def tolerance_of(self, name: str) -> float:
        """For a tensor of the source that has a counterpart."""
        return self.outputs.tolerance(name, self.pairs[name].name)

    def focus(self, name: str, other: str) -> None:
        self.tolerance = self.outputs.tolerance(name, other)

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

    def graft(self, pairs: Mapping[str, Counterpart]) -> None:
        """From now on, the source has the port's values for these tensors."""
        for name, pair in pairs.items():
            self._note(name, replace(pair, error=0))
            self.grafted.add(name)
            self.resized |= pair.arrangement.shape != np.shape(self.source.value(name))
        self._replayed.clear()

    def abandon(self, name: str) -> None:
        """Look no further at the outputs that come from a tensor."""
        graph = self.source.graph
        self._abandoned |= {output for output in graph.outputs if name in graph.ancestors([output])}

    def distrust_selections(self) -> None:
        """What is picked from a tensor that differs is no evidence."""
        self._telling -= selections.picked(self.source, self.pairs.keys(), self.unpaired())

    def unpaired(self) -> list[str]:
        """The outputs that still need an explanation."""
        return [name for name in self.source.graph.outputs if name not in self.pairs and name not in self._abandoned]

    def lost(self) -> list[str]:
        """The source's tensors that have no counterpart, and lead to none that is evidence."""
        graph = self.source.graph
        needed = graph.ancestors(name for name in graph.outputs if name not in self._abandoned)
        needed -= graph.ancestors(name for name in self.pairs if self.vouches(name))
        needed -= graph.ancestors(parent for name in self.unused for parent in graph.parents(name))
        return [name for name in graph.varying if name in needed and name in graph.maker]

    def explained(self) -> set[str]:
        """The port's tensors that lead to a counterpart which is evidence."""
        graph, paired = self.port.graph, [pair.name for name, pair in self.pairs.items() if self.vouches(name)]
        siblings = (name for pair in self.unused.values() for name in graph.maker[pair.name].outputs if name)
        return graph.ancestors([*paired, *siblings])

    def unexplained(self) -> list[str]:
        """The port's tensors that lead to an output, and to no such counterpart."""
        graph = self.port.graph
        covered, needed = self.explained().union(graph.inputs), graph.ancestors(self.port.ends)
        names = [name for name in self.port.floats if graph.root(name) not in covered]
        return [name for name in names if name in needed] if graph.steps else self._without_copies(names, covered)

    def vouches(self, name: str) -> bool:
        """Whether agreement here shows that all earlier layers agree. At a saturated output it does not.

        Nor does a summary, unless the tensor that it summarises agrees too.
        """
        if name in self.grafted:
            return True
        graph = self.source.graph
        whole = self._summarised.get(graph.root(name))
        return name in self._telling and (whole is None or any(each in self.pairs for each in graph.earlier(whole)))

    def anchored(self, name: str) -> bool:
        """A tensor that may be folded into the next is no anchor: its counterpart may be the next one's."""
        graph = self.source.graph
        if name not in self.pairs or name not in graph.maker or name in self.grafted:
            return name not in graph.maker or name in self.grafted
        moved = graph.op(name) in MOVING and any(earlier in self.pairs for earlier in list(graph.earlier(name))[1:])
        return not moved and graph.next_affine(name) is None and self.vouches(name)

    def stretch(self, names: Iterable[str]) -> set[str]:
        """Tensors, and all that lies between them and the anchors."""
        return self.source.graph.ancestors(names, self.anchored)

    def arrangements(self) -> dict[tuple[Sizes, Sizes], Arrangement]:
        """By the shapes in the source and in the port, how the latest pair of those shapes that agrees is laid out."""
        agreeing = (pair for name, pair in self.pairs.items() if name not in self.grafted)
        return {(x.arrangement.shape, self.port.value(x.name).shape): x.arrangement for x in agreeing}

    def inherited_error(self, name: str) -> float:
        """The largest error of the anchors that a tensor is computed from."""
        parents = (parent for each in self.stretch([name]) for parent in self.source.graph.parents(each))
        return max((self.pairs[x].error for x in parents if x in self.pairs and self.anchored(x)), default=0)

    def counterpart(self, pair: Counterpart) -> Array:
        """The port's values, in the source's arrangement."""
        return pair.arrangement(self.port.value(pair.name))

    def replayed(self, name: str) -> Array:
        """What the source makes of the anchors."""
        graph = self.source.graph
        if name not in graph.maker:
            return self.source.value(name)
        if name not in self._replayed:
            stretch = graph.ancestors([name], lambda each: each in self._replayed or self.anchored(each))
            for step in graph.in_order(stretch):
                self._replayed.update(self.source.run(step, step.operands(self.given)))
        return self._replayed[name]

    def given(self, name: str) -> Array:
        """A tensor as an input to a replayed step. After a graft of another shape, sizes are worked out again."""
        graph = self.source.graph
        between = not self.anchored(name) if name in graph.varying else self.resized and name in graph.measured
        if between:
            return self.replayed(name)
        own = self.source.value(name)
        from_port = name in self.grafted or (name in self.pairs and name in graph.maker and self.anchored(name))
        return self.counterpart(self.pairs[name]).astype(own.dtype, copy=False) if from_port else own

    def current(self, name: str) -> Sketch:
        """A tensor as it is replayed or, if its step cannot run alone, as the source had it."""
        try:
            return self.source.sketch_as(name, self.replayed(name))
        except RegraftError:
            return self.source.sketch(name)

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
        self.source, self.port = source, port
        self.outputs = Outputs(source, port, self.moved, self.chosen)
        used = port.graph.ancestors(port.ends)
        self._dropped = [name for name in port.floats if name in port.graph.maker and name not in used]
        self._replayed: dict[str, Array] = {}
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

    def _forget(self, name: str) -> None:
        """What led up to an anchor is not needed again."""
        if self.anchored(name):
            for each in self.stretch([name]):
                self._replayed.pop(each, None)

    def _note(self, name: str, found: Counterpart | None) -> None:
        if found:
            self.pairs[name] = found
            self._taken.add(found.name)

    def _note_unused(self, name: str) -> None:
        if self._dropped and name not in self.pairs and name in self._telling and name in self.source.floats:
            sketch = self.current(name)
            alike = [other for other in self._dropped if self.port.values[other].size == sketch.clean.size]
            if found := TensorIndex(self.port, alike).find(sketch, self._coarsest):
                self.unused[name] = found

    def _without_copies(self, names: list[str], covered: set[str]) -> list[str]:
        """With no graph to tell, a tensor that holds an explained one's values is explained too."""
        known = TensorIndex(self.port, [name for name in self.port.floats if name in covered])
        return [name for name in names if not known.find(self.port.sketch(name), 0)]
