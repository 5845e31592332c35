"""Mistakes in attention.

Every framework spells attention in its own steps. `layers` finds it and reads it into one `form`, the `mistakes` change
that form, and its result goes back into the source's tensor.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from regraft.comparing.diagnosis.experiments import Lab, Trial
from regraft.comparing.diagnosis.faults.attention import layers, mistakes
from regraft.comparing.diagnosis.faults.attention.form import EMPTY_ROWS, Attention, Change
from regraft.comparing.diagnosis.faults.attention.layers import AttentionLayer
from regraft.core.errors import RegraftError
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.step_graph import Step
from regraft.runtime.tracing.trace import Values


def trials(lab: Lab, steps: Sequence[Step]) -> Iterator[Trial]:
    for layer in layers.among(lab.graph, steps):
        if (own := _faithful(lab, layer)) is None:
            continue
        # If each head's result agrees, only their merging can be wrong, and the other mistakes would spend the budget.
        agrees = lab.pairing.anchored(layer.context.output) and layer.context.output not in lab.scope
        for mistake in (mistakes.head_orders if agrees else mistakes.every)(lab, own):
            wrong = mistake.change(own)
            for rows in EMPTY_ROWS if wrong.has_empty_rows else [own.empty_rows]:
                make = partial(_make, layer, own, mistake.change, rows)
                yield Trial(mistake.kind, make, mistake.finding, mistake.fix)


def _faithful(lab: Lab, layer: AttentionLayer) -> Attention | None:
    """None if the form does not give the layer's own result. Any trial would then hide a second change."""
    try:
        read, result = lab.once(layer.read), lab.value(layer.context.output)
    except (RegraftError, ValueError):  # its axes are not those of attention
        return None
    forms = (replace(read, empty_rows=rows) for rows in (EMPTY_ROWS if read.has_empty_rows else [read.empty_rows]))
    bound = max(lab.pairing.tolerance, measures.resolution(result.dtype))
    return next((form for form in forms if measures.error(result, layer.written(lab, form)) <= bound), None)


def _make(layer: AttentionLayer, own: Attention, change: Change, rows: str, lab: Lab) -> Values:
    wrong = replace(change(lab.once(layer.read)), empty_rows=rows)
    if not lab.budget.allows(wrong.score_count, own.score_count):
        raise RegraftError("the experiment might not fit in memory")
    lab.budget.spend(2 * wrong.score_count)
    return {layer.context.output: layer.written(lab, wrong)}
