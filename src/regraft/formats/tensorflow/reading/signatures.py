"""Which way into a SavedModel is meant: a signature, or a traced function of its root object, such as `__call__`."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from regraft.core.errors import no_such_signature, some, undecided_signature
from regraft.formats.tensorflow.reading.network import Signature, TensorFlowNetwork
from regraft.formats.tensorflow.reading.object_graph import ObjectGraph
from regraft.formats.tensorflow.reading.traces import ConcreteFunction

Traces = Mapping[str, ConcreteFunction]


def chosen_signature(
    network: TensorFlowNetwork, objects: ObjectGraph, wanted: str | None, *, hub: bool
) -> tuple[TensorFlowNetwork, dict[str, str]]:
    """Where nothing settles the choice, the network is marked as undecided, and its weights can still be read."""
    signatures = {name: network.signatures[name] for name in sorted(network.signatures) if not name.startswith("__")}
    if wanted in signatures or (wanted is None and signatures):
        name = wanted or _default(signatures, hub)
        undecided = () if name else undecided_signature(signatures).args
        network = replace(network, signature=signatures.get(name), undecided=undecided)
        return network, {"signature": name, "signatures": ", ".join(signatures)}
    traces = objects.traces()
    left = _candidates(traces, wanted)
    if wanted is not None and not any(wanted in (name, trace.owner) for name, trace in traces.items()):
        raise no_such_signature(wanted, [*signatures, *traces])
    facts = {"signatures": ", ".join([*signatures, *traces])}
    if len(left) == 1:
        ((name, trace),) = left.items()
        return objects.calling(trace), {"signature": f"{name}: {trace}", **facts}
    listed = some(f"--signature {name} is {trace}" for name, trace in (left or traces).items())
    summary = "it has no default signature, so one of its traced functions must be chosen"
    return replace(network, undecided=(summary, *listed) if traces else ()), facts


def _default(signatures: Mapping[str, Signature], hub: bool) -> str:
    """Empty if there is none. Signatures that differ only in their names are no choice."""
    first = next(iter(signatures))
    named = (name for name in ("serving_default", *["default"] * hub) if name in signatures)
    return next(named, first if all(other == signatures[first] for other in signatures.values()) else "")


def _prefer_call(traces: Traces) -> Traces:
    return {name: trace for name, trace in traces.items() if trace.owner == "__call__"} or traces


def _drop_training(traces: Traces) -> Traces:
    return {name: trace for name, trace in traces.items() if not trace.is_training}


def _prefer_default_arguments(traces: Traces) -> Traces:
    """Among the traces of each function: those that a call with nothing but tensors reaches."""
    plain = {trace.owner for trace in traces.values() if trace.keeps_defaults}
    return {name: trace for name, trace in traces.items() if trace.keeps_defaults or trace.owner not in plain}


def _drop_repeats(traces: Traces) -> Traces:
    """Keras traces one call under several names for its inputs. TensorFlow runs the first that fits."""
    first: dict[str, str] = {}
    return {name: trace for name, trace in traces.items() if first.setdefault(str(trace), name) == name}


_RULES: tuple[Callable[[Traces], Traces], ...] = (
    _prefer_call,
    _drop_training,
    _prefer_default_arguments,
    _drop_repeats,
)


def _candidates(traces: Traces, wanted: str | None) -> Traces:
    if wanted is not None and wanted in traces:
        return {wanted: traces[wanted]}
    left: Traces = {name: trace for name, trace in traces.items() if wanted in (None, trace.owner)}
    for rule in _RULES:
        left = rule(left)
    return left
