"""Which of two layers comes first in the network, and how sure that is.

Numbers in names are trusted: `unit_2` comes before `unit_10`, and `conv2d` before `conv2d_1`. So is the order of a file
that keeps one, except between layers that may lie side by side. Checkpoints, HDF5 and safetensors keep none: they sort
their names. Habits of naming, such as an encoder before a decoder, only ever give a guess.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import cmp_to_key
from typing import Any, NamedTuple

from regraft.core.source import Source
from regraft.porting.matching.layers import Layer
from regraft.porting.matching.names import Part, meanings_of

_KEEP_ORDER = ("torch", "caffe", "npz", "safetensors")
_HABIT = (
    "stem input token position segment embedding first encoder down forward backward self attention cross query key "
    "value expand depthwise squeeze - excite pointwise project middle mlp up decoder shortcut output final pooler head"
).split()
_RANK = {word: rank for rank, word in enumerate(_HABIT)}
_SIDE_BY_SIDE = {"shortcut", "branch", "auxiliary", "head", "query", "key", "value"}


class Verdict(NamedTuple):
    sign: int  # negative if the first comes first
    sure: bool


Comparison = Callable[[Layer, Layer], Verdict]


def keeps_order(model: Source) -> bool:
    """safetensors sorts by dtype first."""
    if model.format.lower() not in _KEEP_ORDER:
        return False
    runs = [list(names) for _, names in itertools.groupby(model.weights, lambda name: model.weights[name].dtype)]
    by_dtype = len(runs) == len({tensor.dtype for tensor in model.weights.values()})
    return not (by_dtype and all(run == sorted(run) for run in runs)) and list(model.weights) != sorted(model.weights)


def fork(a: Layer, b: Layer) -> int:
    """How many parts their names share."""
    pairs = zip(a.name.parts, b.name.parts, strict=False)
    return next((at for at, (x, y) in enumerate(pairs) if x != y), min(len(a.name.parts), len(b.name.parts)))


def comparison(file_order: bool) -> Comparison:
    def compare(a: Layer, b: Layer) -> Verdict:
        at = fork(a, b)
        named = _by_name(a.name.parts[at:], b.name.parts[at:])
        if not file_order or a.position == b.position:
            return named
        sign = _sign(a.position, b.position)
        if named.sure:
            return Verdict(sign, sign == named.sign)
        return Verdict(sign, not _may_be_side_by_side(a, b, at))

    return compare


def arranged(layers: Sequence[Layer], compare: Comparison) -> list[Layer]:
    return sorted(layers, key=cmp_to_key(lambda a, b: compare(a, b).sign))


def tangled(layers: Sequence[Layer], compare: Comparison) -> set[int]:
    """The places, in arranged layers, of those that might belong elsewhere."""
    places: set[int] = set()
    for at in range(1, len(layers)):
        if compare(layers[at - 1], layers[at]).sure:
            continue
        for moving, others in ((at, range(at - 2, -1, -1)), (at - 1, range(at + 1, len(layers)))):
            for other in others:
                if other in places or compare(layers[moving], layers[other]).sure:
                    break
                places.add(other)
        places |= {at - 1, at}
    return places


def _sign(a: Any, b: Any) -> int:
    return int(a > b) - int(a < b)


def _by_name(a: tuple[Part, ...], b: tuple[Part, ...]) -> Verdict:
    """`a` and `b` begin where the names differ."""
    if not a or not b:
        return Verdict(_sign(len(a), len(b)), False)
    x, y = a[0], b[0]
    if x.words == y.words and x.numbers != y.numbers:
        unnumbered, other = sorted((x, y), key=lambda part: part.numbers)
        return Verdict(
            _sign(x.numbers, y.numbers), bool(unnumbered.numbers) or other.text.startswith(f"{unnumbered.text}_")
        )
    return Verdict(_sign(_habit(a), _habit(b)), False)


def _habit(parts: tuple[Part, ...]) -> tuple[Any, ...]:
    """`conv1` comes before `layer1.0.conv1`, and a bare `norm` after it."""
    first = parts[0]
    rank = next((_RANK[word] for word in meanings_of(first.words) if word in _RANK), _RANK["-"])
    if len(parts) > 1:
        return rank, 1, first.numbers, first.text
    return rank, 0 if first.numbers and first.numbers <= (1,) else 2, first.numbers, first.text


def _may_be_side_by_side(a: Layer, b: Layer, at: int) -> bool:
    words = {word for layer in (a, b) for part in layer.name.parts[at : at + 1] for word in meanings_of(part.words)}
    if words & _SIDE_BY_SIDE:
        return True
    # Two layers of one scope and one shape, with no number to order them, may be the mean and the variance of a code.
    return all(len(layer.name.parts) == at + 1 and not layer.name.parts[at].numbers for layer in (a, b))
