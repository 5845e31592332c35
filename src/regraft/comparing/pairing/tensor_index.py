"""Find a tensor among the port's by its values, without reading them all.

Three sieves, each dearer than the last: the size and summary, a sample under each arrangement, and the whole tensor.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from regraft.comparing.axis_orders import Arrangement, probes
from regraft.core.dtypes import Array
from regraft.runtime.tracing.measures import Sketch
from regraft.runtime.tracing.trace import Trace

_FULL_READS = 8  # sparse tensors look alike in a sample
_UNDERSTATED = 4  # by how much a sample commonly understates an error
_EXACT = 2e-4  # an error that no chance resemblance reaches
_RIVAL = 2  # how much worse the second best arrangement must fit


@dataclass(frozen=True)
class Counterpart:
    name: str
    arrangement: Arrangement
    error: float


class TensorIndex:
    def __init__(self, trace: Trace, names: Iterable[str]) -> None:
        self._trace = trace
        self._names: dict[int, list[str]] = {}
        for name in names:
            self._names.setdefault(trace.values[name].size, []).append(name)
        self._summaries = {
            size: np.stack([trace.sketch(name).summary for name in group]) for size, group in self._names.items()
        }

    def of_size(self, size: int) -> list[str]:
        return self._names.get(size, [])

    def find(
        self, ours: Sketch, within: float, rank: Callable[[str], tuple[bool, ...]] = lambda name: ()
    ) -> Counterpart | None:
        """The closest tensor whose error is `within` bounds. Among equals, that of the lowest `rank`."""
        names, bound = self.of_size(ours.clean.size), within * ours.scale
        if not names:
            return None
        gaps = np.abs(self._summaries[ours.clean.size] - ours.summary).max(axis=1)
        hopes = []
        for index in np.flatnonzero(gaps <= bound + 1e-6 * ours.scale):
            name = names[index]
            theirs = self._trace.sketch(name)
            if theirs.nans == ours.nans:
                arrangements, places, origins = probes(ours.shapes, theirs.shapes)
                misses = np.abs(theirs.clean.ravel()[origins] - ours.clean.ravel()[places]).max(axis=1)
                if _fits_any_way(misses / ours.scale):
                    continue
                hopes += [(misses[i], rank(name), name, arrangements[i]) for i in np.flatnonzero(misses <= bound)]
        best = None
        for miss, _, name, arrangement in sorted(hopes, key=lambda hope: hope[:2])[:_FULL_READS]:
            if best and best.error <= _UNDERSTATED * miss / ours.scale:
                break
            error = ours.error(arrangement(self._trace.sketch(name).clean))
            if error <= within and (best is None or error < best.error):
                best = Counterpart(name, arrangement, error)
        return best


def _fits_any_way(misses: Array) -> bool:
    """A tensor that hardly varies over space resembles another in every order of those axes, whatever went wrong."""
    if len(misses) < 2:
        return False
    best, second = np.partition(misses, 1)[:2]
    return bool(best > _EXACT and second < _RIVAL * best)
