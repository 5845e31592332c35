"""Trials, and the lab in which they run.

A trial is a function that replaces some tensors of the source, so the same trial can be made again on other inputs. A
lab gives it the source's tensors, computed from the port's own values at the anchors.

Some mistakes can only be undone, not made: a source may hold its epsilon folded into constants. So the same trials are
also run *mirrored*, on the port, to see whether the source's values come out.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar, cast

import numpy as np

from regraft.comparing.axis_orders import probes
from regraft.comparing.diagnosis.budget import Budget
from regraft.comparing.pairing.saturation import telling
from regraft.comparing.pairing.tensor_index import Counterpart, TensorIndex
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError
from regraft.runtime.session import TimedOut
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.step_graph import Step
from regraft.runtime.tracing.trace import Values

T = TypeVar("T")
Operand = Array | Callable[[Array], Array] | None
Make = Callable[["Lab"], Values]

ABSENT = "absent"
_NEARBY = 40  # of the other side's unexplained tensors
_SMALL = 20_000  # elements, below which a trial costs less than ruling it out


@dataclass(frozen=True)
class Trial:
    """`make` gives the tensors as the mistake makes them. `finding` and `fix` are for the reader, should it win.

    A trial that `omits` something must explain more than a port's half-way result, which lacks it rightly. One that
    makes a change in two places must explain the tensor `until`, or a later one, or else only its first half is shown.
    """

    kind: str
    make: Make
    finding: str
    fix: str
    omits: bool = False
    until: str = ""


def redo(step: Step, inputs: Mapping[int, Operand] | None = None, op: str = "", **attrs: object) -> Make:
    """A step with other attributes, or other inputs by position. None removes one, and a function changes an input."""
    kept = {name: value for name, value in {**step.attrs, **attrs}.items() if value is not None}
    changed = replace(step, op=op or step.op, attrs=kept)

    def make(lab: Lab) -> Values:
        arrays = step.operands(lab.value)
        for position, other in (inputs or {}).items():
            arrays[position] = other(lab.value(step.inputs[position])) if callable(other) else other
        return lab.run(changed, arrays)

    return make


def computed(name: str, function: Callable[..., Array], *operands: str) -> Make:
    """The tensor `name` as a function of the `operands`, or else of itself."""

    def make(lab: Lab) -> Values:
        return {name: np.asarray(function(*map(lab.value, operands or [name])), lab.ours.value(name).dtype)}

    return make


def moved(origins: Mapping[str, str]) -> Make:
    """Each tensor with the values of another."""
    return lambda lab: {name: lab.value(other).reshape(lab.value(name).shape) for name, other in origins.items()}


def together(*makes: Make) -> Make:
    return lambda lab: {name: value for make in makes for name, value in make(lab).items()}


class Lab:
    """Trials may change the tensors in `scope`, and aim at the other side's `targets`.

    `fitting` lets them fit numbers to the targets. `borders` are the last tensors that agree, where that matters.
    """

    def __init__(
        self,
        pairing: TensorPairing,
        scope: set[str],
        targets: Sequence[str],
        budget: Budget,
        mirrored: bool = False,
        fitting: bool = True,
    ) -> None:
        self.pairing, self.scope, self.targets, self.budget = pairing, scope, targets, budget
        self.mirrored, self.fitting = mirrored, fitting
        self.ours, self.theirs, self.graph = pairing.source, pairing.port, pairing.source.graph
        self.borders: list[str] = []
        self.assumed: Values = {}
        self._readings: dict[object, object] = {}

    @cached_property
    def index(self) -> TensorIndex:
        return TensorIndex(self.theirs, [x for x in self.targets if telling(self.theirs, x, self.pairing.tolerance)])

    @cached_property
    def depths(self) -> dict[str, int]:
        return self.graph.depths(self.scope)

    @cached_property
    def useful(self) -> set[str]:
        """The tensors that lead to an output."""
        return self.graph.ancestors(self.graph.outputs)

    def on(self, pairing: TensorPairing) -> "Lab":
        """The same lab, for a pairing on other inputs."""
        return Lab(pairing, self.scope, self.targets, self.budget, self.mirrored, self.fitting)

    def assuming(self, values: Values) -> "Lab":
        """A lab in which trials start from these values."""
        other = self.on(self.pairing)
        other.borders, other.assumed = self.borders, values
        return other

    def value(self, name: str) -> Array:
        """With no mistake made. Within the scope it is our own, even where the other side's agrees with it."""
        if name in self.assumed:
            return self.assumed[name]
        return self.pairing.replayed(name) if name in self.scope else self.pairing.given(name)

    def run(self, step: Step, inputs: Sequence[Array | None]) -> Values:
        """Raises RegraftError if the shapes do not fit, the results might not fit in memory, or a loop does not end."""
        self.budget.admit(self.ours, step, inputs)
        try:
            return self.ours.run(step, inputs)
        except TimedOut:
            self.budget.timeouts += 1
            raise

    def rerun(self, step: Step, changed: Values) -> Values:
        return self.run(step, step.operands(self.value, changed))

    def through(self, values: Values, *names: str) -> Values:
        """`values`, and what follows from them as far as the tensors `names`."""
        found, graph = dict(values), self.graph
        first = min((graph.place[step] for name in values for step in graph.users(name)), default=0)

        def precedes(name: str) -> bool:
            return name in values or graph.position(name) < first

        for step in graph.in_order(graph.ancestors(names, precedes) - values.keys()):
            if not found.keys().isdisjoint(step.inputs):
                found |= self.rerun(step, found)
        return {name: self.value(name) for name in names if name not in found} | found

    def once(self, read: Callable[["Lab"], T]) -> T:
        """What many trials read from the lab alike."""
        if read not in self._readings:
            self._readings[read] = read(self)
        return cast(T, self._readings[read])

    def layer(self, name: str) -> str:
        return self.ours.label(name).layer

    def setting(self, kind: str, make: Make, subject: str, ours: object, theirs: object, how: str = "") -> Trial:
        """A trial in which `subject` is `theirs` instead of `ours`."""
        return Trial(kind, make, *self.wording(subject, ours, theirs, how))

    def wording(self, subject: str, ours: object, theirs: object, how: str = "") -> tuple[str, str]:
        """The finding and the fix for a setting that differs. `how` says more about the fix."""
        source, port = (f"{x:.4g}" if isinstance(x, float) else x for x in self.source_first(ours, theirs))
        finding = f"{subject} is {port} in the port and {source} in the source"
        if ABSENT in (source, port):
            return finding, f"remove {subject}" if source == ABSENT else f"add {subject}"
        return finding, f"change {subject} to {source}{how and f' ({how})'}"

    def lacking(self, kind: str, make: Make, part: str) -> Trial:
        """A trial that takes away a part of our side."""
        has, lacks = self.source_first("source", "port")
        fix = f"add the {part} that is missing" if has == "source" else f"remove the {part}"
        return Trial(kind, make, f"the {has} applies {part} here, and the {lacks} does not", fix)

    def source_first(self, ours: T, theirs: T) -> tuple[T, T]:
        return (theirs, ours) if self.mirrored else (ours, theirs)

    def scalar(self, name: str) -> float | None:
        """The value of a constant that is one real number."""
        if not name or name in self.graph.varying or getattr(self.graph.stored.get(name), "size", 1) != 1:
            return None
        array = self.value(name)
        return float(array.flat[0]) if np.size(array) == 1 and is_float(array.dtype) else None

    @cached_property
    def their_steps(self) -> list[Step]:
        """The steps that make the other side's first unexplained tensors. Their settings are likely answers."""
        return self.theirs.graph.in_order(self.targets[:_NEARBY])

    @cached_property
    def their_numbers(self) -> list[float]:
        """The real constants and settings of those steps."""
        graph, numbers = self.theirs.graph, []
        for step in self.their_steps:
            for each in (step, *graph.fixed_steps(step)):
                numbers += [value for value in each.attrs.values() if isinstance(value, float)]
                stored = (graph.stored[name] for name in each.inputs if name in graph.stored)
                numbers += [float(w.numpy().flat[0]) for w in stored if w.size == 1 and is_float(w.dtype)]
        return list(dict.fromkeys(float(f"{number:.7g}") for number in numbers))

    def may_give(self, function: Callable[[Array], Array], x: Array) -> bool:
        """False if a sample shows that no tensor in the other side's graph is this element-wise function of `x`."""
        if x.size < _SMALL or not self.theirs.evaluate:
            return True
        for name in self.index.of_size(x.size)[:_NEARBY]:
            theirs = self.theirs.sketch(name)
            _, places, origins = probes((x.shape,), theirs.shapes)
            misses = np.abs(theirs.clean.ravel()[origins] - function(measures.numeric(x.flat[places]))).max(axis=1)
            if not misses.min() > 2 * self.pairing.tolerance * theirs.scale:
                return True
        return False

    def error_before(self, name: str, found: Counterpart) -> float:
        """With no mistake made. Infinite if the shapes or the NaNs differ."""
        try:
            return self.error(self.pairing.replayed(name), found)
        except RegraftError:  # an earlier fault left shapes that only the mistake can take
            return math.inf

    def error(self, ours: Array, found: Counterpart) -> float:
        sketch, theirs = measures.Sketch(ours), self.theirs.sketch(found.name)
        if ours.shape != found.arrangement.shape or theirs.clean.size != ours.size or theirs.nans != sketch.nans:
            return math.inf
        return sketch.error(found.arrangement(theirs.clean))
