"""Try a port on every draw that `agrees` stands for: the given inputs, other scales, batches, sizes and padding.

The first draw is traced. Later ones compare the outputs alone, and are traced only if those are in doubt.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from regraft.comparing.findings import Drift, Findings, Undecided
from regraft.comparing.inputs import input_sizes, rows
from regraft.comparing.inputs.draws import LOUD, PADDED, QUIET, Arrays, Draw, Style
from regraft.comparing.inputs.input_sizes import Sizing
from regraft.comparing.pairing.saturation import LEAST_LABELS
from regraft.comparing.verdict.comparison import Comparison, PortFailed, SourceFailed
from regraft.comparing.verdict.first_draw import FirstDraw
from regraft.core.errors import RegraftError
from regraft.runtime.tracing.trace import Trace

_PIXELS = 255
_LARGE = 16  # given values beyond this are loud already
_SEVERAL = 3  # rows; with two, the previous row is also the next, and the median is the mean
_MIXING = 10  # tolerances by which a batch's output may differ from its rows', since other kernels compute it


class Differs(Exception):
    """Ends the draws at the first one that shows a difference."""

    def __init__(self, findings: Findings, draw: Draw) -> None:
        self.findings, self.draw = findings, draw


class FurtherDraws:
    """Goes on from a `first` draw that agreed. `tried` lists the draws that agreed, and `notes` what could not be."""

    def __init__(self, comparison: Comparison, first: FirstDraw, sizing: Sizing) -> None:
        assert first.evidence and first.findings.outputs_agree
        self._comparison, self._first, self._sizing = comparison, first, sizing
        self._evidence, self._outputs_agree = first.evidence, first.findings.outputs_agree
        self._draws, self._shapes = first.draws, first.shapes
        self.tried, self.notes = [first.draw.told], list[str]()

    def on_given(self, sample: Draw) -> int:
        """A port with a fixed batch gets the rows in chunks of that size. Returns the number of those, or else 1."""
        names, chunk = self._sizing.batched(sample.arrays), self._sizing.chunk(sample.arrays)
        done = sample is self._first.sample  # its first chunk, or its first row, or all of it
        if chunk:
            chunks = list(rows.in_chunks(sample, names, chunk))
            for part in chunks[done:]:
                self._check_given(part)
            return len(chunks)
        if not done or self._first.is_part:
            self._check_given(sample)
        if names and len(sample.arrays[names[0]]) > self._shapes[names[0]][0] == 1:
            for row in itertools.islice(rows.in_chunks(sample, names, 1), done, None):
                if not self._evidence.complete:  # it is gathered at the first draw's sizes
                    self._check_given(row)
        return 1

    def on_other_draws(self) -> None:
        self._on_scales()
        self._on_padding()
        self._on_batch()
        self._on_sizes()
        for style in self._rescues():
            if self._evidence.complete:
                break
            self._check_leniently(self._draws.varied(self._shapes, style))
        self._evidence.require()

    def _check_given(self, given: Draw) -> None:
        shapes = input_sizes.first_shapes(self._sizing.free, {name: x.shape for name, x in given.arrays.items()})
        like_first = all(array.shape == self._shapes[name] for name, array in given.arrays.items())
        draw = self._draws.beside(given, self._shapes if like_first else shapes[0], self._first.style)
        try:
            self._check(draw, rows.batched(draw.arrays, self._sizing.free))
        except SourceFailed as error:
            raise RegraftError(*error.args, f"that was on {draw.told}") from error

    def _on_scales(self) -> None:
        """A quantised port is calibrated for one range, so it is tried only within that."""
        style = replace(self._first.style, padded=False)
        if not self._draws.of("real", "pixels"):
            self._check_valid([self._draws.varied(self._shapes, style)])
            return
        largest = max(np.abs(self._first.draw.arrays[name]).max(initial=0) for name in self._draws.of("real", "pixels"))
        gains = () if self._first.quantised else (4 if largest > _LARGE else LOUD, QUIET)
        agreed = [self._check_leniently(self._draws.varied(self._shapes, replace(style, gain=gain))) for gain in gains]
        if not agreed or not all(agreed):
            agreed.append(self._check_leniently(self._draws.varied(self._shapes, replace(style, spread=0.7))))
        if not any(agreed):
            raise Undecided(
                f"no difference was found on {self.tried[0]}, but the two sides could be compared at no other scale",
                "one of them stops, gives NaN or amplifies rounding there",
            )

    def _on_padding(self) -> None:
        """Noise was padded from the first, but what the user gave may not be."""
        if self._draws.given.arrays and self._draws.of(*PADDED):
            self._check_valid([self._draws.varied(self._shapes, replace(self._first.style, anew=PADDED))])

    def _on_batch(self) -> None:
        """One row and several, whichever the first draw did not have."""
        free, batches = self._sizing.free, self._sizing.batches
        names = list(batches) or [name for name, shape in free.items() if shape[:1] == (None,)]
        if not names or len({self._shapes[name][0] for name in names}) > 1:
            return
        before = self._shapes[names[0]][0]
        if any(batches.values()):
            self._on_fixed_batch(names, before)
            return
        if before > 1:
            self._check_batches(names, [1])
        if before < _SEVERAL:  # a source that runs on pairs may need an even batch
            self._check_batches(names, [_SEVERAL, 2 * before])

    def _check_batches(self, names: Sequence[str], counts: Sequence[int]) -> None:
        """The first of these sizes that the source runs on."""
        if not self._check_valid(self._batch(names, count) for count in counts):
            self._note_untried_batch(counts[0])

    def _on_fixed_batch(self, names: Sequence[str], before: int) -> None:
        """A source whose own file fixes the batch is right only at that, so the port is held to its rows."""
        count = max(_SEVERAL, 2 * before)
        draw = self._batch(names, count)
        if self._keeps_rows_apart(draw, names, before):
            self.tried.append(draw.told)
        elif self._first.selects:
            self._note_untried_batch(count)
        else:
            self._refuse_mixing(draw, names, before)

    def _batch(self, names: Sequence[str], count: int) -> Draw:
        shapes = {name: (count, *shape[1:]) if name in names else shape for name, shape in self._shapes.items()}
        return self._draws.resized(shapes, self._shapes, self._first.style)

    def _note_untried_batch(self, count: int) -> None:
        self.notes.append(f"the source gives nothing to compare a batch of {count} with")

    def _keeps_rows_apart(self, draw: Draw, names: Sequence[str], before: int) -> bool:
        """A first axis that was fixed above 1 may be time, so there only the shapes can tell."""
        together = self._run_port(draw)
        apart = [self._run_port(part) for part in rows.in_chunks(draw, names, before)]
        if before > 1:
            return not any(rows.keeps_its_batch(apart[0][name], array, before) for name, array in together.items())
        return rows.are_joined(apart, together, _MIXING * self._first.findings.tolerance)

    def _refuse_mixing(self, draw: Draw, names: Sequence[str], before: int) -> None:
        """If the source runs at that size, it names the layer. If it is recurrent and agrees, the rows are time."""
        if before == 1 and self._check_valid([draw]) and self._first.recurrent:
            return
        declared = self._sizing.batches[names[0]] or before
        raise Undecided(
            "the port declares a dynamic batch, and does not treat each row as the source does",
            f"that was on {draw.told}",
            f"the source was made for a batch of {declared}: give the port that size too",
        )

    def _on_sizes(self) -> None:
        choices = input_sizes.other_shapes(self._sizing.free, self._shapes)
        draws = (self._draws.resized(shapes, self._shapes, self._first.style) for shapes in choices)
        if choices and not self._check_valid(draws):
            told = f"of the sizes that were tried, the source runs on only {self._sizing.told(self._shapes)}"
            if self._sizing.declared:
                raise Undecided(told, "it was made for that size, so do not make it dynamic")
            self.notes.append(told)

    def _rescues(self) -> Iterator[Style]:
        """For outputs that have not yet been able to differ."""
        if self._draws.of("real") and not self._first.quantised:
            plain = Style(padded=False, anew=("real",))
            yield from (replace(plain, unit=True), replace(plain, unit=True, gain=_PIXELS), replace(plain, gain=QUIET))
        for number in range(2 * LEAST_LABELS):
            if self._evidence.needs_labels:
                yield replace(self._first.style, gain=1 if number % 2 or self._first.quantised else 4)

    def _check_valid(self, draws: Iterable[Draw]) -> bool:
        """Check the first of these that the source runs on. False if there is none."""
        for draw in draws:
            with suppress(SourceFailed):
                self._check(draw)
                return True
        return False

    def _check_leniently(self, draw: Draw) -> bool:
        """Values out of the usual range prove nothing if a side stops, overflows or loses itself in rounding."""
        try:
            self._check(draw, unusual=True)
        except (SourceFailed, PortFailed, Drift):
            return False
        return True

    def _check(self, draw: Draw, batched: Sequence[str] = (), unusual: bool = False) -> None:
        ours = self._comparison.run_source(draw.arrays)
        theirs = self._comparison.run_port(draw.arrays) if unusual else self._run_port(draw)
        if not self._outputs_agree(ours, theirs):
            if batched and len(draw.arrays[batched[0]]) > 2:
                self._narrow_down(draw, batched)
            else:
                self._trace(draw, unusual)
        self._evidence.add(draw.arrays, ours)
        self.tried.append(draw.told)

    def _narrow_down(self, draw: Draw, batched: Sequence[str]) -> None:
        """Tracing a whole batch takes its size in memory, so one or two rows that show the same are sought first."""
        parts = [*rows.in_chunks(draw, batched, 1), *rows.in_chunks(draw, batched, 2)]
        rounding = False
        for part in parts[: len(draw.arrays[batched[0]]) + 1] if self._comparison.judge.cut else parts:
            with suppress(SourceFailed):
                if not self._outputs_agree(self._comparison.run_source(part.arrays), self._run_port(part)):
                    self._trace(part)
                    rounding = True
        if not rounding:
            self._trace(draw)

    def _trace(self, draw: Draw, unusual: bool = False) -> None:
        ours, theirs = self._comparison.traces(draw.arrays)
        if unusual and (_overflows(ours) or _overflows(theirs)):
            raise SourceFailed("float16 overflows")
        try:
            findings = self._comparison.findings(draw, ours, theirs, related=True)
        except RegraftError as error:
            raise type(error)(*error.args, f"that was on {draw.told}; the two agree on {self.tried[0]}") from error
        if not findings.agrees:
            raise Differs(findings, draw)

    def _run_port(self, draw: Draw) -> Arrays:
        try:
            return self._comparison.run_port(draw.arrays)
        except PortFailed as error:
            raise Undecided(
                f"the port agrees on {self.tried[0]}, and fails on {draw.told}",
                *error.args,
                "if it is meant for one size only, fix that size: in the port, or in the source with --shape",
            ) from error


def _overflows(trace: Trace) -> bool:
    """Masks may hold -inf by design."""
    halves = (array for name in trace.floats if (array := trace.values[name]).dtype == np.float16)
    return any(not array.max() < np.inf for array in halves)
