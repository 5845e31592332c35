"""Work out the value with which a variable starts, for a graph that keeps it between calls."""

from regraft.core.dataflow import Ref
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.graph.builder import Builder
from regraft.lower.blockers import blockers
from regraft.lower.building import OpByOpFrontEnd
from regraft.lower.dataflow import prune


def starting_value(front_end: OpByOpFrontEnd, variable: Ref, name: str) -> Tensor:
    """`name` is the one under which the user can feed it."""
    g, pruned = Builder(), front_end.refine(prune(front_end.nodes, [variable], ()))
    reasons = [blocker.reason for blocker in blockers(front_end, pruned)]
    value = None if reasons else g.known(front_end.compute(g, pruned, {})[variable])
    if value is None:
        raise RegraftError(
            f"{name} is state, and its starting value is not known before the run",
            *reasons,
            f"feed it: --input {name}=FILE",
        )
    return Tensor.of(value.copy())
