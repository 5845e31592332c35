"""Search until nothing more is found.

One search is enough for most networks. But what a network does may depend on its weights and on its input, as when
a router picks experts. So the target gets the weights that were found, is recorded again, and is searched again.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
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
from regraft.core.dtypes import dtype_name
from regraft.core.errors import RegraftError
from regraft.core.transforms import Shape
from regraft.porting.candidates import Candidates, Layers
from regraft.porting.cells import find_cells
from regraft.porting.layers import RECURRENT, Layer, find_layers, pads_time, weights_of
from regraft.porting.search import Decision, Search
from regraft.porting.side import Side
from regraft.porting.stored_weights import StoredWeight
from regraft.porting.transfers import Transfers
from regraft.recipe.writer import Transfer
from regraft.runtime.tracing.step_graph import StepGraph
from regraft.runtime.tracing.trace import Trace
from regraft.runtime.tracing.tracers import Traceable

_MOST_ROUNDS = 64
_MOST_FRUITLESS = 3  # rounds in a row, for a network that routes
_ROUTING = frozenset(["ArgMax", "ArgMin", "TopK"])
_FEW_VALUES = 1024  # of a larger input, one row may be enough
_TOLERANCE = 1e-4
_COARSE = {"float16": 2**-9, "bfloat16": 2**-6}


class NoRun(RegraftError):
    """There is no input on which both sides run."""


@dataclass(frozen=True)
class Found:
    """`transfers` are by the target's names. Those that are `sound` come from layers that read the source's values.

    reached   the target's weights that some input reached. `read` are the source's.
    resized   for each table whose shapes differ, the source's and the target's.
    paddings  for each table of tokens whose sizes differ, the source's size by the target's. Some are of outputs too.
    inflation the mode in which kernels were inflated, if any were.
    padded_in_time  the first layer of the target that pads time with zeros.
    stray     its first layer that does not agree. `error` adds up those of all layers.
    starts_well  its first layer reads the source's values, in their order.
    routes    whether another input may reach other weights.
    """

    transfers: dict[str, Transfer]
    sound: set[str]
    reached: set[str]
    read: set[str]
    resized: dict[str, tuple[Shape, Shape]]
    paddings: dict[int, int]
    padded_outputs: dict[int, int]
    inflation: str
    padded_in_time: str
    stray: str
    error: float
    starts_well: bool
    routes: bool


@dataclass(frozen=True)
class Rounds:
    """`source_weights` finds the weights in a graph of the source. `load` gives the target what transfers make.

    `inflation` is the mode for a target with 3-D kernels. "auto" is the average, unless the target pads time.
    """

    source: Traceable
    target: Traceable
    source_weights: Callable[[StepGraph], Mapping[str, StoredWeight]]
    target_weights: Mapping[str, StoredWeight]
    load: Callable[[Mapping[str, Transfer]], None]
    seed: int
    inflation: str = ""
    habits: set[Hashable] = field(default_factory=set)

    def run(self, sample: Draw) -> Found:
        """`sample` has the user's inputs, if there are any."""
        comparison, draws, found = self._first(sample)
        arrays, wanted = next(draws), {weight.name for weight in self.target_weights.values() if weight.trained}
        fruitless = 0
        for _ in range(_MOST_ROUNDS):
            if fruitless >= (_MOST_FRUITLESS if found.routes else 1) or (not found.stray and wanted <= found.reached):
                break
            self.load(found.transfers)
            try:
                arrays = arrays if found.stray else next(draws)
                more = _merged(found, self._search(*comparison.traces(arrays)))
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
            results.append((comparison, draws, found := self._search(*traces)))
            if not found.stray or (found.starts_well and len(results) == 1):
                return results[-1]
        if not results:
            raise errors[0]
        least = min(found.error for _, _, found in results)
        return next(result for result in results if result[2].error <= 2 * least)

    def _search(self, ours: Trace, theirs: Trace) -> Found:
        for who, trace in (("source", ours), ("target", theirs)):
            if trace.evaluate is None:
                raise RegraftError(f"the {who} cannot be recorded op by op", "`regraft match` works from names alone")
        source, target = Side(ours, self.source_weights(ours.graph)), Side(theirs, self.target_weights)
        tolerance = max(_tolerance(ours), _tolerance(theirs))
        cells = _cells(source, target)
        layers = Layers(target, find_layers(target, cells[1], bool(self.inflation)))
        candidates = Candidates(source, find_layers(source, cells[0]), tolerance)
        decisions = Search(candidates, layers, tolerance, self.habits).decisions()
        padded = next((theirs.label(x.reader.output).layer for x in layers.all if pads_time(target, x)), "")
        inflation = self.inflation if self.inflation != "auto" else "center" if padded else "average"
        matches = [x.match for x in sorted(decisions, key=lambda decision: bool(decision.error)) if x.match]
        transfers = Transfers(source, target, inflation)
        paddings = dict(_paddings(decisions))
        return Found(
            transfers.of(matches),
            {name for x in decisions if x.match and not x.error for name in _names(target, x.match.target)},
            {weight.name for weight in target.origins.values()},
            {name for weight in source.origins.values() for name in weight.names},
            transfers.resized,
            paddings,
            {size: real for size, real in paddings.items() if size in _widths(theirs) and real in _widths(ours)},
            inflation,
            padded,
            next((theirs.label(_end(x, theirs)).layer for x in decisions if x.error), ""),
            sum(decision.error for decision in decisions),
            next(decision.is_sound for decision in decisions if decision.is_evidence),
            any(step.op in _ROUTING for step in theirs.graph.steps),
        )

    def output_ranks(self, sample: Draw) -> set[int]:
        """Those of the source."""
        comparison = Comparison(Judge(self.source, self.seed), self.source, {x: Link(x) for x in self.source.inputs})
        sizing = Sizing.of(self.source.inputs, self.source.inputs, {}, self.source.inputs, {})
        _, (trace, _) = _first_traces(comparison, sample, sizing)
        return {np.ndim(trace.value(name)) for name in trace.graph.outputs}


