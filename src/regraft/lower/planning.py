"""From a request to a plan: resolve its names, cast its pins, and keep only what its outputs need."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.dtypes import Array, DType, is_float
from regraft.core.errors import RegraftError
from regraft.lower.dataflow import Pruned, assertions, prune
from regraft.lower.dataflow.regions import Regions
from regraft.lower.front_end import FrontEnd, Plan, Updates


def plan(front_end: FrontEnd) -> Plan:
    request = front_end.request
    named = _named_tensors(front_end)
    pins = {
        ref: cast_pin(name, request.pins[name], front_end.declared_type(ref).dtype)
        for ref, name in named.items()
        if name in request.pins
    }
    outputs = _outputs(front_end, [ref for ref in named if ref not in pins])
    plain = _prune(front_end, list(outputs.values()), {*front_end.inputs, *named}, pins)
    found = _with_effects(front_end, Plan(request, {}, pins, outputs, plain), named)
    pruned = front_end.refine(found.pruned)
    fed = (ref for ref in front_end.needed_inputs(named, pruned.read) if ref not in pins)
    return replace(found, inputs={named.get(ref) or front_end.name_of_input(ref): ref for ref in fed}, pruned=pruned)


def cast_pin(name: str, value: Array, dtype: DType | None) -> Array:
    """A float may be rounded. Any other change of value is refused. Python's floats are float32 unless told."""
    if dtype is None:
        dtype = np.dtype(np.float32) if value.dtype == np.float64 else value.dtype
    if value.dtype.kind in "biuf" and (dtype.kind in "biuc" or is_float(dtype)):
        with np.errstate(all="ignore"):
            cast = value.astype(dtype)
        if np.all(cast == value if dtype.kind in "biu" else np.isfinite(cast) == np.isfinite(value)):
            return cast
    raise RegraftError(f"--pin {name}: it takes {dtype}, which cannot hold {value.tolist()}")


def _resolve(front_end: FrontEnd, name: str, *, fed: bool) -> Ref:
    ref = front_end.find(name, fed=fed)
    if ref is None:
        raise RegraftError(f"the graph has no {front_end.noun} {name}", front_end.suggest(name))
    return ref


def _named_tensors(front_end: FrontEnd) -> dict[Ref, str]:
    """Those that the request feeds or pins, with its spelling of each."""
    named: dict[Ref, str] = {}
    for name in [*front_end.request.inputs, *front_end.request.pins]:
        ref = _resolve(front_end, name, fed=True)
        if named.get(ref) == name:
            raise RegraftError(f"{name} is pinned, so it cannot be an input too")
        if ref in named:
            raise RegraftError(f"{named[ref]} and {name} are one tensor, and it is given twice")
        named[ref] = name
    return named


def _outputs(front_end: FrontEnd, fed: Collection[Ref]) -> Mapping[str, Ref]:
    asked = {name: _resolve(front_end, name, fed=False) for name in front_end.request.outputs}
    outputs = asked or front_end.likely_outputs(fed)
    if not outputs:
        raise RegraftError("the graph has no outputs", f"name a {front_end.noun} with --fetch")
    return outputs


def _prune(front_end: FrontEnd, outputs: Sequence[Ref], given: Collection[Ref], pins: Mapping[Ref, Array]) -> Pruned:
    nodes = front_end.nodes
    if front_end.has_control_flow:
        return prune(nodes, outputs, given, pins)
    # Only the edges count here: a layer that happens to be called Merge or Switch is not TensorFlow's.
    pruned = prune({name: Node(name, "", node.inputs) for name, node in nodes.items()}, outputs, given)
    return replace(pruned, nodes={name: node for name, node in nodes.items() if name in pruned.nodes})


def _with_effects(front_end: FrontEnd, plain: Plan, named: Collection[Ref]) -> Plan:
    """Beside its data flow, a run updates variables and checks assertions. Both become part of that flow."""
    guards = plain.pruned.guards
    updates = front_end.updates(plain.pruned)
    if updates is None:
        if not any(node.op in front_end.checks for node in guards.order):
            return plain
        updates = Updates(Regions(guards), plain.pruned.outputs)
    checks = assertions.checks_to_run(updates.regions, front_end.checks, _bypassed(front_end, plain.pruned, named))
    passed = assertions.all_passed(updates.regions, checks) if checks else None
    roots = [*updates.outputs, *updates.state.values(), *([passed] if passed else [])]
    pruned = prune(updates.regions.nodes, roots, {*guards.tracer.given, *updates.state}, plain.pins)
    outputs = dict(zip(plain.outputs, updates.outputs, strict=True))
    return replace(plain, outputs=outputs, pruned=pruned, state=updates.state, passed=passed, blockers=updates.blockers)


def _bypassed(front_end: FrontEnd, pruned: Pruned, named: Collection[Ref]) -> list[Ref]:
    """A cut goes past the inputs before it, and so past the assertions on them."""
    is_cut = any(ref not in front_end.inputs and front_end.is_computed(ref) for ref in named)
    return [ref for ref in front_end.inputs if is_cut and ref not in pruned.read and ref not in named]


def tensors_on_the_way(front_end: FrontEnd, plan: Plan, computed: Collection[Ref]) -> dict[str, Ref]:
    """What `Request.every` adds to the outputs. In a graph with no inputs, that is all that is not stored."""
    pruned = plan.pruned
    sources = plan.inputs.values() or [ref for refs in pruned.inputs.values() for ref in refs]
    varying = pruned.after(name for ref in sources for name in pruned.users.get(ref, ()))
    ends = {*plan.inputs.values(), *plan.pins, *plan.outputs.values()}
    inner = (ref for ref in computed if ref.node in varying and ref in pruned.read and ref not in ends)
    return {name: ref for ref in inner if (name := front_end.name_of(ref)) and name not in plan.outputs}
