"""A source and a port, joined by one layout of the inputs, and run on one draw at a time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from regraft.comparing.diagnosis.proof import Fresh
from regraft.comparing.findings import Findings
from regraft.comparing.inputs import input_links
from regraft.comparing.inputs.draws import Arrays, Draw
from regraft.comparing.inputs.input_links import Binding
from regraft.comparing.inputs.variants import resembling
from regraft.comparing.pairing.precision import TOLERANCE
from regraft.comparing.verdict.trace_verdict import judge
from regraft.core import progress
from regraft.core.dtypes import Array, is_float
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.step_graph import StepGraph
from regraft.runtime.tracing.trace import Trace
from regraft.runtime.tracing.tracers import Traceable


class SourceFailed(RegraftError):
    """The source does not run on a draw, so there is nothing to hold the port to."""


class PortFailed(RegraftError):
    """The port does not run on a draw."""


@dataclass(frozen=True)
class Judge:
    """If the source is `cut` short, its outputs may be inner tensors of the port.

    `vocabularies` has, by the size of a table of the source, the number of its tokens that are no mere padding.
    """

    source: Traceable
    seed: int = 0
    tolerance: float | None = None
    cut: bool = False
    vocabularies: Mapping[int, int] = field(default_factory=dict)

    def __call__(self, ours: Trace, theirs: Trace, moved: bool, fresh: Fresh, related: bool = False) -> Findings:
        self._refuse_random(ours)
        with progress.task("comparing"):
            return judge(ours, self.with_ends(theirs), moved, self.tolerance, fresh, related)

    def with_ends(self, theirs: Trace) -> Trace:
        if self.cut:
            theirs.ends = list(dict.fromkeys([*theirs.ends, *theirs.floats]))
        return theirs

    def step_graph(self, specs: Mapping[str, TensorSpec]) -> StepGraph:
        with _failing(SourceFailed, "the source"):
            return self.source.step_graph(specs)

    def trace(self, arrays: Arrays) -> Trace:
        with _failing(SourceFailed, "the source"):
            return self.source.trace(arrays)

    def run(self, arrays: Arrays) -> dict[str, Array]:
        with _failing(SourceFailed, "the source"):
            return self.source.run(arrays)

    def _refuse_random(self, ours: Trace) -> None:
        """A recorded module does not show its random steps, so every source is simply run again."""
        for name, again in self.run({name: ours.values[name] for name in self.source.inputs}).items():
            before = np.asarray(ours.value(name))
            if before.shape != again.shape or measures.error(before, again) > TOLERANCE:
                raise RegraftError(
                    "the source is random: two runs on the same input give different outputs",
                    "turn its dropout off with --pin or --input, or compare an earlier tensor with --fetch NAME",
                )


@dataclass(frozen=True)
class Comparison:
    judge: Judge
    port: Traceable
    binding: Binding

    def run_source(self, arrays: Arrays) -> dict[str, Array]:
        """Outputs that hold NaN are no answer."""
        outputs = self.judge.run(arrays)
        if any(is_float(array.dtype) and np.isnan(array).any() for array in outputs.values()):
            raise SourceFailed("the source itself gives NaN")
        return outputs

    def run_port(self, arrays: Arrays) -> dict[str, Array]:
        with _failing(PortFailed, "the port"):
            return self.port.run(input_links.carry(self.binding, arrays, self.port.inputs))

    def traces(self, arrays: Arrays) -> tuple[Trace, Trace]:
        """The port goes first, since in a wrong layout it mostly fails at once."""
        try:
            with _failing(PortFailed, "the port"):
                theirs = self.port.trace(input_links.carry(self.binding, arrays, self.port.inputs))
        except PortFailed:
            self.judge.run(arrays)
            raise
        return self.judge.trace(arrays), theirs

    def findings(self, draw: Draw, ours: Trace, theirs: Trace, related: bool = False) -> Findings:
        """Of the traces of a draw. A cause is proved on fresh inputs that resemble it."""
        return self.judge(ours, theirs, input_links.moves(self.binding), self._fresh(draw.arrays), related)

    def _fresh(self, arrays: Arrays) -> Fresh:
        @cache
        def fresh() -> tuple[Trace, Trace] | None:
            linked = {link.name: arrays[link.name] for link in self.binding.values()}
            others = {**arrays, **resembling(linked, np.random.default_rng([self.judge.seed, 1]))}
            try:
                ours, theirs = self.traces(others)
            except RegraftError:
                return None
            return ours, self.judge.with_ends(theirs)

        return fresh


@contextmanager
def _failing(kind: type[RegraftError], side: str) -> Iterator[None]:
    try:
        yield
    except RegraftError as error:
        raise kind(*error.within(side).args) from error
