"""Build a graph again, through the builder: to fold what has become known, unroll its loops, or rewrite some ops."""

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.graph import control_flow, layout
from regraft.graph.builder import Builder
from regraft.graph.common import (
    GUARD,
    Attributes,
    Graph,
    Value,
    attributes_of,
    default_of,
    dtype_of,
    layer_of,
    shape_of,
    subgraphs,
)
from regraft.graph.control_flow import Body, Condition
from regraft.graph.initialisers import copy_of
from regraft.graph.passes.bounded_loops import BoundedLoops
from regraft.graph.plain_builder import Inputs

UNROLLED_STEPS = 10_000

# Given a node and its inputs in the new graph, returns its results there, or None to keep the node as it is.
Rewrite = Callable[[Builder, ir.Node, Inputs], Sequence[Value] | None]
Scope = ChainMap[Value, Value]


def replay(graph: Graph, *, unroll: bool = False, rewrite: Rewrite | None = None) -> Graph:
    """Stamps and names carry over. With `unroll`, a loop goes for as many steps as its condition stays known.

    One that may stop before a known number of steps is then unrolled to that number.
    """
    g, old = Builder(), graph.model.graph
    player = _Player(g, unroll, rewrite, trusted=not graph.unchanged)
    scope: Scope = ChainMap()
    for value in old.inputs:
        if isinstance(value.type, ir.SequenceType | ir.OptionalType):
            raise RegraftError(
                f"the input {value.name} is a sequence or is optional, so the graph cannot be rebuilt",
                "it can be copied as ONNX with no options",
            )
        if value.const_value is None:
            scope[value] = g.input(value.name or "", dtype_of(value), shape_of(value), default_of(value))
    results = player.play(old, scope)
    g.names.update((name, scope[x]) for name, x in graph.names.items() if x in scope and x.const_value is None)
    new = g.finish({value.name or "": result for value, result in zip(old.outputs, results, strict=True)})
    new.renamed, new.state = graph.renamed, graph.state
    return new


def inline(g: Builder, body: ir.Graph, inputs: Inputs, rewrite: Rewrite) -> list[Value]:
    """Build a function's body on these inputs. One that is None or left out is absent wherever it is used."""
    given = dict(zip(body.inputs, itertools.chain(inputs, itertools.repeat(None)), strict=False))
    for node in body.all_nodes():
        for position, x in enumerate(node.inputs):
            if x in given and given[x] is None:
                node.replace_input_with(position, None)
    scope = ChainMap({formal: x for formal, x in given.items() if x is not None})
    return _Player(g, False, rewrite, trusted=False).play(body, scope)


