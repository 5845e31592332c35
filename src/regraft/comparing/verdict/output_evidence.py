"""Whether each output, and each part of a joined one, could have differed on some input on which it agreed."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from regraft.comparing.findings import Findings, Undecided
from regraft.comparing.inputs.draws import Arrays
from regraft.comparing.pairing import saturation
from regraft.comparing.pairing.output_parts import OutputPart, joined_parts
from regraft.core.dtypes import Array, is_float
from regraft.core.errors import some
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.step_graph import MOVING
from regraft.runtime.tracing.trace import Trace

_ACTIVATIONS = frozenset(["Clip", "HardSigmoid", "Relu", "Sigmoid", "Softsign", "Tanh"])  # each can flatten one part
_STILL = 1e-6  # values that move less than this with the input have not moved


@dataclass
class _Subject:
    """An output, or the part of one under `mask`, that `op` made from `inputs`. `labels` are not floats."""

    told: str
    output: str
    mask: Array | None
    op: str
    inputs: set[str]
    labels: bool
    first: Array | None = None
    lively: bool = False
    moved: bool = False
    count: int = 0
    flaws: list[str] = field(default_factory=list)

    def values(self, outputs: Arrays) -> Array | None:
        array = outputs[self.output]
        if self.mask is None:
            return array
        return array[self.mask] if array.shape == self.mask.shape else None

    def compare(self, values: Array, least: float) -> None:
        """With those of the first run, which had inputs of the same shapes. Floats must move by the `least` error."""
        if self.first is None:
            self.first = values
        elif values.shape != self.first.shape or measures.error(self.first, values) > (0 if self.labels else least):
            self.moved = True


class OutputEvidence:
    """Starts from the source's trace of a run that agreed, and gathers from the outputs of further ones."""

    def __init__(self, trace: Trace, findings: Findings) -> None:
        self._tolerance = findings.tolerance
        self._inputs = {name: trace.values[name] for name in trace.graph.inputs if name in trace.values}
        self._varied: set[str] = set()
        paired = {pair.source for pair in findings.layers if pair.agrees}
        ends = {trace.label(name).name for name in (*trace.graph.inputs, *trace.graph.outputs)}
        # With no inner tensor to go by, a constant would pass for an output that moves by less than the tolerance.
        self._least_move = self._tolerance if paired <= ends else _STILL
        self._subjects = [each for name in trace.graph.outputs for each in self._subjects_of(trace, name, paired)]
        outputs = {name: np.asarray(trace.value(name)) for name in trace.graph.outputs}
        self._blind = bool(self._inputs) and not any(name in trace.graph.varying for name in outputs)
        self.add(self._inputs, outputs)

    def add(self, inputs: Arrays, outputs: Arrays) -> None:
        """The source's outputs in a run where the port's agreed with them."""
        self.contrast(inputs, outputs)
        for subject in self._subjects:
            if (values := subject.values(outputs)) is not None:
                flaw = self._flaw(subject, values)
                subject.lively |= flaw is None
                subject.count += values.size
                subject.flaws += [flaw] if flaw else []

    def contrast(self, inputs: Arrays, outputs: Arrays, share: float = 1) -> None:
        """The source's outputs in a run of its own, which only shows what depends on the input.

        The inputs have moved this `share` of the way from the first run's to unrelated ones.
        """
        if all(np.shape(inputs[name]) == np.shape(array) for name, array in self._inputs.items()):
            self._varied |= {name for name, array in self._inputs.items() if not np.array_equal(inputs[name], array)}
            for subject in self._subjects:
                if not subject.moved and (values := subject.values(outputs)) is not None:
                    subject.compare(values, max(_STILL, share * self._least_move))

    @property
    def complete(self) -> bool:
        return bool(self._varied) and not any(map(self._lack, self._subjects))

    @property
    def needs_labels(self) -> bool:
        """Whether more runs of the same kind would help."""
        return any(subject.labels and self._lack(subject) for subject in self._subjects)

    def require(self) -> None:
        reasons = [f"{subject.told} {lack}" for subject in self._subjects if (lack := self._lack(subject))]
        if reasons or self._blind:
            raise Undecided(
                "no difference was found, but these outputs could not have shown one",
                *some(reasons or ["no output depends on the values of an input"], 5),
                "give a real --input, in the range that the model expects, or name the tensors to compare with --fetch",
            )

    def _lack(self, subject: _Subject) -> str | None:
        """Why it is no evidence so far."""
        if not subject.lively:
            return subject.flaws[0]
        still = not subject.moved and not self._varied.isdisjoint(subject.inputs)
        if subject.labels and (still or subject.count < saturation.LEAST_LABELS):
            return "holds too few distinct labels to tell ports apart"
        return "is constant: it stays the same when the input changes" if still else None

    def _flaw(self, subject: _Subject, values: Array) -> str | None:
        """Why these values say nothing about how they were computed."""
        if not values.size:
            return "is empty"
        if subject.labels:
            return None
        sketch = measures.Sketch(values)
        if saturation.at_limits(subject.op, sketch, self._tolerance):
            return "is saturated: each value sits at a limit, where a fault would not show"
        if not sketch.clean.any() or (values.size > 1 and not sketch.spread):
            return f"is constant: every value is {float(values.flat[0]):.6g}"
        return None

    def _subjects_of(self, trace: Trace, name: str, paired: set[str]) -> Iterator[_Subject]:
        """What does not depend on the input, such as a detector's anchors, is proved by one comparison."""
        graph, told = trace.graph, f"the output {trace.label(name).name}"
        if name not in graph.varying:
            return
        for part in joined_parts(trace, name, MOVING | _ACTIVATIONS) or [OutputPart(name, np.empty(0, bool))]:
            held = [each for each in graph.earlier(part.tensor) if each in trace.values]
            labels = next((each for each in held if not is_float(trace.values[each].dtype)), None)
            if labels and part.mask.size and self._is_vouched_for(trace, labels, paired):
                continue
            inputs = graph.ancestors([part.tensor]).intersection(graph.inputs) if graph.steps else set(graph.inputs)
            whole = part.tensor == name
            words = told if whole else f"the part {trace.label(part.tensor).name} of {told}"
            op = part.activation or graph.op(graph.root(part.tensor))
            yield _Subject(words, name, None if whole else part.mask, op, inputs, labels is not None)

    def _is_vouched_for(self, trace: Trace, name: str, paired: set[str]) -> bool:
        """A few class numbers are evidence if the scores behind them agree, and so is what no real number leads to."""
        graph = trace.graph
        behind = graph.ancestors([name], set(trace.floats).__contains__)
        scores = [parent for each in behind for parent in graph.parents(each) if parent not in behind]
        if not scores:
            return bool(graph.steps)
        shown = (each for score in scores for each in graph.earlier(score) if each in trace.values)
        return any(trace.label(x).name in paired and saturation.telling(trace, x, self._tolerance, True) for x in shown)
