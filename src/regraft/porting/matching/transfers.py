"""From pairs of layers to the way in which each tensor of the target is made."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from regraft.core.dtypes import dtype_name
from regraft.core.weights import Weights
from regraft.porting.matching.flattening import Flatten
from regraft.porting.matching.layers import BIAS, COUNTER, HIDDEN_BIAS, NORM, WEIGHT, Layer, Shape, Steps, View
from regraft.porting.matching.pairing import Pair


@dataclass(frozen=True)
class Transfer:
    """One rule, for one tensor. A fresh one has no `sources`, and is written beside the rule for `beside`."""

    target: str
    sources: tuple[str, ...]
    steps: Steps
    doubt: str = ""
    beside: str = ""


@dataclass(frozen=True)
class _Piece:
    """A role of the target, and the source's view that it comes from. `steps` come between the two layouts."""

    wanted: View
    given: View
    steps: Steps
    doubt: str


def transfers(
    pairs: Sequence[Pair], flattens: Mapping[Layer, Flatten], source: Weights, target: Weights
) -> list[Transfer]:
    pieces: dict[str, list[_Piece]] = defaultdict(list)
    made = []
    for pair in pairs:
        given = _offered(pair)
        doubt = pair.doubt or _lost(pair, given)
        for role, wanted in pair.target.views.items():
            if role in given and math.prod(given[role].shape) == math.prod(wanted.shape):
                pieces[wanted.tensors[0]].append(_piece(pair, role, given[role], flattens.get(pair.source), doubt))
            elif role not in given and (fill := _neutral(pair, role)):
                made.append(replace(_fresh(wanted, fill, next(iter(given.values())), target), doubt=pair.doubt))
            if len(wanted.tensors) > 1 and role in given:
                made.append(_fresh(View(wanted.tensors[1:], ()), "ones", given[role], target))
    ported = [transfer for name, parts in pieces.items() for transfer in _joined(name, parts, source, target)]
    fresh = {transfer.target: transfer for transfer in made if transfer.target not in pieces}
    return [*ported, *fresh.values()]


def _offered(pair: Pair) -> dict[str, View]:
    """A layer with one bias takes the sum of PyTorch's two."""
    views = dict(pair.source.views)
    if {BIAS, HIDDEN_BIAS} <= views.keys() and HIDDEN_BIAS not in pair.target.views and not views[BIAS].cut:
        both = views[BIAS].tensors + views.pop(HIDDEN_BIAS).tensors
        views[BIAS] = replace(views[BIAS], tensors=both, forward=("sum = true",))
    return views


def _lost(pair: Pair, given: Mapping[str, View]) -> str:
    lost = [view.tensors[0] for role, view in given.items() if role not in (*pair.target.views, COUNTER)]
    return f"the target's layer has no place for {' and '.join(lost)}" if lost else ""


def _neutral(pair: Pair, role: str) -> str:
    """What a layer that lacks this tensor computes with."""
    if role in (BIAS, HIDDEN_BIAS):
        return "zeros"
    return "ones" if role == WEIGHT and pair.target.kind == NORM else ""


def _fresh(wanted: View, fill: str, beside: View, target: Weights) -> Transfer:
    name = wanted.tensors[0]
    return Transfer(name, (), (f'fill = "{fill}"', f"shape = {list(target[name].shape)}"), beside=beside.tensors[0])


def _piece(pair: Pair, role: str, given: View, flatten: Flatten | None, doubt: str) -> _Piece:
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


def _reshape(shape: Shape) -> str:
    """With -1 for the first size, so that layers of several widths can share a rule."""
    at = next((at for at, size in enumerate(shape) if size != 1), None)
    return f"reshape = {[-1 if index == at else size for index, size in enumerate(shape)]}"


def _joined(name: str, pieces: list[_Piece], source: Weights, target: Weights) -> Iterator[Transfer]:
    """Nothing, if the pieces do not fill the tensor, or cannot be one rule."""
    pieces.sort(key=lambda piece: piece.wanted.piece)
    first, wanted = pieces[0], target[name]
    sources = tuple(dict.fromkeys(tensor for piece in pieces for tensor in piece.given.tensors))
    if sum(math.prod(piece.wanted.shape) for piece in pieces) != wanted.size:
        return
    doubt = next((piece.doubt for piece in pieces if piece.doubt), "")
    alike = all((p.given.forward, p.given.cut, p.steps) == (p.wanted.forward, p.wanted.cut, ()) for p in pieces)
    if alike and source[sources[0]].shape == wanted.shape and len(sources) == len(first.wanted.tensors):
        sources, steps = sources[:1], Steps()
        if len(first.wanted.tensors) > 1:  # Caffe's count becomes 1, so its sums must become averages.
            sources, steps = first.given.tensors, first.given.forward
    elif len(pieces) == 1:
        steps = first.given.cut + first.given.forward + first.steps + first.wanted.backward
    elif len(sources) == len(pieces) and len({(p.given.cut, p.given.forward, p.steps) for p in pieces}) == 1:
        steps = (*first.given.forward, *first.steps, f"concat = {first.wanted.axis}", *first.wanted.backward)
    else:
        return
    if source[sources[0]].dtype != wanted.dtype:
        steps += (f'cast = "{dtype_name(wanted.dtype)}"',)
    yield Transfer(name, sources, steps, doubt)