class _Player:
    def __init__(self, g: Builder, unroll: bool, rewrite: Rewrite | None, trusted: bool) -> None:
        self.g, self.unroll, self.rewrite = g, unroll, rewrite
        self.bounded = BoundedLoops(g)
        self.trusted = trusted  # the shapes that an ONNX file notes for inner values may be stale

    def play(self, graph: ir.Graph, scope: Scope) -> list[Value]:
        for node in graph:
            inputs = [None if x is None else self._new(x, scope) for x in node.inputs]
            with self.g.stamped(layer_of(node)):
                results = (self.rewrite and self.rewrite(self.g, node, inputs)) or self._copy(node, inputs, scope)
                for old, new in zip(node.outputs, results, strict=False):
                    shape = shape_of(old) if self.trusted else None
                    scope[old] = new if shape is None else self.g.declare(new, shape)
        return [self._new(value, scope) for value in graph.outputs]

    def _new(self, value: Value, scope: Scope) -> Value:
        if value not in scope and (copy := copy_of(value)) is not None:
            scope.maps[-1][value] = copy  # for every branch and iteration
        return scope[value]

    def _copy(self, node: ir.Node, inputs: Inputs, scope: Scope) -> Sequence[Value]:
        given = [x for x in inputs if x is not None]
        if node.op_type == GUARD:
            return [self.g.guard(given[0], given[1], node.attributes["message"].as_string())]
        if node.op_type == "If":
            yes, no = (node.attributes[name].as_graph() for name in ("then_branch", "else_branch"))
            then, otherwise = (lambda b=branch: self.play(b, scope.new_child()) for branch in (yes, no))
            return control_flow.cond(self.g, given[0], then, otherwise)
        if node.op_type == "Loop":
            return self._loop(node.attributes["body"].as_graph(), inputs, scope)
        if node.op_type == "Scan":
            return self._scan(attributes_of(node), given, scope)
        if layout.under(node.outputs[0]) is not None:
            return [self.g.channels_last(given[0])]
        if whole := self.bounded.refilled(node, inputs):
            return whole
        if subgraphs(node):
            raise RegraftError("it is not supported")
        return self.g.ops(node.op_type, len(node.outputs), *inputs, **attributes_of(node))

    def _loop(self, body: ir.Graph, inputs: Inputs, scope: Scope) -> list[Value]:
        g, (trips, flag, *start) = self.g, inputs
        carried = len(body.inputs)  # the step's number, whether to go on, and the loop's own values
        counts = trips is not None or bool(body.inputs[0].uses())

        def going(state: list[Value]) -> Value:
            """Runtimes heed the body's flag even if the loop was given none, though ONNX's text says otherwise."""
            if trips is None:
                return state[1]
            within = g.op("Less", state[0], trips)
            return within if flag is None and g.known(state[1]) else g.op("And", within, state[1])

        def step(state: list[Value]) -> list[Value]:
            inner = scope.new_child(dict(zip(body.inputs, state, strict=False)))
            return [g.op("Add", state[0], 1) if counts else state[0], *self.play(body, inner)]

        state = [g.constant(0), flag or g.constant(True), *(x for x in start if x is not None)]
        return self._iterate(state, going, step, body.outputs[carried - 1 :])[2:]

    def _scan(self, attrs: Attributes, inputs: list[Value], scope: Scope) -> list[Value]:
        """A loop that counts along an axis of its last inputs."""
        g, body, carried = self.g, attrs["body"], len(inputs) - attrs["num_scan_inputs"]

        def settings(side: str) -> Iterator[tuple[int, int]]:
            lists = (attrs.get(f"scan_{side}_{what}") or itertools.repeat(0) for what in ("axes", "directions"))
            return zip(*lists, strict=False)

        def directed(x: Value, axis: int, backwards: int) -> Value:
            return g.op("Slice", x, [-1], [-(1 << 62)], [axis], [-1]) if backwards else x

        scanned = [(directed(x, *how), how[0]) for x, how in zip(inputs[carried:], settings("input"), strict=False)]
        steps = g.size(*scanned[0])

        def step(state: list[Value]) -> list[Value]:
            items = [g.op("Gather", x, state[0], axis=axis) for x, axis in scanned]
            inner = scope.new_child(dict(zip(body.inputs, [*state[1:], *items], strict=True)))
            return [g.op("Add", state[0], 1), *self.play(body, inner)]

        start = [g.constant(0), *inputs[:carried]]
        _, *results = self._iterate(start, lambda state: g.op("Less", state[0], steps), step, body.outputs[carried:])
        for at, (axis, backwards) in zip(range(carried, len(results)), settings("output"), strict=False):
            stack = results[at]
            if isinstance(steps, int) and stack.shape is not None:
                g.declare(stack, (steps, *g.shape(stack)[1:]))
            order = np.insert(np.arange(1, g.rank(stack)), axis % g.rank(stack), 0) if axis else None
            stack = directed(stack, 0, backwards)
            results[at] = stack if order is None else g.transpose(stack, order.tolist())
        return results

    def _iterate(self, state: list[Value], going: Condition, step: Body, items: Sequence[Value]) -> list[Value]:
        """The last state, and a stack for each of the `items` that a step gives besides."""
        g, carried = self.g, len(state)
        stacks: list[list[Value]] = [[] for _ in items]
        for done in itertools.count():
            more = g.known(going(state)) if self.unroll and done <= UNROLLED_STEPS else None
            if more is None or (not more.item() and stacks and not done):
                break
            if not more.item():
                return [*state, *(g.op("Concat", *stack, axis=0) for stack in stacks)]
            after = list(step(state))
            state = after[:carried]
            for stack, value in zip(stacks, after[carried:], strict=True):
                stack.append(g.op("Unsqueeze", value, [0]))

        final = (self.unroll and self.bounded.unroll(state, going, step)) or control_flow.loop(g, state, going, step)
        rests = final[carried:] or [g.constant(_no_rows(item)) for item in items]
        joined = (g.op("Concat", *stack, rest, axis=0) for stack, rest in zip(stacks, rests, strict=True))
        return [*final[:carried], *joined]


def _no_rows(item: Value) -> Array:
    """What a loop stacks when it never runs."""
    return np.zeros([0, *(size or 0 for size in shape_of(item) or ())], dtype_of(item))
