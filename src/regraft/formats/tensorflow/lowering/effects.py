"""What one run does beside its data flow: it updates variables, and it checks assertions."""

from collections.abc import Collection

from regraft.core.dataflow import Ref
from regraft.formats.tensorflow import tensorflow_op
from regraft.formats.tensorflow.lowering import tables, update_ops
from regraft.formats.tensorflow.lowering.state import Variables
from regraft.lower.dataflow import Pruned, assertions
from regraft.lower.dataflow.tracer import Tracer
from regraft.lower.front_end import Updates

# TensorFlow runs these even if nothing reads their values. It drops an unread `Slice` or `EnsureShape`.
CHECKS = frozenset(["Assert", "CheckNumerics", "CheckNumericsV2"])

tensorflow_op("Assert")(assertions.assertion)


def updates(pruned: Pruned, carried: Collection[str]) -> Updates | None:
    """`carried` are the variables that earlier calls changed."""
    guards = pruned.guards
    if not carried and not any(update_ops.is_update(x) or tables.is_change(x) or x.op in CHECKS for x in guards.order):
        return None
    variables = Variables(guards, pruned.outputs, carried)
    last = {name: variables.thread(name) for name in variables.tracked}
    return Updates(
        variables.regions,
        outputs=[last.get(variables.aliases.get(ref, ""), ref) for ref in pruned.outputs],
        state={Ref(name): last[name] for name in (*variables.written, *carried) if _can_be_state(name, guards.tracer)},
        blockers=[*variables.blockers, *tables.changes(variables.regions.running)],
    )


def _can_be_state(name: str, tracer: Tracer) -> bool:
    """A variable with no starting value stops only a run that reads it before assigning it."""
    return Ref(name) not in tracer.pins and (Ref(name) in tracer.given or not tracer.nodes[name].problem)
