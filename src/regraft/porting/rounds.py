"""Search until nothing more is found.

One search is enough for most networks. But what a network does may depend on its weights and on its input, as when
a router picks experts. So the target gets the weights that were found, is recorded again, and is searched again.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from regraft.comparing.inputs import input_sizes
from regraft.comparing.inputs.draws import Arrays, Draw, Style
from regraft.comparing.inputs.input_links import Link
from regraft.comparing.inputs.input_sizes import Shapes, Sizing
from regraft.comparing.verdict.comparison import Comparison, Judge, PortFailed, SourceFailed
from regraft.comparing.verdict.first_draw import draws_beside, portions
from regraft.comparing.verdict.input_layout import exchanges_batch
from regraft.comparing.verdict.verification import Verification
from regraft.core.errors import RegraftError
from regraft.porting.findings import Found, merged, search
from regraft.porting.side import Side
from regraft.porting.stored_weights import StoredWeight
from regraft.porting.straight_source import has_control_flow, straightened
from regraft.recipe.writer import Transfer
from regraft.runtime.tracing.step_graph import StepGraph
from regraft.runtime.tracing.trace import Trace
from regraft.runtime.tracing.tracers import GraphTracer, Traceable

_MOST_ROUNDS = 64
_MOST_FRUITLESS = 3  # rounds in a row, for a network that routes
_FEW_VALUES = 1024  # of a larger input, one row may be enough


class NoRun(RegraftError):
    """There is no input on which both sides run."""


@dataclass(frozen=True)
class Rounds:
    """`source_weights` finds the weights in a graph of the source. `load` gives the target what transfers make."""

    source: Traceable
    target: Traceable
    source_weights: Callable[[StepGraph], Mapping[str, StoredWeight]]
    target_weights: Mapping[str, StoredWeight]
    load: Callable[[Mapping[str, Transfer]], None]
    seed: int
    inflation: str = ""
    habits: set[Hashable] = field(default_factory=set)
    is_straight: bool = False

    def run(self, sample: Draw) -> Found:
        """`sample` has the user's inputs, if there are any."""
        comparison, draws, found = self._first(sample)
        arrays, wanted = next(draws), {weight.name for weight in self.target_weights.values() if weight.trained}
        fruitless = 0
        for _ in range(_MOST_ROUNDS):
            may_mend = found.stray and (found.routes or found.lacks or self.habits)
            if fruitless >= (_MOST_FRUITLESS if found.routes else 1) or (not may_mend and wanted <= found.reached):
                break
            self.load(found.transfers)
            try:
                arrays = arrays if found.stray else next(draws)
                more = merged(found, self._search(*comparison.traces(arrays)))
            except (PortFailed, SourceFailed):
                break
            fruitless = 0 if len(more.sound) > len(found.sound) else fruitless + 1
            found = more if not fruitless or found.stray else found
        return found

    def _first(self, sample: Draw) -> tuple[Comparison, Iterator[Arrays], Found]:
        """In the likeliest layout of the inputs, unless another agrees clearly better."""
        judge = Judge(self.source, self.seed)
        ours, bindings = Verification(self.source).bindings(self.target, sample)
        results, errors = [], []
        for binding in sorted(bindings, key=exchanges_batch):
            comparison = Comparison(judge, self.target, binding)
            sizing = Sizing.of(ours, self.source.inputs, {}, self.target.inputs, binding)
            try:
                draws, traces = _first_traces(comparison, sample, sizing)
            except NoRun as error:
                errors.append(error)
                continue
            if has_control_flow(traces[0]) and isinstance(self.source, GraphTracer) and not self.is_straight:
                with suppress(NoRun):
                    return replace(self, source=straightened(self.source, traces[0]), is_straight=True)._first(sample)
            results.append((comparison, draws, found := self._search(*traces)))
            if not found.stray or (found.starts_well and len(results) == 1):
                return results[-1]
        if not results:
            first, *others = dict.fromkeys(error.args[0] for error in errors)
            lines = (f"with its input in another layout, {other}" for other in others[:2])
            raise NoRun(first, *errors[0].args[1:], *lines)
        least = min(found.error for _, _, found in results)
        return next(result for result in results if result[2].error <= 2 * least)

    def _search(self, ours: Trace, theirs: Trace) -> Found:
        for who, trace in (("source", ours), ("target", theirs)):
            if trace.evaluate is None:
                raise RegraftError(f"the {who} cannot be recorded op by op", "`regraft match` works from names alone")
        source, target = Side(ours, self.source_weights(ours.graph)), Side(theirs, self.target_weights)
        return search(source, target, self.inflation, self.habits)

    def output_ranks(self, sample: Draw) -> set[int]:
        """Those of the source."""
        comparison = Comparison(Judge(self.source, self.seed), self.source, {x: Link(x) for x in self.source.inputs})
        sizing = Sizing.of(self.source.inputs, self.source.inputs, {}, self.source.inputs, {})
        _, (trace, _) = _first_traces(comparison, sample, sizing)
        return {np.ndim(trace.value(name)) for name in trace.graph.outputs}


def _first_traces(comparison: Comparison, sample: Draw, sizing: Sizing) -> tuple[Iterator[Arrays], tuple[Trace, Trace]]:
    """At the first sizes at which both run. The draws begin with the one that was traced."""
    failures = []
    is_small = sum(array.size for array in sample.arrays.values()) <= _FEW_VALUES and not sizing.chunk(sample.arrays)
    for given in [sample] if is_small else portions(comparison, sample, sizing):
        known = {**sizing.declared, **{name: array.shape for name, array in given.arrays.items()}}
        for shapes in input_sizes.first_shapes(sizing.free, known):
            for unit in (False, True)[: 1 + (len(given.arrays) < len(shapes))]:
                draws = _draws(comparison, given, shapes, unit)
                try:
                    arrays = next(draws)
                    return itertools.chain([arrays], draws), comparison.traces(arrays)
                except (PortFailed, SourceFailed) as failure:
                    failures.append(NoRun(*failure.args))  # without its frames, which hold the traces
    raise failures[0]


def _draws(comparison: Comparison, given: Draw, shapes: Shapes, unit: bool) -> Iterator[Arrays]:
    """What is given, and then others like it. To make any, the source must be run once more."""
    if is_whole := given.arrays.keys() >= shapes.keys():
        yield given.arrays
    draws = draws_beside(comparison, given, shapes)
    if not is_whole:
        yield draws.beside(given, shapes, Style(unit)).arrays
    while True:
        yield draws.varied(shapes, Style(unit, anew=("tokens",))).arrays
