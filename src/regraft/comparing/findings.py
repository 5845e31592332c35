"""What a verification found, in the names of the two frameworks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.result import NOT_IN_JSON
from regraft.core.summary import Summary
from regraft.core.text import counted

Check = Callable[[Mapping[str, Array], Mapping[str, Array]], bool]


class Undecided(RegraftError):
    """No difference was found, and yet there is no evidence that the two sides agree."""


class Drift(Undecided):
    """Each layer agrees, but rounding takes the outputs far apart."""


@dataclass(frozen=True)
class Pair:
    """A tensor of the source and its counterpart. `error` is None if their sizes differ.

    One that is `restarted` was computed from the port's own values of the layer before, as rounding had built up.
    """

    source: str
    port: str
    source_layer: str
    type: str
    shape: tuple[int, ...]
    port_shape: tuple[int, ...]
    error: float | None
    agrees: bool
    restarted: bool = False
    port_layer: str = ""


@dataclass(frozen=True)
class Heat:
    """The error of one tensor: its worst over the channels at each position, and over the positions in each channel."""

    positions: Array
    channels: Array


@dataclass(frozen=True)
class First:
    """The first difference: the tensor and its layer on each side, and `where` in the tensor the error sits."""

    source: str
    port: str
    source_layer: str
    port_layer: str
    error: float | None
    where: str
    heat: Heat | None = field(default=None, metadata=NOT_IN_JSON, repr=False, compare=False)


@dataclass(frozen=True)
class Cause:
    """`error` is what is left of the layer's once the cause is allowed for. `only` says that the outputs then agree.

    It is not `fresh` if no other input could show the fault, as with saved activations.
    """

    kind: str
    finding: str
    fix: str
    error: float | None = None
    only: bool = False
    fresh: bool = True


@dataclass(frozen=True)
class Fault:
    """`path` has the layers that lead to the fault, its own, and those that follow."""

    first: First
    cause: Cause
    path: list[Pair] = field(default_factory=list, metadata=NOT_IN_JSON, repr=False, compare=False)


@dataclass(frozen=True)
class Loss:
    """What quantisation costs in one layer alone. `db` is the ratio of signal to noise, so the lowest is the worst."""

    source: str
    port: str
    source_layer: str
    port_layer: str
    db: float


Named = TypeVar("Named", First, Loss, Pair)


@dataclass(frozen=True)
class Findings:
    """`faults` and `layers` are in the source's order, and `first` and `cause` are those of the first fault.

    The errors of `outputs` are those of two whole runs. A quantised port has `losses`, the worst first.
    If the port agrees, `outputs_agree` judges the outputs of two further runs; False from it means only doubt.
    """

    agrees: bool
    first: First | None
    cause: Cause | None
    layers: list[Pair]
    outputs: list[Pair]
    tolerance: float
    notes: list[str]
    faults: list[Fault]
    losses: list[Loss]
    outputs_agree: Check | None = field(default=None, kw_only=True, metadata=NOT_IN_JSON, repr=False, compare=False)

    def __bool__(self) -> bool:
        return self.agrees

    def __str__(self) -> str:
        faults = (f"{x.first.port_layer}: {x.cause.kind}: {x.cause.finding}\n  fix: {x.cause.fix}" for x in self.faults)
        return "\n".join([headline(self), *faults, *(f"note: {note}" for note in self.notes)])

    def mirrored(self) -> "Findings":
        """With the names of the two sides exchanged."""
        faults = [Fault(_exchanged(x.first), x.cause, list(map(_exchanged_pair, x.path))) for x in self.faults]
        layers, outputs = (list(map(_exchanged_pair, pairs)) for pairs in (self.layers, self.outputs))
        first, losses = faults[0].first if faults else None, list(map(_exchanged, self.losses))
        return Findings(self.agrees, first, self.cause, layers, outputs, self.tolerance, self.notes, faults, losses)


def _exchanged(each: Named) -> Named:
    return replace(each, source=each.port, port=each.source, source_layer=each.port_layer, port_layer=each.source_layer)


def _exchanged_pair(pair: Pair) -> Pair:
    return replace(_exchanged(pair), shape=pair.port_shape, port_shape=pair.shape)


def headline(findings: Findings) -> str:
    """The verdict in one line."""
    if (first := findings.first) is not None:
        error = "" if first.error is None else f", error {error_text(first.error)}"
        return f"first difference: {layer_text(first.source, first.source_layer)} (port: {first.port_layer}){error}"
    worst = max(pair.error or 0 for pair in findings.outputs)
    outputs = "the output is" if len(findings.outputs) == 1 else "the outputs are"
    return f"agrees: {counted(len(findings.layers), 'tensor')} paired, and {outputs} within {error_text(worst)}"


def summary(findings: Findings) -> Summary:
    if findings.faults:
        rows = [(x.first.source_layer, x.first.port_layer, x.cause.kind, x.cause.finding) for x in findings.faults]
        lines = [headline(findings), f"fix: {findings.faults[0].cause.fix}"]
        return Summary(lines, ("source", "port", "cause", ""), rows)
    outputs = [(pair.source, pair.port, error_text(pair.error)) for pair in findings.outputs]
    return Summary([headline(findings)], ("output", "in the port", "error"), outputs)


def is_at(fault: Fault, pair: Pair) -> bool:
    """Whether a row of `layers` is that of a fault."""
    return not pair.agrees and pair.port == fault.first.port


def proof_text(cause: Cause) -> str:
    outputs = ", and so do the outputs" if cause.only else ""
    limit = "" if cause.fresh else " (on this input only: no other could show the fault)"
    return f"with that allowed for, the layer agrees to {error_text(cause.error)}{outputs}{limit}"


def layer_text(tensor: str, layer: str) -> str:
    return tensor if layer == tensor else f"{layer} [{tensor}]"


def error_text(error: float | None) -> str:
    if error is None:
        return "shapes differ"
    return "NaN" if math.isnan(error) else f"{error:.1e}" if error else "0"
