"""Find the first draw on which the two sides can be judged, and judge them on it in full."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from regraft.comparing.findings import Drift, Findings, Undecided
from regraft.comparing.inputs import input_sizes, rows
from regraft.comparing.inputs.draws import Draw, Draws, Style
from regraft.comparing.inputs.input_roles import Role, input_roles
from regraft.comparing.inputs.input_sizes import Shapes, Sizing
from regraft.comparing.pairing.precision import quantises
from regraft.comparing.verdict.comparison import Comparison, PortFailed, SourceFailed
from regraft.comparing.verdict.output_evidence import OutputEvidence
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec
from regraft.runtime.tracing.step_graph import RECURRENT, SELECTING
from regraft.runtime.tracing.trace import Trace

Hopeful = Callable[[Trace, Trace], bool]

_SMALL_TRACE = 8 << 20  # bytes; a batch whose trace is larger is traced by one row


@dataclass(frozen=True)
class FirstDraw:
    """`draw` holds the user's `sample`, or a part of its rows, and `draws` makes others like it.

    There is `evidence` only if the port agreed. A port that `selects` gives outputs whose sizes depend on the values.
    The first axis of a source that is `recurrent` may be time.
    """

    sample: Draw
    draw: Draw
    draws: Draws
    style: Style
    findings: Findings
    evidence: OutputEvidence | None
    quantised: bool
    selects: bool
    recurrent: bool

    @property
    def shapes(self) -> Shapes:
        return {name: array.shape for name, array in self.draw.arrays.items()}

    @property
    def is_part(self) -> bool:
        return self.draws.given is not self.sample


def first_draw(comparison: Comparison, sample: Draw, sizing: Sizing, hopeful: Hopeful | None = None) -> FirstDraw:
    """Where the source stops or gives NaN, other noise and sizes are tried. Only `hopeful` traces are judged."""
    errors: list[RegraftError] = []
    for given in portions(comparison, sample, sizing):
        known = {**sizing.declared, **{name: array.shape for name, array in given.arrays.items()}}
        for shapes in input_sizes.first_shapes(sizing.free, known):
            has_noise = len(given.arrays) < len(shapes)
            for style in (Style(), Style(unit=True)) if has_noise else (Style(),):
                try:
                    return _judged(comparison, sample, given, shapes, style, hopeful)
                except (SourceFailed, PortFailed, Undecided) as failure:
                    errors.append(type(failure)(*failure.args))  # without its frames, which hold the traces
            if not isinstance(errors[-1], SourceFailed):
                break
        if isinstance(errors[-1], Drift | PortFailed):
            break
    error = next((error for error in errors if not isinstance(error, SourceFailed)), errors[0])
    shapes = input_sizes.first_shapes(sizing.free, sizing.declared)[0]
    raise type(error)(*error.args, *sizing.notes(shapes, sample.arrays))


def portions(comparison: Comparison, sample: Draw, sizing: Sizing) -> Iterator[Draw]:
    """The rows to trace: as many as the port takes, or else one if all would take much memory."""
    names = sizing.batched(sample.arrays)
    if chunk := sizing.chunk(sample.arrays):
        yield rows.taken(sample, names, 0, chunk)
        return
    count = len(sample.arrays[names[0]]) if names else 1
    if count > 1 and _row_bytes(comparison, row := rows.taken(sample, names, 0, 1), sizing) * count > _SMALL_TRACE:
        yield row
    yield sample


def _row_bytes(comparison: Comparison, row: Draw, sizing: Sizing) -> int:
    """0 if the source does not run on one row."""
    shapes = input_sizes.first_shapes(sizing.free, {name: array.shape for name, array in row.arrays.items()})[0]
    try:
        trace = comparison.judge.trace(draws_beside(comparison, row, shapes).beside(row, shapes, Style()).arrays)
    except SourceFailed:
        return 0
    return sum(trace.values[name].nbytes for name in trace.floats)


def draws_beside(comparison: Comparison, given: Draw, shapes: Shapes) -> Draws:
    source, theirs = comparison.judge.source, comparison.port.inputs
    dtypes = {x: given.arrays[x].dtype if x in given.arrays else spec.dtype for x, spec in source.inputs.items()}
    specs = {name: TensorSpec(shape, dtypes[name]) for name, shape in shapes.items()}
    taken = {link.name: theirs[other].dtype for other, link in comparison.binding.items()}
    try:
        graph = comparison.judge.step_graph(specs)
    except SourceFailed:  # a live module may refuse made-up values, and take the user's
        if given.arrays.keys() < specs.keys():
            raise
        graph = comparison.judge.trace(given.arrays).graph
    roles = input_roles(specs, taken, given.arrays, graph)
    sizes = comparison.judge.vocabularies
    roles |= {
        name: Role("tokens", sizes[x.number]) for name, x in roles.items() if x.kind == "tokens" and x.number in sizes
    }
    return Draws(roles, dtypes, given, set(specs) - set(taken), comparison.judge.seed)


def _judged(
    comparison: Comparison,
    sample: Draw,
    given: Draw,
    shapes: Shapes,
    style: Style,
    hopeful: Hopeful | None,
) -> FirstDraw:
    draws = draws_beside(comparison, given, shapes)
    draw = draws.beside(given, shapes, style)
    ours, theirs = comparison.traces(draw.arrays)
    if hopeful and not hopeful(ours, comparison.judge.with_ends(theirs)):
        raise RegraftError("the outputs differ in this layout too")
    findings = comparison.findings(draw, ours, theirs)
    steps = [*ours.graph.steps, *theirs.graph.steps]
    evidence = OutputEvidence(ours, findings) if findings.agrees else None
    selects = any(step.op in SELECTING for step in steps)
    kinds = (kind for step in ours.graph.steps for kind in (step.op, ours.label(step.output).type))
    recurrent = not RECURRENT.isdisjoint(kinds)  # an unrolled layer shows only in its labels
    return FirstDraw(sample, draw, draws, style, findings, evidence, any(map(quantises, steps)), selects, recurrent)
