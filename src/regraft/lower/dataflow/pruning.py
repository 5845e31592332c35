"""Keep what the outputs need. Dead branches go, and so does whatever lies only behind control edges.

What acts from there, such as an assertion, must first be made data flow: see `regions`.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from regraft.core.dataflow import Node, Ref
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError, nearest
from regraft.core.traversal import grouped, reach
from regraft.lower.dataflow.conditions import Guards, Side
from regraft.lower.dataflow.tracer import STRUCTURAL, SWITCHES, Tracer


@dataclass(frozen=True)
class Pruned:
    """
    nodes  the nodes that are needed, each after its inputs except around a loop.
    inputs for each of them, the tensors that it really reads.
    read   every tensor that is needed.
    fed    the given tensors that are needed.
    """

    outputs: tuple[Ref, ...]
    nodes: Mapping[str, Node]
    inputs: Mapping[str, tuple[Ref, ...]]
    read: Collection[Ref]
    fed: tuple[Ref, ...]
    guards: Guards

    @cached_property
    def users(self) -> Mapping[Ref, list[str]]:
        """For each tensor, the nodes that read it."""
        return grouped((ref, name) for name, refs in self.inputs.items() for ref in refs)

    @cached_property
    def results(self) -> Mapping[str, list[Ref]]:
        """For each node, those of its results that are needed."""
        return grouped((ref.node, ref) for ref in self.read)

    def readers(self, name: str) -> list[str]:
        return [user for ref in self.results.get(name, ()) for user in self.users.get(ref, ())]

    def after(self, names: Iterable[str]) -> Collection[str]:
        """These nodes, and all that are computed from them."""
        return reach(names, self.readers)


def prune(
    nodes: Mapping[str, Node], outputs: Sequence[Ref], given: Collection[Ref], pins: Mapping[Ref, Array] | None = None
) -> Pruned:
    """`given` is a set of all the tensors that are not computed: the graph's inputs, any cuts, and the `pins`."""
    guards = Guards(Tracer(nodes, given, pins or {}), outputs)
    for ref in outputs:
        _check_output(ref, guards)
    inputs: dict[str, tuple[Ref, ...]] = {}

    def read_by(ref: Ref) -> tuple[Ref, ...]:
        if ref in given or ref.node in inputs:
            return ()
        inputs[ref.node] = _live_inputs(nodes[ref.node], guards)
        for x in inputs[ref.node]:
            if x not in given and x.node not in nodes:
                raise RegraftError(f"{ref.node} reads {x}, which is not in the graph", nearest(x.node, nodes))
        return inputs[ref.node]

    read = reach(outputs, read_by)
    needed = {node.name: node for node in guards.order if node.name in inputs}
    return Pruned(tuple(outputs), needed, inputs, read, tuple(ref for ref in read if ref in given), guards)


def _check_output(ref: Ref, guards: Guards) -> None:
    guard = guards.of(ref)
    if ref not in guards.tracer.given and ref.node not in guards.tracer.nodes:
        raise RegraftError(f"{ref} is not in the graph")
    if guard is None:
        raise RegraftError(f"{ref} lies in a branch that is not taken")
    if any(isinstance(part, str) for part in guard):
        raise RegraftError(f"{ref} lies inside a loop, and has no single value", "fetch a result of the loop")
    if sides := sorted(part for part in guard if isinstance(part, Side)):
        raise RegraftError(
            f"{ref} lies inside a branch on {guards.tracer.source(sides[0].predicate)}",
            "fetch a result of the branches, or choose one with --pin NAME=VALUE",
        )


def _live_inputs(node: Node, guards: Guards) -> tuple[Ref, ...]:
    if node.op in STRUCTURAL and len(node.inputs) < (2 if node.op in SWITCHES else 1):
        raise RegraftError(f"{node.name} ({node.op}) has too few inputs")
    if isinstance(guards.choices.get(node.name), int):
        return node.inputs[:1]
    if node.op != "Merge" or guards.tracer.loop_edges(node) is not None:
        return node.inputs
    live = tuple(ref for ref in node.inputs if guards.of(ref) is not None)
    if len(live) > 1 and node.name not in guards.forks:
        missing = [f"{x} is not in the graph" for x in live if x.node not in guards.tracer.nodes]
        hints = missing or ["a branch cannot be fed from inside"]
        raise RegraftError(f"{node.name}: this Merge does not join the branches of one condition", *hints)
    # Branches that give only constants hang on their Switch by control edges alone.
    return live + tuple({side.predicate for side in guards.forks.get(node.name, ())})
