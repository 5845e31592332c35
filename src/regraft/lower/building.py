"""Build a plan op by op, from a format's table of lowerings."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.request import Request, TensorSpec
from regraft.core.source import Source
from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value
from regraft.lower.dataflow import Pruned, Write, assertions, walk, walk_in_order
from regraft.lower.dataflow.tensor_lists import Item, TensorList
from regraft.lower.front_end import FrontEnd, Obstacle, Plan
from regraft.lower.planning import tensors_on_the_way
from regraft.lower.registry import Registry, call


class OpByOpFrontEnd(FrontEnd):
    """The front end of a format whose `registry` has a function for each op. Plugins may add to it.

    A lowering that keeps state makes an input with a default, and puts its next value in `g.state`.
    """

    registry: ClassVar[Registry]

    def __init__(self, source: Source, request: Request) -> None:
        super().__init__(source, request)
        self.lowerings = self.registry.table(request.plugins) | (assertions.LOWERINGS if self.checks else {})

    @classmethod
    def op_names(cls) -> Collection[str]:
        """Every op that it handles without a plugin."""
        return cls.registry.table({}).keys()

    def obstacle(self, node: Node) -> Obstacle | None:
        return None if node.op in self.lowerings else Obstacle("not supported", "define it with --plugin FILE.py")

    # Hooks

    def apply(self, g: Builder, node: Node, inputs: Sequence[Item]) -> Sequence[Item | None]:
        """A node's results."""
        return results_of(call(self.lowerings[node.op], g, node, *inputs))

    def attributes(self, node: Node) -> Mapping[str, object]:
        """Those that its lowering must read, unless the registry ignores them."""
        return node.attrs

    def write_of(self, node: Node) -> Write | None:
        """The operands of a node that writes to a list, so that a loop can collect its items in linear time."""
        return None

    def state_input(self, g: Builder, variable: Ref) -> tuple[str, Value]:
        """The input for a variable that `updates` keeps between calls, with its name."""
        raise NotImplementedError

    # The build

    def build(self, plan: Plan) -> Graph:
        g = Builder()
        given = {ref: g.constant(value) for ref, value in plan.pins.items()}
        for name, ref in plan.inputs.items():
            asked, likely = plan.request.inputs.get(name, TensorSpec()), self.likely_type(ref)
            shape = likely.shape if asked.shape is None else asked.shape
            given[ref] = g.input(name, likely.dtype or asked.dtype or np.dtype(np.float32), shape)
        input_names = {ref: name for name, ref in plan.inputs.items()}
        for variable in plan.state:
            if variable not in given:
                input_names[variable], given[variable] = self.state_input(g, variable)
        values = self.compute(g, plan.pruned, given)
        g.names.update((own, x) for ref, x in values.items() if ref in plan.pruned.read and (own := self.name_of(ref)))
        g.state.update((input_names[variable], values[last]) for variable, last in plan.state.items())
        return g.finish(self._outputs(g, plan, values))

    def compute(self, g: Builder, pruned: Pruned, given: Mapping[Ref, Value]) -> dict[Ref, Value]:
        """The tensors outside any branch or loop, in the order of computing."""
        lower = partial(self._lower, g)
        if self.has_control_flow:
            return walk(g, pruned, given, lower, self.write_of)
        return walk_in_order(g, pruned, given, lower)

    def _lower(self, g: Builder, node: Node, inputs: Sequence[Item]) -> Sequence[Item | None]:
        with g.layer(*self.layer_of(node)):
            node = node.unread()
            results = self.apply(g, node, inputs)
            self.registry.refuse_unread(node, self.attributes(node))
        return results

    def _outputs(self, g: Builder, plan: Plan, values: Mapping[Ref, Value]) -> dict[str, Value]:
        outputs = {name: values[ref] for name, ref in plan.outputs.items()}
        if plan.passed is not None:
            outputs = assertions.guard_outputs(g, outputs, values[plan.passed])
        inner = tensors_on_the_way(self, plan, values) if plan.request.every else {}
        return {name: values[ref] for name, ref in inner.items()} | outputs


def results_of(made: object) -> list[Item | None]:
    """A lowering returns one result or a sequence of them, with None for any that it cannot give."""
    given = made if isinstance(made, Sequence) else [made]
    results = [x for x in given if x is None or isinstance(x, Value | TensorList)]
    if made is None or len(results) < len(given):
        raise RegraftError("its function must return what g.op or g.constant gives, one for each result")
    return results