def _cells(*sides: Side) -> list[list[Layer]]:
    """Those of each side, if both are known to be recurrent. Otherwise their steps are better matched one by one."""
    cells = [find_cells(side) for side in sides]
    has_op = (any(step.op in RECURRENT for step in side.graph.steps) for side in sides)
    return cells if all(map(any, zip(cells, has_op, strict=True))) else [[] for _ in sides]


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


def _merged(old: Found, new: Found) -> Found:
    """What is not sound may be from a run in which the wrong branches were taken."""
    kept = {name: each for name, each in old.transfers.items() if name in old.sound and name not in new.sound}
    reached = new.reached | old.sound
    return replace(new, transfers=new.transfers | kept, sound=old.sound | new.sound, reached=reached)


def _tolerance(trace: Trace) -> float:
    """Two steps of its coarsest type, or else what rounding in float32 adds up to."""
    dtypes = {dtype_name(trace.values[name].dtype) for name in trace.floats}
    return max([_TOLERANCE, *(_COARSE.get(dtype, 0) for dtype in dtypes)])


def _widths(trace: Trace) -> set[int]:
    return {size for name in trace.graph.outputs for size in np.shape(trace.value(name))[-1:]}


def _names(side: Side, layer: Layer) -> Iterator[str]:
    return (side.origins[weight].name for weight in weights_of(side, layer))


def _end(decision: Decision, trace: Trace) -> str:
    return decision.layer.reader.output if decision.layer else trace.graph.outputs[0]


def _paddings(decisions: Sequence[Decision]) -> Iterator[tuple[int, int]]:
    for match in (decision.match for decision in decisions):
        if match and match.target.kind == "table":
            ours, theirs = (layer.terms["kernel"].form[1] for layer in (match.target, match.sources[0]))
            if ours != theirs:
                yield ours, theirs
