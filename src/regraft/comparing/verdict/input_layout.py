"""A port that runs on the input as given, and agrees only with batch and time exchanged, has the wrong layout."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from regraft.comparing.findings import Cause, Fault, Findings, First
from regraft.comparing.inputs.input_links import Binding
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.trace import Trace

_ALIKE = 0.1


def exchanges_batch(binding: Binding) -> bool:
    return any(link.exchanges_batch for link in binding.values())


def names_time_first(theirs: Mapping[str, TensorSpec]) -> bool:
    """Whether the port calls the second axis of an input its batch."""

    def batch_axes(spec: TensorSpec) -> list[int]:
        return [axis for axis, name in enumerate(spec.axis_names) if re.search("batch|^[bn]$", name, re.IGNORECASE)]

    return any(batch_axes(spec) == [1] and len(spec.axis_names) in (2, 3) for spec in theirs.values())


def time_first(bindings: list[Binding], required: bool) -> list[Binding]:
    """The layouts that put time before the batch."""
    found = [binding for binding in bindings if exchanges_batch(binding)]
    if required and not found:
        raise RegraftError("--time-first: no input of the port fits the source's with its first two axes exchanged")
    return found or bindings


def outputs_alike(ours: Trace, theirs: Trace) -> bool:
    """Whether the port has nearly the values of each output, in any order. It saves judging a hopeless layout."""

    def ranked(trace: Trace, names: Sequence[str]) -> list[Array]:
        return [np.sort(measures.numeric(np.asarray(trace.value(name))), axis=None) for name in names]

    others = ranked(theirs, theirs.ends)
    return all(
        any(other.size == array.size and measures.error(array, other) < _ALIKE for other in others)
        for array in ranked(ours, ours.graph.outputs)
    )


def verdict(exchanged: Findings, as_given: Findings | None, binding: Binding) -> Findings:
    """`exchanged` agree. `as_given` are those for the source's own layout, if there was a verdict on that."""
    other, link = next((other, link) for other, link in binding.items() if link.exchanges_batch)
    shown = as_given.faults[0] if as_given else None
    first = shown.first if shown else First(link.name, other, link.name, other, None, "in the order of the axes")
    cause = Cause(
        "input-layout",
        f"the port runs on {link.name} as it is given, but agrees only when its batch and time are exchanged",
        "give the port's attention and recurrent layers the source's order (batch_first in PyTorch); "
        "if the exchange is meant, add --time-first",
        max(pair.error or 0 for pair in exchanged.outputs),
        only=True,
    )
    fault = Fault(first, cause, shown.path if shown else [])
    return replace(as_given or exchanged, agrees=False, first=first, cause=cause, faults=[fault], outputs_agree=None)
