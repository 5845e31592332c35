"""Branches and loops. Each subgraph comes as a function of its variables, and settings say which input each one is."""

from collections.abc import Sequence

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.ops.settings import integer, integers
from regraft.formats.mxnet.symbol import SUBGRAPHS
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.control_flow import cond, loop
from regraft.graph.formulas import Term
from regraft.ops.operands import scalar
from regraft.ops.padding import pad_rows
from regraft.ops.recurrent import scan_steps

mxnet_op.ignore("num_outputs", "_cond", "_foreach", "_while_loop")


def _chosen(node: Node, name: str, inputs: Sequence[Value]) -> list[Value]:
    return [inputs[place] for place in integers(node, f"{name}_input_locs")]


@mxnet_op("_cond")
def branch(g: Builder, node: Node, *inputs: Value) -> list[Value]:
    test, then, otherwise = node.attr(SUBGRAPHS)
    yes, no = _chosen(node, "then", inputs), _chosen(node, "else", inputs)
    (truth,) = test(_chosen(node, "cond", inputs))
    return cond(g, scalar(g, g.cast(truth, np.bool_)), lambda: then(yes), lambda: otherwise(no))


@mxnet_op("_foreach")
def for_each(g: Builder, node: Node, *inputs: Value) -> list[Value]:
    """Its inputs are sequences, then states, then the rest. Its results are sequences, and then the last states."""
    (body,), made = node.attr(SUBGRAPHS), integer(node, "num_out_data")
    data, states, rest = (integers(node, name) for name in ("in_data_locs", "in_state_locs", "remain_locs"))
    sequences, start, others = inputs[: len(data)], inputs[len(data) : len(data + states)], inputs[len(data + states) :]

    def step(time: Value, before: list[Value]) -> list[Value]:
        given = [*(g.op("Gather", x, time) for x in sequences), *before, *others]
        placed = dict(zip(data + states + rest, given, strict=True))
        results = body([placed[place] for place in range(len(given))])
        return [*results[made:], *results[:made]]

    last, stacks = scan_steps(g, g.size(inputs[0], 0), start, step)
    return [*stacks, *last]


@mxnet_op("_while_loop")
def while_loop(g: Builder, node: Node, *inputs: Value) -> list[Value]:
    """Its sequences have `max_iterations` rows. Those past the last iteration, undefined in MXNet, are 0."""
    (test, body), made, most = node.attr(SUBGRAPHS), integer(node, "num_out_data"), integer(node, "max_iterations")
    changing = [integers(node, "func_input_locs")[place] for place in integers(node, "func_var_locs")]

    def current(state: list[Value]) -> list[Value]:
        changed = dict(zip(changing, state[1:], strict=True))
        return [changed.get(place, x) for place, x in enumerate(inputs)]

    def goes_on(state: list[Value]) -> Value:
        (truth,) = test(_chosen(node, "cond", current(state)))
        return ((Term(g, state[0]) < most) & g.cast(truth, np.bool_)).value

    def iteration(state: list[Value]) -> list[Value]:
        results = body(_chosen(node, "func", current(state)))
        return [g.op("Add", state[0], 1), *results[made:], *results[:made]]

    _, *results = loop(g, [g.constant(0), *(inputs[place] for place in changing)], goes_on, iteration)
    return [*(pad_rows(g, y, most) for y in results[len(changing) :]), *results[: len(changing)]]
