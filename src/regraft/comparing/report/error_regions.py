"""Say where in a tensor the error sits: in words, and as a heat map."""

import numpy as np

from regraft.comparing.findings import Heat
from regraft.comparing.pairing.tensor_index import Counterpart
from regraft.comparing.pairing.tensor_pairing import TensorPairing
from regraft.core.dtypes import Array
from regraft.core.errors import some
from regraft.core.text import shape_text
from regraft.runtime.tracing import measures
from regraft.runtime.tracing.trace import Trace

_CELLS = 64  # of the heat map, each way


def describe(pairing: TensorPairing, name: str, other: str, pair: Counterpart | None) -> tuple[str, Heat | None]:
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
