"""Past a fault nothing agrees. Pair those tensors by their correlation and their place."""

import math
from collections.abc import Sequence

import numpy as np

from regraft.comparing.axis_orders import Arrangement, output_arrangements, probes
from regraft.comparing.pairing.tensor_index import Counterpart
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.runtime.tracing.measures import Sketch
from regraft.runtime.tracing.step_graph import MOVING
from regraft.runtime.tracing.trace import Trace

_WINDOW = 12  # how far from its own place, among tensors of its size, a counterpart is sought


def follow(pairing: TensorPairing, lost: Sequence[str], unexplained: Sequence[str]) -> dict[str, Counterpart]:
    """The pairs that are too much alike for chance, in the source's order."""
    source, port = pairing.source, pairing.port
    ours, theirs = _by_size(source, lost), _by_size(port, unexplained)
    scored = []
    for size, names in ours.items():
        others = theirs.get(size, [])
        window = _WINDOW if port.evaluate else 8 * _WINDOW
        for place, name in enumerate(names):
            middle = place * len(others) // len(names)
            for other in others[max(0, middle - window) : middle + window]:
                likeness, arrangement, error = _likeness(source.sketch(name), port.sketch(other))
                if likeness > chance(size):
                    kin = source.graph.op(name) == port.graph.op(other)
                    scored.append((likeness - 0.1 * min(1, error) + 0.02 * kin, name, other, arrangement))
    found: dict[str, Counterpart] = {}
    taken = set()
    for _, name, other, arrangement in sorted(scored, key=lambda entry: -entry[0]):
        if name not in found and other not in taken:
            found[name] = Counterpart(other, arrangement, _error(source.sketch(name), port.sketch(other), arrangement))
            taken.add(other)
    return {name: found[name] for name in lost if name in found}


def beside(pairing: TensorPairing, name: str, other: str, plain: bool = False) -> Counterpart | None:
    """Two tensors in the arrangement that suits them best, or the `plain` one. None if their sizes differ."""
    ours, theirs = pairing.current(name), pairing.port.sketch(other)
    if ours.clean.size != theirs.clean.size or not ours.clean.size:
        return None
    plainest = output_arrangements(ours.clean.shape, theirs.clean.shape, moved=False) if plain else []
    arrangement = plainest[0] if plainest else _likeness(ours, theirs)[1]
    return Counterpart(other, arrangement, _error(ours, theirs, arrangement))


def alike(ours: Sketch, theirs: Sketch) -> Arrangement | None:
    """The arrangement in which two tensors of one size are too much alike for chance."""
    likeness, arrangement, _ = _likeness(ours, theirs)
    return arrangement if likeness > chance(ours.clean.size) else None


def _by_size(trace: Trace, names: Sequence[str]) -> dict[int, list[str]]:
    groups: dict[int, list[str]] = {}
    for name in filter(set(trace.floats).__contains__, names):
        moves = trace.graph.op(name) in MOVING | {"Pad"}
        if not moves and not trace.graph.next_affine(name) and not trace.label(name).inner:
            groups.setdefault(trace.values[name].size, []).append(name)
    return groups


def chance(size: int) -> float:
    """A correlation that unrelated tensors do not reach."""
    return math.tanh(4.5 / math.sqrt(max(1e-3, min(size, 64) - 3)))


def _likeness(ours: Sketch, theirs: Sketch) -> tuple[float, Arrangement, float]:
    """On a sample: the best correlation, its arrangement and its error. If all are poor, the plainest that fits."""
    arrangements, places, origins = probes(ours.shapes, theirs.shapes)
    want, got = ours.clean.ravel()[places].astype(np.float64), theirs.clean.ravel()[origins].astype(np.float64)
    a, b = want - want.mean(), got - got.mean(axis=1, keepdims=True)
    correlations = b @ a / np.maximum(1e-300, np.linalg.norm(a) * np.linalg.norm(b, axis=1))
    sizes = [size for size in ours.shapes[0] if size != 1]
    fits = [[each.view[axis] for axis in each.axes] == sizes for each in arrangements]
    best = int(np.argmax(correlations + 0.2 * np.array(fits) + 0.2 * (np.arange(len(fits)) == np.argmax(fits))))
    return float(correlations[best]), arrangements[best], float(np.abs(got[best] - want).max() / ours.scale)


def _error(ours: Sketch, theirs: Sketch, arrangement: Arrangement) -> float:
    return math.nan if theirs.nans > ours.nans else ours.error(arrangement(theirs.clean))
