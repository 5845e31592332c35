"""Unroll a loop that may stop early, but is known never to pass some number of steps.

`dynamic_rnn` with sequence lengths is one: it goes on while `step < STEPS and step < longest`. All the steps are built,
and the results are those of the last one that the loop would have run.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from regraft.graph.builder import Builder
from regraft.graph.common import Value, made_by, shape_of
from regraft.graph.control_flow import Body, Condition
from regraft.graph.plain_builder import Inputs

MOST_STEPS = 1000


class BoundedLoops:
    def __init__(self, g: Builder) -> None:
        self.g = g
        self._wholes: dict[Value | None, Value] = {}  # of each stack that is cut to the steps that ran

    def unroll(self, start: list[Value], going: Condition, step: Body) -> list[Value] | None:
        """The last state, and then the stack of each further value that `step` gives. None if there is no bound."""
        g = self.g
        state, kept, live = start, start, g.constant(True)
        rows: list[list[Value]] = []
        count = g.constant(0)
        for _ in range(MOST_STEPS):
            condition = going(state)
            known = [flag for part in _conjuncts(condition) if (flag := g.known(part)) is not None]
            if not all(known):
                return [*kept, *(self._stack(column, count) for column in zip(*rows, strict=True))] if rows else None
            after = list(step(state)) if known else []
            if not known or any(x.shape is None or x.shape != y.shape for x, y in zip(state, after, strict=False)):
                return None
            live, state = g.op("And", live, condition), after[: len(start)]
            kept = [g.op("Where", live, new, old) for new, old in zip(state, kept, strict=True)]
            rows.append([g.op("Where", live, y, np.zeros((), g.dtype(y))) for y in after[len(start) :]])
            count = g.op("Add", count, g.cast(live, np.int64))
        return None

    def refilled(self, node: ir.Node, inputs: Inputs) -> list[Value] | None:
        """A stack that `node` pads with zeros to all its steps need not be cut at all."""
        whole = self._wholes.get(inputs[0]) if node.op_type == "Pad" and len(inputs) == 2 else None
        pads = None if whole is None or inputs[1] is None else self.g.known_sizes(inputs[1])
        if whole is None or pads is None or node.attributes.get_string("mode", "constant") != "constant":
            return None
        others = np.delete(pads, pads.size // 2)
        fits = all(type(pad) is int and pad == 0 for pad in others) and shape_of(node.outputs[0]) == shape_of(whole)
        return [whole] if fits else None

    def _stack(self, rows: Sequence[Value], count: Value) -> Value:
        whole = self.g.op("Concat", *(self.g.op("Unsqueeze", row, [0]) for row in rows), axis=0)
        cut = self.g.op("Slice", whole, [0], self.g.ints([count]), [0])
        self._wholes[cut] = whole
        return cut


def _conjuncts(condition: Value) -> list[Value]:
    node = made_by(condition, "And")
    return [condition] if node is None else [part for x in node.inputs if x is not None for part in _conjuncts(x)]
