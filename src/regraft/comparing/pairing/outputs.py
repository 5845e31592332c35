"""Judge the outputs: each against the port's of the same name, if there is one, and each part on its own scale."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from regraft.comparing.axis_orders import Arrangement, output_arrangements
from regraft.comparing.pairing import output_parts
from regraft.comparing.pairing.precision import Precision, Precisions
from regraft.comparing.pairing.tensor_index import Counterpart
from regraft.core.dtypes import Array, is_float
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.trace import Trace

_STEP = 5e-7  # a sigmoid may round in absolute steps of about 6e-8, however small its result is


@dataclass(frozen=True)
class Gap:
    """The `error` of the values under `mask`, as a share of their own `scale`."""

    mask: Array
    scale: float
    error: float
    tolerance: float


@dataclass(frozen=True)
class OutputCheck:
    """Judges the outputs alone, on further inputs of any size. It holds no tensors."""

    others: Mapping[str, str]
    tolerances: Mapping[str, float]
    moved: bool

    def __call__(self, ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> bool:
        """False means doubt, for it takes the layers to tell a fault from rounding."""
        return all(
            other in theirs and name in ours and self._agrees(ours[name], theirs[other], self.tolerances[name])
            for name, other in self.others.items()
        )

    def _agrees(self, want: Array, theirs: Array, tolerance: float) -> bool:
        for arrangement in output_arrangements(want.shape, theirs.shape, self.moved):
            got = arrangement(theirs)
            error = measures.error(want, got)
            close = error <= tolerance and is_float(want.dtype)
            if not error or (close and all(gap.error <= tolerance for gap in _gaps(want, got, tolerance))):
                return True
        return False


class Outputs:
    """A `tolerance` replaces those that the precisions give. `moved` says that the inputs' layouts differ."""

    def __init__(self, source: Trace, port: Trace, moved: bool, tolerance: float | None = None) -> None:
        self._source, self._port, self._moved, self._tolerance = source, port, moved, tolerance
        self.ours, self.theirs = Precisions(source), Precisions(port)
        self._bound = _bound_by_name(source, port)

    def check(self, pairs: Mapping[str, Counterpart]) -> OutputCheck:
        """For other runs of two sides whose outputs agree as `pairs` says."""
        others = {name: pairs[name].name for name in self._source.graph.outputs}
        return OutputCheck(others, {name: self.tolerance(name, other) for name, other in others.items()}, self._moved)

    def tolerance(self, name: str, other: str = "") -> float:
        return self._tolerance or self.precision(name, other).tolerance

    def precision(self, name: str, other: str) -> Precision:
        return max(self.ours[name], self.theirs[other])

    def is_bound(self, name: str) -> bool:
        return name in self._bound

    def candidates(self, name: str) -> list[str]:
        """The port's tensors that may stand for the source's output."""
        if name in self._bound:
            return [self._bound[name]]
        return [other for other in self._port.ends if other not in self._bound.values()]

    def matches(self, name: str, array: Array, within: float | None = None) -> Iterator[Counterpart]:
        """The port's outputs that agree with these values in every part, `within` an error or else the tolerances."""
        for pair in self.close(name, array, within):
            gaps = self.gaps(name, array, pair.name, pair.arrangement) if 0 < pair.error < math.inf else []
            if all(gap.error <= (within or gap.tolerance) for gap in gaps):
                yield replace(pair, error=max([pair.error, *(gap.error for gap in gaps)]))

    def close(self, name: str, array: Array, within: float | None = None) -> Iterator[Counterpart]:
        """Those that agree as a whole. Whole numbers must be equal."""
        for other in self.candidates(name):
            theirs = self._port.value(other)
            bound = (within or self.tolerance(name, other)) if is_float(array.dtype) or within == math.inf else 0
            for arrangement in output_arrangements(array.shape, theirs.shape, self._moved):
                if (error := measures.error(array, arrangement(theirs))) <= bound:
                    yield Counterpart(other, arrangement, error)

    def gaps(self, name: str, array: Array, other: str, arrangement: Arrangement, by_parts: bool = True) -> list[Gap]:
        """Of the whole tensor, of the parts that either graph joined, and of those that only the values show."""
        theirs, whole = arrangement(self._port.value(other)), self.tolerance(name, other)
        if not by_parts and name not in self._source.graph.outputs:
            return _gaps(array, theirs, whole)[:1]
        return _gaps(array, theirs, whole, self._joined(name, array, other, arrangement))

    def differing_parts(self, name: str, array: Array, other: str) -> list[str]:
        """The tensors that the source joined into an output, without those that agree."""
        theirs, joined = self._port.value(other), output_parts.joined_parts(self._source, name)
        arrangements = output_arrangements(array.shape, theirs.shape, self._moved)
        if not arrangements or array.shape != np.shape(self._source.value(name)):
            return [name]
        errors = {x.tensor: measures.error(array[x.mask], arrangements[0](theirs)[x.mask]) for x in joined}
        return [tensor for tensor, error in errors.items() if error > self.tolerance(tensor, other)] or [name]

    def _joined(self, name: str, array: Array, other: str, arrangement: Arrangement) -> Iterator[tuple[Array, float]]:
        """Each part's mask and tolerance."""
        ours, theirs = output_parts.joined_parts(self._source, name), output_parts.joined_parts(self._port, other)
        if len(ours) == len(theirs) == 1 or array.shape != np.shape(self._source.value(name)):
            return
        tolerances = np.full(array.shape, self.tolerance("", ""))
        for part in ours:
            tolerances[part.mask] = self.tolerance(part.tensor)
        masks = [arrangement(part.mask) for part in theirs]
        for part, mask in zip(theirs, masks, strict=True):
            tolerances[mask] = np.maximum(tolerances[mask], self.tolerance("", part.tensor))
        for mask in [*(part.mask for part in ours), *masks]:
            yield mask, float(tolerances.max(where=mask, initial=self.tolerance("", "")))


def _gaps(ours: Array, theirs: Array, whole: float, joined: Iterable[tuple[Array, float]] = ()) -> list[Gap]:
    want, got = measures.Sketch(ours), measures.Sketch(theirs)
    sizes, errors = np.abs(want.clean), np.abs(got.clean - want.clean)
    masks = [np.broadcast_to(True, ours.shape), *output_parts.small_parts(want.clean)]
    gaps = []
    for mask, tolerance in [*((mask, whole) for mask in masks), *joined]:
        least = min(want.scale, _STEP * min(1, want.scale) / tolerance)
        scale = max(least, float(sizes.max(where=mask, initial=0)))
        gaps.append(Gap(mask, scale, float(errors.max(where=mask, initial=0)) / scale, tolerance))
    return gaps


def _bound_by_name(source: Trace, port: Trace) -> dict[str, str]:
    """An exporter's bare numbers are no names. In a dump, a name may be that of another tensor of the same layer."""
    theirs = {port.label(name).name.removesuffix(":0"): name for name in port.graph.outputs}
    bound = {}
    for name in source.graph.outputs:
        key = source.label(name).name.removesuffix(":0")
        other = None if key.isdigit() else theirs.get(key)
        if other and (not port.partial or np.size(port.value(other)) == np.size(source.value(name))):
            bound[name] = other
    return bound
