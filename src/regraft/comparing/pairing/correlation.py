"""Past a fault nothing agrees. Pair those tensors by likeness and place, and say where in one the error sits."""

import math
from collections.abc import Sequence

import numpy as np

from regraft.comparing.axis_orders import Arrangement, output_arrangements, probes
from regraft.comparing.findings import Heat
from regraft.comparing.pairing.tensor_index import Counterpart
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.core.dtypes import Array
from regraft.core.errors import some
from regraft.core.text import shape_text
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.measures import Sketch
from regraft.runtime.tracing.step_graph import MOVING
from regraft.runtime.tracing.trace import Trace

_WINDOW = 12  # how far from its own place, among tensors of its size, a counterpart is sought
_CELLS = 64  # of the heat map, each way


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
                if likeness > _chance(size):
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
    return arrangement if likeness > _chance(ours.clean.size) else None


def describe(pairing: TensorPairing, name: str, other: str, pair: Counterpart | None) -> tuple[str, Heat | None]:
    """Where the error sits, in words and as a map."""
    source, port, ours = pairing.source, pairing.port, pairing.current(name)
    if pair is None:
        shape = tuple(ours.clean.shape[axis] for axis in source.label(name).layout or range(ours.clean.ndim))
        return f"in the shape: {shape_text(port.shape(other))} in the port, {shape_text(shape)} in the source", None
    want = _channels_first(source, name, ours.clean)
    got = _channels_first(source, name, pair.arrangement(port.sketch(other).clean))
    odd = _channels_first(source, name, np.isnan(pair.arrangement(measures.numeric(port.values[other]))))
    errors = np.where(odd, np.inf, np.abs(got - want) / ours.scale)
    wrong = errors > min(pairing.tolerance, errors.max() / 20)
    detail = f"; the port gives NaN {_region(odd)}" if odd.any() else _relation(want, got)
    return _region(wrong) + detail, _heat(errors)


def _by_size(trace: Trace, names: Sequence[str]) -> dict[int, list[str]]:
    groups: dict[int, list[str]] = {}
    for name in filter(set(trace.floats).__contains__, names):
        moves = trace.graph.op(name) in MOVING | {"Pad"}
        if not moves and not trace.graph.next_affine(name) and not trace.label(name).inner:
            groups.setdefault(trace.values[name].size, []).append(name)
    return groups


def _chance(size: int) -> float:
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


def _channels_first(trace: Trace, name: str, array: Array) -> Array:
    """(channels, positions...), with the batch among the positions unless it is 1."""
    convolved = any(trace.graph.op(each) == "Conv" for each in (name, *trace.graph.parents(name)))
    first = array.ndim > 3 and trace.graph.op(name) != "Transpose"
    if array.ndim > 2 and (first or convolved or trace.label(name).layout):
        array = np.moveaxis(array, 1, 0)
    else:
        array = np.moveaxis(np.atleast_2d(array), -1, 0)
    return array[:, 0] if array.shape[1] == 1 else array


def _region(wrong: Array) -> str:
    channels = np.flatnonzero(wrong.reshape(len(wrong), -1).any(axis=1))
    positions = np.squeeze(wrong.any(axis=0))
    if positions.ndim and (width := _border(positions[0] if positions.ndim > 2 else positions)):
        return f"only at the borders, {width} deep"
    if len(channels) <= 0.6 * len(wrong):
        listed = ", ".join(some(map(str, channels), 6))
        return f"only in {len(channels):,} of {len(wrong):,} channels ({listed})"
    return "everywhere" if wrong.mean() > 0.4 else f"scattered over {max(0.001, wrong.mean()):.1%} of the values"


def _border(wrong: Array) -> int | None:
    """How deep the errors reach from the edges. A few that lie there by chance fill no edge."""
    if any(wrong.take(end, axis).mean() > 0.7 for axis in range(wrong.ndim) for end in (0, -1)):
        side = min(wrong.shape)
        for width in range(1, min((side + 1) // 2, side // 4 + 2)):
            if not wrong[(slice(width, -width),) * wrong.ndim].any():
                return width
    return None


def _relation(want: Array, got: Array) -> str:
    """A plain relation between the two, if there is one."""
    bound = 1e-3 * np.abs(got - want).max()
    if want.size > 8 and np.abs(np.sort(want, None) - np.sort(got, None)).max() < bound:
        return "; the values are the same, in another order"
    for rows, each in ((1, ""), (len(want), " for each channel")):
        x, y = want.reshape(rows, -1).astype(np.float64), got.reshape(rows, -1).astype(np.float64)
        if x.shape[1] < 6:
            continue
        x, y = x - x.mean(axis=1, keepdims=True), y - y.mean(axis=1, keepdims=True)
        slopes = (x * y).sum(axis=1, keepdims=True) / np.maximum(1e-300, (x * x).sum(axis=1, keepdims=True))
        if np.abs(y - x).max() < bound:
            return f"; the port is off by a constant{each}"
        if np.abs(y - slopes * x).max() < bound:
            return f"; the port is off by a factor{each or f' of {slopes.item():.4g}'}"
    return ""


def _heat(errors: Array) -> Heat:
    positions = np.atleast_2d(errors.max(axis=0) if errors.ndim > 2 else errors.T)
    positions = positions.max(axis=tuple(range(positions.ndim - 2)))
    channels = errors.reshape(len(errors), -1).max(axis=1)[None]
    return Heat(_shrunk(positions), _shrunk(channels))


def _shrunk(errors: Array) -> Array:
    for axis, size in enumerate(errors.shape):
        errors = np.maximum.reduceat(errors, np.arange(0, size, -(-size // _CELLS)), axis)
    return errors
