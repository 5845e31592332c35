"""Give both sides the same inputs, in each layout that might be the port's, and keep the verdict that says the most."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from regraft.comparing.findings import Findings, Undecided
from regraft.comparing.inputs import input_links, rows
from regraft.comparing.inputs.draws import Arrays, Draw
from regraft.comparing.inputs.input_links import Binding
from regraft.comparing.inputs.input_sizes import Sizing
from regraft.comparing.quantisation.quantised_ends import level_inputs, with_real_ends
from regraft.comparing.verdict import dumps, input_layout
from regraft.comparing.verdict.comparison import Comparison, Judge, PortFailed, SourceFailed
from regraft.comparing.verdict.dumps import Dump
from regraft.comparing.verdict.first_draw import FirstDraw, first_draw
from regraft.comparing.verdict.further_draws import Differs, FurtherDraws
from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec, specs_of
from regraft.core.text import counted
from regraft.runtime.tracing.tracers import GraphTracer, Traceable

NO_INPUT = (Draw({}, ""),)


@dataclass(frozen=True)
class Conclusion:
    """The `findings` are for the draw that `input` describes and `arrays` hold. The outputs agreed on all `tried`."""

    findings: Findings
    input: str
    arrays: Arrays
    tried: list[str]


@dataclass(frozen=True)
class Verification:
    """`time_first` says that the port is meant to take time before the batch.

    If the source is `cut` short, its outputs may be inner tensors of the port. `declared` are the inputs in the
    source's own file, if `source` has been given dynamic sizes that it did not have there.
    """

    source: Traceable
    seed: int = 0
    tolerance: float | None = None
    cut: bool = False
    time_first: bool = False
    declared: Mapping[str, TensorSpec] = field(default_factory=dict)
    vocabularies: Mapping[int, int] = field(default_factory=dict)

    def against(self, port: Traceable | Dump, samples: Iterable[Draw] = NO_INPUT) -> Conclusion:
        """`samples` are the user's inputs, in the source's layout. Inputs that they lack are noise, or in a dump."""
        judge, watched = Judge(self.source, self.seed, self.tolerance, self.cut, self.vocabularies), Samples(samples)
        if isinstance(port, Dump):
            conclusion = _with_dump(judge, port, watched)
        else:
            conclusion = self._with_levels_heeded(judge, port, watched)
        if conclusion.findings.agrees:
            watched.refuse_constant()
        return conclusion

    def _with_levels_heeded(self, judge: Judge, port: Traceable, samples: "Samples") -> Conclusion:
        """One side may take a quantised input as its integer levels, and the other as real numbers."""
        if isinstance(port, GraphTracer) and (names := level_inputs(port, self.source)):
            conclusion = self._with_side(judge, with_real_ends(port, names), samples)
            return replace(conclusion, input=f"{conclusion.input}; {', '.join(names)} is quantised for the port")
        declares_floats = all(spec.dtype is not None and is_float(spec.dtype) for spec in port.inputs.values())
        if declares_floats and (names := level_inputs(self.source, port)):
            raise RegraftError(
                f"the source takes {names[0]} as quantised integers, and the port takes real numbers",
                "exchange the two, so that the quantised model is the port",
            )
        return self._with_side(judge, port, samples)

    def _with_side(self, judge: Judge, port: Traceable, samples: "Samples") -> Conclusion:
        """The first layout that agrees on the first draw is the port's."""
        sample = next(samples)
        ours, bindings = self.bindings(port, sample)
        if self.time_first or input_layout.names_time_first(port.inputs):
            bindings = input_layout.time_first(bindings, required=self.time_first)
        conclusions: list[Conclusion] = []
        errors: list[RegraftError] = []
        as_given: list[Findings | None] = []  # of the layouts in which the port ran on the inputs as they are
        for binding in bindings:
            comparison, plain = Comparison(judge, port, binding), not input_links.moves(binding)
            sizing = Sizing.of(ours, self.source.inputs, self.declared, port.inputs, binding)
            if as_given and input_layout.exchanges_batch(binding):
                if conclusion := _exchanged(comparison, sizing, sample, as_given[0]):
                    return conclusion
                continue
            try:
                first = first_draw(comparison, sample, sizing)
            except RegraftError as error:
                errors.append(error)
                as_given += [None] if plain and not isinstance(error, SourceFailed | PortFailed) else []
                continue
            if first.findings.agrees:
                return _on_further_draws(comparison, first, sizing, samples)
            conclusions.append(
                _conclusion(first.findings, first.draw, binding, [], sizing.notes(first.shapes, sample.arrays))
            )
            as_given += [first.findings] if plain else []
        return _best(conclusions, errors)

    def bindings(self, port: Traceable, sample: Draw) -> tuple[dict[str, TensorSpec], list[Binding]]:
        """The source's inputs with the sample's sizes, but for a dynamic batch, and their possible layouts."""
        given = specs_of(sample.arrays)
        batched = rows.batched(sample.arrays, {name: spec.shape for name, spec in self.source.inputs.items()})
        exact = {**self.source.inputs, **given}
        # A batch size is often only a default, so in the end that of noise is taken for dynamic too.
        loosened = (), batched, [*batched, *(name for name in exact if name not in given)]
        for theirs, loose in itertools.product(_accepted(port), loosened):
            ours = {name: _any_batch(spec) if name in loose else spec for name, spec in exact.items()}
            if bindings := input_links.bindings(ours, theirs, list(given)):
                return ours | {name: _any_batch(ours[name]) for name in batched}, bindings
        raise input_links.mismatch(exact, port.inputs)


