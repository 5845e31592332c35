"""From pairs of layers to the way in which each tensor of the target is made."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from regraft.core.dtypes import dtype_name
from regraft.core.transforms import Cast, Concat, Magnitude, Reshape, Shape, Steps, Sum, WeightNorm
from regraft.core.weights import Weights
from regraft.matching.flatten_order import Flatten
from regraft.matching.layers import BIAS, COUNTER, HIDDEN_BIAS, MAGNITUDE, NORM, WEIGHT, Layer, StandardLayout
from regraft.matching.pairing import LayerPair
from regraft.recipe.writer import Fill, Transfer


@dataclass(frozen=True)
class _Piece:
    """A role of the target, and the source's view that it comes from. `steps` come between the two layouts."""

    wanted: StandardLayout
    given: StandardLayout
    steps: Steps
    doubt: str


def transfers(
    pairs: Sequence[LayerPair], flattens: Mapping[Layer, Flatten], source: Weights, target: Weights
) -> list[Transfer]:
    pieces: dict[str, list[_Piece]] = defaultdict(list)
    fresh: dict[str, Transfer] = {}
    for pair in pairs:
        given = _offered(pair)
        doubt = pair.doubt or _lost(pair, given)
        for role, wanted in pair.target.views.items():
            if role in given and math.prod(given[role].shape) == math.prod(wanted.shape):
                pieces[wanted.tensors[0]].append(_piece(pair, role, given[role], flattens.get(pair.source), doubt))
        fresh |= {transfer.target: transfer for transfer in _constants(pair, given, target)}
    ported = {t.target: t for name, parts in pieces.items() for t in _joined(name, parts, source, target)}
    magnitudes = (transfer for pair in pairs for transfer in _magnitude(pair, ported))
    return [*ported.values(), *magnitudes, *(transfer for name, transfer in fresh.items() if name not in pieces)]


def _offered(pair: LayerPair) -> dict[str, StandardLayout]:
    """A layer with one bias takes the sum of PyTorch's two, and one with no weight norm takes the finished weight."""
    views, wanted = dict(pair.source.views), pair.target.views
    if {BIAS, HIDDEN_BIAS} <= views.keys() and HIDDEN_BIAS not in wanted and not views[BIAS].cut:
        both = views[BIAS].tensors + views.pop(HIDDEN_BIAS).tensors
        views[BIAS] = replace(views[BIAS], tensors=both, cut=(Sum(),))
    if {WEIGHT, MAGNITUDE} <= views.keys() and not _normed_alike(pair):
        both = views[WEIGHT].tensors + views.pop(MAGNITUDE).tensors
        views[WEIGHT] = replace(views[WEIGHT], tensors=both, cut=(WeightNorm(), *views[WEIGHT].cut))
    return views


def _normed_alike(pair: LayerPair) -> bool:
    ours, theirs = (layer.views.get(MAGNITUDE) for layer in (pair.source, pair.target))
    same_layout = pair.source.weight.forward == pair.target.weight.forward
    return ours is not None and theirs is not None and ours.shape == theirs.shape and same_layout


def _magnitude(pair: LayerPair, ported: Mapping[str, Transfer]) -> Iterator[Transfer]:
    """Where the target has a weight norm of its own, the weight is the direction and its norm the magnitude."""
    wanted, weight = pair.target.views.get(MAGNITUDE), pair.target.weight
    if wanted and not _normed_alike(pair) and (direction := ported.get(weight.tensors[0])):
        axes = tuple(axis for axis, size in enumerate(wanted.stored or (1,) * len(weight.stored)) if size == 1)
        steps = (*direction.steps, Magnitude(axes), *([] if wanted.stored else [Reshape(())]))
        yield replace(direction, target=wanted.tensors[0], steps=steps)


def _constants(pair: LayerPair, given: Mapping[str, StandardLayout], target: Weights) -> Iterator[Transfer]:
    """For the roles that the source lacks, and for the count of Caffe's statistics."""
    for role, wanted in pair.target.views.items():
        name = wanted.tensors[-1]
        if role not in given and (fill := _neutral(pair, role)):
            beside = next(iter(given.values())).tensors[0]
            yield Transfer(name, (), (), pair.doubt, Fill(fill, target[name].shape, beside))
        elif role in given and len(wanted.tensors) > 1:
            yield Transfer(name, (), (), fresh=Fill("ones", target[name].shape, given[role].tensors[0]))


def _lost(pair: LayerPair, given: Mapping[str, StandardLayout]) -> str:
    lost = [view.tensors[0] for role, view in given.items() if role not in (*pair.target.views, COUNTER)]
    return f"the target's layer has no place for {' and '.join(lost)}" if lost else ""


def _neutral(pair: LayerPair, role: str) -> str:
    """What a layer that lacks this tensor computes with."""
    if role in (BIAS, HIDDEN_BIAS):
        return "zeros"
    return "ones" if role == WEIGHT and pair.target.kind == NORM else ""


def _piece(pair: LayerPair, role: str, given: StandardLayout, flatten: Flatten | None, doubt: str) -> _Piece:
    wanted = pair.target.views[role]
    steps: Steps = ()
    if flatten and (role == WEIGHT or (flatten.axis == 0 and role != COUNTER)):
        doubt = "; ".join(filter(None, [doubt, flatten.doubt]))
        steps = (flatten.step(len(given.shape)),) if flatten.channels else ()
    if given.shape != wanted.shape:
        steps += (_reshape(wanted.shape),)
    # Between two models that store a layer alike, it does not matter how that is.
    alike = (given.forward, given.cut, given.doubt) == (wanted.forward, wanted.cut, wanted.doubt)
    return _Piece(wanted, given, steps, doubt or ("" if alike else given.doubt or wanted.doubt))


def _reshape(shape: Shape) -> Reshape:
    """With -1 for the first size, so that layers of several widths can share a rule."""
    at = next((at for at, size in enumerate(shape) if size != 1), None)
    return Reshape(tuple(-1 if index == at else size for index, size in enumerate(shape)))


def _joined(name: str, pieces: list[_Piece], source: Weights, target: Weights) -> Iterator[Transfer]:
    """Nothing, if the pieces do not fill the tensor, or cannot be one rule."""
    pieces.sort(key=lambda piece: piece.wanted.piece)
    sources = tuple(dict.fromkeys(tensor for piece in pieces for tensor in piece.given.tensors))
    wanted = target[name]
    if sum(math.prod(piece.wanted.shape) for piece in pieces) != wanted.size:
        return
    stored_alike = source[sources[0]].shape == wanted.shape and len(sources) == len(pieces[0].wanted.tensors) == 1
    steps = () if stored_alike and all(map(_is_unchanged, pieces)) else _steps(pieces, len(sources))
    if steps is not None:
        cast = [Cast(dtype_name(wanted.dtype))] if source[sources[0]].dtype != wanted.dtype else []
        yield Transfer(name, sources, (*steps, *cast), next((piece.doubt for piece in pieces if piece.doubt), ""))


def _is_unchanged(piece: _Piece) -> bool:
    return (piece.given.forward, piece.given.cut, piece.steps) == (piece.wanted.forward, piece.wanted.cut, ())


def _steps(pieces: list[_Piece], sources: int) -> Steps | None:
    first = pieces[0]
    there = first.given.cut + first.given.forward + first.steps
    if len(pieces) == 1:
        return there + first.wanted.backward
    if sources == len(pieces) and len({(p.given.cut, p.given.forward, p.steps) for p in pieces}) == 1:
        return (*there, Concat(first.wanted.axis), *first.wanted.backward)
    return None
