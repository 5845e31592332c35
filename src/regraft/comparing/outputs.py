"""Judge the outputs: each against the port's of the same name, if there is one, and each part on its own scale."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from regraft.comparing import measures, parts
from regraft.comparing.arranging import Arrangement, output_arrangements
from regraft.comparing.catalogue import Counterpart
from regraft.comparing.precision import Precisions
from regraft.comparing.traces import Trace
from regraft.core.dtypes import Array, is_float

_STEP = 5e-7  # a sigmoid may round in absolute steps of about 6e-8, however small its result is


@dataclass(frozen=True)
class Gap:
    """The `error` of the values under `mask`, as a share of their own `scale`."""

    mask: Array
    scale: float
    error: float
    tolerance: float


class Outputs:
    """A `tolerance` replaces those that the precisions give. `moved` says that the inputs' layouts differ."""

    def __init__(self, source: Trace, port: Trace, moved: bool, tolerance: float | None = None) -> None:
        self._source, self._port, self._moved, self._tolerance = source, port, moved, tolerance
        self.ours, self.theirs = Precisions(source), Precisions(port)
        self._bound = _bound_by_name(source, port)

    def agree(self) -> bool:
        """Whether the outputs as they are leave no doubt. If not, it takes the layers to tell a fault from rounding."""
        return all(self.find(name, self._source.value(name)) for name in self._source.wiring.outputs)

    def tolerance(self, name: str, other: str = "") -> float:
        return self._tolerance or max(self.ours[name], self.theirs[other]).tolerance

    def candidates(self, name: str) -> list[str]:
        """The port's tensors that may stand for the source's output."""
        if name in self._bound:
            return [self._bound[name]]
        return [other for other in self._port.ends if other not in self._bound.values()]

    def find(self, name: str, array: Array, within: float | None = None) -> Counterpart | None:
        """The port's output that agrees with these values of the source's, `within` an error or else the tolerances."""
        return min(self.matches(name, array, within), key=lambda pair: pair.error, default=None)

    def matches(self, name: str, array: Array, within: float | None = None) -> Iterator[Counterpart]:
        for other in self.candidates(name):
            theirs = self._port.value(other)
            bound = (within or self.tolerance(name, other)) if is_float(array.dtype) or within == math.inf else 0
            for arrangement in output_arrangements(array.shape, theirs.shape, self._moved):
                error = measures.error(array, arrangement(theirs))
                if error <= bound:
                    gaps = self.gaps(name, array, other, arrangement) if 0 < error < math.inf else []
                    if all(gap.error <= (within or gap.tolerance) for gap in gaps):
                        yield Counterpart(other, arrangement, max([error, *(gap.error for gap in gaps)]))

    def gaps(self, name: str, array: Array, other: str, arrangement: Arrangement) -> list[Gap]:
        """Of the whole tensor, of the parts that either graph joined, and of those that only the values show."""
        want, got = measures.Sketch(array), measures.Sketch(arrangement(self._port.value(other)))
        sizes, errors = np.abs(want.clean), np.abs(got.clean - want.clean)
        gaps = []
        for mask, tolerance in self._masks(name, want.clean, other, arrangement):
            least = min(want.scale, _STEP * min(1, want.scale) / tolerance)
            scale = max(least, float(sizes.max(where=mask, initial=0)))
            gaps.append(Gap(mask, scale, float(errors.max(where=mask, initial=0)) / scale, tolerance))
        return gaps

    def _masks(self, name: str, array: Array, other: str, arrangement: Arrangement) -> Iterator[tuple[Array, float]]:
        whole = self.tolerance(name, other)
        yield np.broadcast_to(True, array.shape), whole
        yield from ((mask, whole) for mask in parts.small_parts(array))
        ours, theirs = parts.joined_parts(self._source, name), parts.joined_parts(self._port, other)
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


def _bound_by_name(source: Trace, port: Trace) -> dict[str, str]:
    """An exporter's bare numbers are no names. In a dump, a name may be that of another tensor of the same layer."""
    theirs = {port.label(name).name.removesuffix(":0"): name for name in port.wiring.outputs}
    bound = {}
    for name in source.wiring.outputs:
        key = source.label(name).name.removesuffix(":0")
        if key in theirs and not key.isdigit():
            if not port.partial or np.size(port.value(theirs[key])) == np.size(source.value(name)):
                bound[name] = theirs[key]
    return bound
