"""What one run does beside its data flow, made part of that flow: it updates variables, and it checks assertions."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from regraft.core.dataflow import Ref
from regraft.core.request import Blocker
from regraft.formats.tensorflow.lowering import tables, update_ops
from regraft.formats.tensorflow.lowering.state import Variables
from regraft.lower.dataflow import Pruned, assertions, prune
from regraft.lower.dataflow.traversal import Tracer
from regraft.lower.registry import tensorflow_op

# TensorFlow runs these even if nothing reads their values. It drops an unread `Slice` or `EnsureShape`.
_CHECKS = frozenset(["Assert", "CheckNumerics", "CheckNumericsV2"])

tensorflow_op("Assert")(assertions.assertion)


@dataclass(frozen=True)
class Effects:
    """
    pruned   all that the run needs.
    outputs  the tensors that stand for those that were asked for.
    state    for each variable that is kept between calls, its value at the end of the run.
    passed   the flag that needs every assertion, if there is one.
    blockers the effects that cannot be had.
    """

    pruned: Pruned
    outputs: Sequence[Ref]
    state: Mapping[str, Ref] = field(default_factory=dict)
    passed: Ref | None = None
    blockers: Sequence[Blocker] = ()


def with_effects(plain: Pruned, carried: Collection[str], unfed: Collection[Ref]) -> Effects:
    """`carried` are the variables that earlier calls changed. A check that needs one of `unfed` is left out."""
    tracer, waited_for = plain.guards.tracer, plain.guards.order
    if not carried and not any(
        update_ops.is_update(node) or tables.is_change(node) or node.op in _CHECKS for node in waited_for
    ):
        return Effects(plain, plain.outputs)
    variables = Variables(plain.guards, plain.outputs, carried)
    regions, last = variables.regions, {name: variables.thread(name) for name in variables.tracked}
    state = {name: last[name] for name in (*variables.written, *carried) if _can_be_state(name, tracer)}
    outputs = [last.get(variables.aliases.get(ref, ""), ref) for ref in plain.outputs]
    checks = assertions.checks_to_run(regions, _CHECKS, unfed)
    passed = assertions.all_passed(regions, checks) if checks else None
    roots = [*outputs, *state.values(), *([passed] if passed else [])]
    pruned = prune(regions.nodes, roots, {*tracer.given, *map(Ref, state)}, tracer.pins)
    blockers = [*variables.blockers, *tables.changes(regions.running)]
    return Effects(pruned, outputs, state, passed, blockers)


def _can_be_state(name: str, tracer: Tracer) -> bool:
    """A variable with no starting value stops only a run that reads it before assigning it."""
    return Ref(name) not in tracer.pins and (Ref(name) in tracer.given or not tracer.nodes[name].problem)
