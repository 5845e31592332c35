"""Unroll a loop that may stop early, but is known never to pass some number of steps.

`dynamic_rnn` with sequence lengths is one: it goes on while `step < STEPS and step < longest`. All the steps are built,
and the results are those of the last one that the loop would have run.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value, shape_of

MOST_STEPS = 1000
_ALL_ROWS = "all_rows"  # on a stack that is cut to the steps that ran: the whole, with zeros for the others


def speculate(
    g: Builder, start: list[Value], going: Callable[[list[Value]], Value], step: Callable[[list[Value]], list[Value]]
) -> list[Value] | None:
    """The last state, and then the stack of each further value that `step` gives. None if there is no such bound."""
    state, kept, live = start, start, g.constant(True)
    rows: list[list[Value]] = []
    count = g.constant(0)
    for _ in range(MOST_STEPS):
        condition = going(state)
        known = [flag for part in _conjuncts(condition) if (flag := g.known(part)) is not None]
        if not all(known):
            return [*kept, *(_stack(g, column, count) for column in zip(*rows, strict=True))] if rows else None
        after = step(state) if known else []
        if not known or any(x.shape is None or x.shape != y.shape for x, y in zip(state, after, strict=False)):
            return None
        live, state = g.op("And", live, condition), after[: len(start)]
        kept = [g.op("Where", live, new, old) for new, old in zip(state, kept, strict=True)]
        rows.append([g.op("Where", live, y, np.zeros((), g.dtype(y))) for y in after[len(start) :]])
        count = g.op("Add", count, g.cast(live, np.int64))
    return None


def refilled(g: Builder, node: ir.Node, inputs: Sequence[Value | None]) -> list[Value] | None:
    """A rewrite for `replay`: a stack that is padded with zeros to all its steps need not be cut at all."""
    whole = inputs[0].meta.get(_ALL_ROWS) if node.op_type == "Pad" and len(inputs) == 2 and inputs[0] else None
    pads = None if whole is None or inputs[1] is None else g.knowledge.sizes(inputs[1])
    if whole is None or pads is None or node.attributes.get_string("mode", "constant") != "constant":
        return None
    others = np.delete(pads, pads.size // 2)
    fits = all(type(pad) is int and pad == 0 for pad in others) and shape_of(node.outputs[0]) == shape_of(whole)
    return [whole] if fits else None


def _conjuncts(condition: Value) -> list[Value]:
    node = condition.producer()
    if node is None or node.op_type != "And":
        return [condition]
    return [part for x in node.inputs if x is not None for part in _conjuncts(x)]


def _stack(g: Builder, rows: Sequence[Value], count: Value) -> Value:
    whole = g.op("Concat", *(g.op("Unsqueeze", row, [0]) for row in rows), axis=0)
    cut = g.op("Slice", whole, [0], g.ints([count]), [0])
    cut.meta[_ALL_ROWS] = whole
    return cut