class Samples(Iterator[Draw]):
    """The user's inputs, checked as they are read."""

    def __init__(self, samples: Iterable[Draw]) -> None:
        self._samples, self._constant = iter(samples), True

    def __next__(self) -> Draw:
        return self.noted(next(self._samples))

    def noted(self, sample: Draw) -> Draw:
        for name, array in sample.arrays.items():
            if is_float(array.dtype) and not np.isfinite(array).all():
                raise RegraftError(f"the input {name} holds NaN or infinity, so the two sides cannot be compared on it")
        several = [array for array in sample.arrays.values() if array.size > 1]
        self._constant &= bool(several) and all(np.all(array == array.flat[0]) for array in several)
        return sample

    def refuse_constant(self) -> None:
        if self._constant:
            raise Undecided(
                "no difference was found, but the input is constant, and many faults would not show on it",
                "give a real input, or none, for noise",
            )


def _on_further_draws(comparison: Comparison, first: FirstDraw, sizing: Sizing, samples: Iterable[Draw]) -> Conclusion:
    further = FurtherDraws(comparison, first, sizing)
    try:
        count = sum(map(further.on_given, itertools.chain([first.sample], samples)))
        further.on_other_draws()
    except Differs as found:
        return _conclusion(found.findings, found.draw, comparison.binding, further.tried, [])
    told = f"{counted(count, 'input')}, the first being {first.draw.told}" if count > 1 else first.draw.told
    notes = [*sizing.notes(first.shapes, first.sample.arrays), *further.notes]
    return _conclusion(first.findings, replace(first.draw, told=told), comparison.binding, further.tried, notes)


def _exchanged(comparison: Comparison, sizing: Sizing, sample: Draw, as_given: Findings | None) -> Conclusion | None:
    """The verdict on a port that ran as given, if exchanging batch and time makes it agree on every draw."""
    with suppress(RegraftError):
        first = first_draw(comparison, sample, sizing, input_layout.outputs_alike)
        if first.findings.agrees and _on_further_draws(comparison, first, sizing, ()).findings.agrees:
            findings = input_layout.verdict(first.findings, as_given, comparison.binding)
            return Conclusion(findings, first.draw.told, first.draw.arrays, [])
    return None


def _conclusion(findings: Findings, draw: Draw, binding: Binding, tried: list[str], notes: list[str]) -> Conclusion:
    findings = replace(findings, notes=findings.notes + notes)
    return Conclusion(findings, draw.told + input_links.told(binding), draw.arrays, tried)


def _with_dump(judge: Judge, dump: Dump, samples: Samples) -> Conclusion:
    """Each sample must agree, in one of the ways to read the inputs that it lacks from the dump."""
    tried: list[str] = []
    for sample in samples:
        conclusions, errors = [], []
        for draw in dumps.readings(judge.source, dump, sample):
            try:
                findings = dumps.judge_dump(judge, dump, samples.noted(draw))
                conclusions.append(Conclusion(findings, draw.told, draw.arrays, []))
            except RegraftError as error:
                errors.append(error)
            if conclusions and conclusions[-1].findings.agrees:
                break
        else:
            return replace(_best(conclusions, errors), tried=tried)
        tried.append(conclusions[-1].input)
    return replace(conclusions[-1], tried=tried)


def _best(conclusions: Sequence[Conclusion], errors: Sequence[RegraftError]) -> Conclusion:
    """Of layouts that do not agree, the one that pairs the most. A wrong layout must not outvote a doubt."""
    unproven = [error for error in errors if isinstance(error, Undecided)]
    if unproven or not conclusions:
        raise (unproven or errors or [RegraftError("the port lacks some of the inputs", "give them with --input")])[0]
    return max(conclusions, key=lambda conclusion: _worth(conclusion.findings))


def _worth(findings: Findings) -> tuple[int, bool]:
    return sum(pair.agrees for pair in findings.layers), findings.cause is not None and findings.cause.kind != "unknown"


def _accepted(port: Traceable) -> Iterator[Mapping[str, TensorSpec]]:
    """The inputs that a port declares and then, if their sizes are only defaults, those of any size."""
    yield port.inputs
    if isinstance(port, GraphTracer) and not port.strict_shapes:
        yield {name: TensorSpec(x.shape and (None,) * len(x.shape), x.dtype) for name, x in port.inputs.items()}


def _any_batch(spec: TensorSpec) -> TensorSpec:
    return TensorSpec((None, *spec.shape[1:]), spec.dtype) if spec.shape else spec
