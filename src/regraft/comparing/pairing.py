"""Pair the source's tensors with the port's, and find those that nothing accounts for.

Tensors pair by their values. One with no counterpart is no fault if something computed from it has one: that is how a
folded BatchNorm, a fused bias or a reordered flatten looks.

A deep network amplifies rounding until two correct runs drift apart. So a tensor that finds no counterpart is computed
again from the *port's* values of the last tensors that did, the anchors. What is left is the error of that layer alone.
"""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from regraft.comparing import measures
from regraft.comparing.arranging import output_arrangements
from regraft.comparing.catalogue import Catalogue, Counterpart
from regraft.comparing.evidence import blinded, telling
from regraft.comparing.traces import Trace
from regraft.comparing.wiring import MOVING, WEIGHTY
from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError

_RANKING = frozenset(["ArgMax", "ArgMin", "NonMaxSuppression", "TopK"])
_THRESHOLDING = frozenset(["Greater", "GreaterOrEqual", "Less", "LessOrEqual"])
_LOOSE = 0.05  # no error above this is put down to rounding
_MARGIN = 16  # how far an error may exceed one estimate of the rounding noise
_JITTER = 4e-7  # a few units in float32's last place
_REACH = 6  # weighty steps that may lie between two anchors of a port with a graph


class Pairing:
    """`pairs` maps source tensors to their counterparts. Those in `restarted` agree only when computed from anchors.

    `moved` says that the port's inputs have another layout than the source's.
    """

    def __init__(self, source: Trace, port: Trace, tolerance: float, moved: bool) -> None:
        self.source, self.port, self.tolerance, self.moved = source, port, tolerance, moved
        self.pairs: dict[str, Counterpart] = {}
        self.restarted: list[str] = []
        self._taken: set[str] = set()
        self._replayed: dict[str, Any] = {}
        self._catalogue = Catalogue(port, [name for name in port.floats if telling(port, name, tolerance)])
        outputs = source.wiring.outputs
        self._telling = {
            name for name in (*source.floats, *outputs) if telling(source, name, tolerance, name in outputs)
        }
        self._comparable = self._telling | set(outputs)
        self._telling -= blinded(source, tolerance)
        ends = (source.wiring.maker.get(source.wiring.root(name)) for name in outputs if port.evaluate)
        squashing = (step for step in ends if step and step.op in ("Sigmoid", "Softmax"))
        self._logits = {step.output: step.inputs[0] for step in squashing if step.inputs[0] in self._telling}
        for name in dict.fromkeys([*source.wiring.varying, *source.wiring.outputs]):
            if name in self._comparable:
                self._note(name, self.find(name, source.values[name], tolerance))

    def tolerance_of(self, name: str) -> float:
        """For a tensor of the source."""
        return self.tolerance

    def on(self, source: Trace, port: Trace) -> "Pairing":
        """The same pairs and anchors between two other runs, with no search."""
        other = copy.copy(self)
        other.source, other.port, other._replayed = source, port, {}
        other._catalogue = Catalogue(port, [name for name in port.floats if telling(port, name, self.tolerance)])
        return other

    def mirrored(self) -> "Pairing":
        """With the sides exchanged."""
        mirror = Pairing(self.port, self.source, self.tolerance, self.moved)
        mirror.restart()
        return mirror

    def restart(self) -> None:
        """Give each tensor that is unaccounted for a second chance, from the anchors."""
        wiring, lost = self.source.wiring, self.lost()
        depths: dict[str, int] = {}
        for name in lost:
            before = (depths.get(parent, 0) for parent in wiring.parents(name) if not self.anchored(parent))
            depths[name] = max(before, default=0) + (wiring.op(name) in WEIGHTY)
            within_reach = depths[name] <= _REACH or not self.port.evaluate
            if within_reach and name in self._comparable and name not in self.pairs:
                self._note(name, self._find_again(name))
                if name in self.pairs:
                    self.restarted.append(name)

    def distrust_selections(self) -> None:
        """What is picked from a tensor that differs, as a detector picks boxes, may agree and prove nothing.

        A threshold with no weights since the last agreement is only a part of an activation.
        """
        wiring, floats = self.source.wiring, set(self.source.floats)
        picked: set[str] = set()
        for name in wiring.varying:
            op, parents = wiring.op(name), wiring.parents(name)
            unpaired = (x for x in parents if x in floats and self.pairs.keys().isdisjoint(wiring.earlier(x)))
            selects = op in _RANKING or (op in _THRESHOLDING and self._follows_weights(name))
            if not picked.isdisjoint(parents) or (selects and any(unpaired)):
                picked.add(name)
        self._telling -= picked

    def lost(self) -> list[str]:
        """The source's tensors that have no counterpart, and lead to none that is evidence."""
        wiring = self.source.wiring
        covered = wiring.ancestors(name for name in self.pairs if self.vouches(name))
        return [name for name in wiring.varying if name not in covered and name in wiring.maker]

    def unexplained(self) -> list[str]:
        """The same among the port's tensors."""
        wiring = self.port.wiring
        paired = [pair.name for name, pair in self.pairs.items() if self.vouches(name)]
        covered = wiring.ancestors([*paired, *wiring.inputs])
        names = [name for name in self.port.floats if wiring.root(name) not in covered]
        return names if wiring.steps else self._without_copies(names, covered)

    def vouches(self, name: str) -> bool:
        """Whether agreement here speaks for all that came before. That of a saturated output does not.

        Nor do probabilities speak for their logits, for they hide much of an error even short of saturation.
        """
        wiring = self.source.wiring
        logits = self._logits.get(wiring.root(name))
        return name in self._telling and (logits is None or any(each in self.pairs for each in wiring.earlier(logits)))

    def anchored(self, name: str) -> bool:
        """A tensor that may be folded into the next is no anchor: its counterpart may be the next one's."""
        wiring = self.source.wiring
        if name not in self.pairs or name not in wiring.maker:
            return name not in wiring.maker
        moved = wiring.op(name) in MOVING and any(earlier in self.pairs for earlier in list(wiring.earlier(name))[1:])
        return not moved and wiring.next_affine(name) is None and self.vouches(name)

    def stretch(self, names: Iterable[str]) -> set[str]:
        """Tensors, and all that lies between them and the anchors."""
        return self.source.wiring.ancestors(names, self.anchored)

    def anchor(self, name: str) -> Any:
        """What the port has for an anchor, and what the source has for any other tensor."""
        own = self.source.value(name)
        if name not in self.pairs or name not in self.source.wiring.maker or not self.anchored(name):
            return own
        return self.pairs[name].arrangement(self.port.values[self.pairs[name].name]).astype(own.dtype, copy=False)

    def replayed(self, name: str) -> Any:
        """What the source makes of the anchors."""
        if name not in self._replayed:
            stretch = self.source.wiring.ancestors([name], lambda each: each in self._replayed or self.anchored(each))
            for step in self.source.wiring.in_order(stretch):
                self._replayed.update(self.source.run(step, map(self.given, step.inputs)))
        return self._replayed[name]

    def given(self, name: str) -> Any:
        """A tensor as an input to a replayed step."""
        between = name in self.source.wiring.varying and not self.anchored(name)
        return self.replayed(name) if between else self.anchor(name)

    def noise(self, name: str, whole: bool = False) -> float:
        """How much a tensor moves when each one since the anchors, or in the `whole` network, is rounded otherwise."""
        random = np.random.default_rng(0)
        start: Callable[[str], Any] = self.source.value if whole else self.anchor
        values: dict[str, Any] = {}

        def shaken(each: str) -> Any:
            array = values[each] if each in values else start(each)
            if each not in self.source.wiring.varying or not isinstance(array, np.ndarray) or not is_float(array.dtype):
                return array
            return np.asarray(array * (1 + _JITTER * random.standard_normal(array.shape, np.float32)), array.dtype)

        wiring = self.source.wiring
        calm = self.source.sketch_as(name, self.source.values[name] if whole else self.replayed(name))
        errors = []
        for _ in range(2):
            for step in wiring.in_order(wiring.ancestors([name]) if whole else self.stretch([name])):
                values.update(self.source.run(step, map(shaken, step.inputs)))
            same_shape = values[name].shape == calm.clean.shape
            errors.append(calm.error(measures.Sketch(values[name]).clean) if same_shape else 1.0)
        return max(errors)

    def whole_error(self, name: str) -> float:
        """Of a paired tensor, between the two runs as they were."""
        pair = self.pairs[name]
        return measures.error(self.source.values[name], pair.arrangement(self.port.values[pair.name]))

    def find_output(self, name: str, array: Array, within: float) -> Counterpart | None:
        """The port's output that agrees with these values of the source's output `name`."""
        exact, found = not is_float(array.dtype), []
        for other in self.port.ends:
            theirs = self.port.values[other]
            for arrangement in output_arrangements(array.shape, theirs.shape, self.moved):
                error = measures.error(array, arrangement(theirs))
                if error <= (0 if exact else within):
                    found.append(Counterpart(other, arrangement, error))
        return min(found, key=lambda pair: (pair.error, pair.name in self._taken), default=None)

    def find(self, name: str, array: Array, within: float) -> Counterpart | None:
        """The port's tensor that agrees with these values of the source's tensor `name`."""
        source, port = self.source, self.port
        if name in source.wiring.outputs:
            return self.find_output(name, array, within)
        moving = source.wiring.op(name) in MOVING
        sketch = source.sketch(name) if array is source.values[name] else source.sketch_as(name, array)
        return self._catalogue.find(
            sketch, within, lambda other: ((port.wiring.op(other) in MOVING) != moving, other in self._taken)
        )

    def _follows_weights(self, name: str) -> bool:
        wiring = self.source.wiring
        return any(wiring.op(each) in WEIGHTY for each in wiring.ancestors([name], self.pairs.__contains__))

    def _find_again(self, name: str) -> Counterpart | None:
        try:
            array = self.replayed(name)
            found = self.find(name, array, max(_LOOSE, self.tolerance)) if array.size else None
            if found and found.error > self.tolerance:
                folded = self.source.wiring.next_affine(name) is not None
                return None if folded or found.error > _MARGIN * self.noise(name) else found
        except RegraftError:  # a step that cannot run alone gets no second chance
            return None
        return found

    def _note(self, name: str, found: Counterpart | None) -> None:
        if found:
            self.pairs[name] = found
            self._taken.add(found.name)

    def _without_copies(self, names: list[str], covered: set[str]) -> list[str]:
        """With no graph to tell, a tensor that holds an explained one's values is explained too."""
        known = Catalogue(self.port, [name for name in self.port.floats if name in covered])
        return [name for name in names if not known.find(self.port.sketch(name), 0)]
