"""Which of two layers comes first in the network, and how sure that is.

Numbers in names are trusted: `unit_2` comes before `unit_10`, and `conv2d` before `conv2d_1`. So is the order of a file
that keeps one, except between layers that may lie side by side. Checkpoints, HDF5 and safetensors keep none: they sort
their names. A stem is trusted to come before numbered blocks, and a head after them. Other habits of naming, such as an
encoder before a decoder, only ever give a guess.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cmp_to_key
from typing import Any, NamedTuple

from regraft import formats
from regraft.core.source import Source
from regraft.matching.layers import Layer
from regraft.matching.names import Part, meanings_of

_HABIT = """
    stem input token position segment embedding first second third fourth fifth encoder down forward backward self
    attention cross query key value expand depthwise squeeze - excite pointwise project middle mlp up
    decoder shortcut output final pooler head
"""  # `-` is the place of every other word
_RANK = {word: rank for rank, word in enumerate(_HABIT.split())}
_SIDE_BY_SIDE = {"shortcut", "branch", "auxiliary", "head", "query", "key", "value"}
_ENDS = {"stem", "input", "final", "output", "pooler", "head"}
_BODIES = {"block", "blocks", "resblocks", "layer", "layers", "stage", "stages", "unit", "units", "body", "trunk"}
_BRANCHES = {"branch", "branches", "head", "heads", "tower", "towers"}
_LEVELS = {"dec", "decoder", "up", "upconv"}


class Precedence(NamedTuple):
    sign: int  # negative if the first comes first
    sure: bool


Comparison = Callable[[Layer, Layer], Precedence]


def _keeps_order(model: Source, layers: Sequence[Layer]) -> bool:
    """Not if the file is sorted, which safetensors is within each dtype, nor if it often runs against the numbers."""
    weights = model.weights
    runs = [list(names) for _, names in itertools.groupby(weights, lambda name: weights[name].dtype)]
    one_run_each = len(runs) == len({tensor.dtype for tensor in weights.values()})
    by_dtype = one_run_each and all(run == sorted(run) for run in runs)
    if not formats.reader_of(model).keeps_order or by_dtype or list(weights) == sorted(weights):
        return False
    signs = [told.sign for a, b in itertools.pairwise(layers) if (told := _by_names(a, b)).sure]
    return 4 * signs.count(1) <= len(signs)


def fork(a: Layer, b: Layer) -> int:
    """How many parts their names share."""
    pairs = zip(a.name.parts, b.name.parts, strict=False)
    return next((at for at, (x, y) in enumerate(pairs) if x != y), min(len(a.name.parts), len(b.name.parts)))


def comparison(model: Source, layers: Sequence[Layer]) -> Comparison:
    if model.layer_names:
        return _by_class
    return _by_file if _keeps_order(model, layers) else _by_names


def arranged(layers: Sequence[Layer], compare: Comparison) -> list[Layer]:
    def sign(a: Layer, b: Layer) -> int:
        return compare(a, b).sign

    return sorted(layers, key=cmp_to_key(sign))


def tangled(layers: Sequence[Layer], compare: Comparison) -> set[int]:
    """The places, in arranged layers, of those that might belong elsewhere.

    Verdicts from different evidence can run in a circle, so a sure one may contradict the arrangement.
    """

    def in_order(one: int, other: int) -> bool:
        verdict = compare(layers[min(one, other)], layers[max(one, other)])
        return verdict.sure and verdict.sign < 0

    places: set[int] = set()
    for at in range(1, len(layers)):
        if in_order(at - 1, at):
            if at > 1 and compare(layers[at - 2], layers[at]) == Precedence(1, True):
                places |= {at - 2, at - 1, at}
            continue
        for moving, others in ((at, range(at - 2, -1, -1)), (at - 1, range(at + 1, len(layers)))):
            for other in others:
                if other in places or in_order(moving, other):
                    break
                places.add(other)
        places |= {at - 1, at}
    return places


def numbered_apart(layers: Sequence[Layer], convolutional: bool) -> set[int]:
    """The places of the layers whose numbers need not be their order.

    `branch1` and `branch2` lie side by side, and the levels of a convolutional decoder often count down.
    """
    words = _BRANCHES | _LEVELS if convolutional else _BRANCHES
    scopes = set()
    for a, b in itertools.pairwise(layers):
        at = fork(a, b)
        x, y = a.name.parts[: at + 1], b.name.parts[: at + 1]
        if min(len(x), len(y)) > at and x[at].words == y[at].words and x[at].numbers[:1] != y[at].numbers[:1]:
            plural = [word for word in x[at - 1].words if word.endswith("s")]  # as in `heads.0`
            if words.intersection((x[at].words or plural)[-1:]):
                scopes |= {x, y}
    return {at for at, layer in enumerate(layers) if scopes.intersection(layer.name.scopes)}


def _sign(a: Any, b: Any) -> int:
    return int(a > b) - int(a < b)


def _by_file(a: Layer, b: Layer) -> Precedence:
    named, sign = _by_names(a, b), _sign(a.position, b.position)
    if not sign:
        return named
    return Precedence(sign, sign == named.sign if named.sure else not _may_be_side_by_side(a, b, fork(a, b)))


def _by_class(a: Layer, b: Layer) -> Precedence:
    """Keras 3 numbers the layers of each class by their depth, which interleaves branches. Names may know better."""
    named, filed = _by_names(a, b), _by_names(*(replace(layer, name=layer.name.filed) for layer in (a, b)))
    if named.sure or not filed.sure:
        return named
    return Precedence(filed.sign, not _may_be_side_by_side(a, b, fork(a, b)))


def _by_names(one: Layer, other: Layer) -> Precedence:
    at = fork(one, other)
    a, b = one.name.parts[at:], other.name.parts[at:]
    if not a or not b:
        return Precedence(_sign(len(a), len(b)), False)
    x, y = a[0], b[0]
    if x.words == y.words and x.numbers != y.numbers:
        lower, higher = sorted((x, y), key=lambda part: part.numbers)
        return Precedence(_sign(x.numbers, y.numbers), bool(lower.numbers) or higher.text.startswith(f"{lower.text}_"))
    return Precedence(_sign(_habit(a), _habit(b)), _is_an_end(one, x, b) or _is_an_end(other, y, a))


def _is_an_end(layer: Layer, part: Part, block: tuple[Part, ...]) -> bool:
    """Whether `part` lies before or after all numbered blocks. A convolution named `head` may be either."""
    own = set(meanings_of(part.words))
    if not own or not own <= _ENDS or part.numbers or ("head" in own and len(layer.shape) != 2):
        return False
    numbered = len(block) > 1 and any(other.numbers for other in block[:2])
    return numbered and bool(_BODIES.intersection(block[0].words)) and _habit(block)[0] == _RANK["-"]


def _habit(parts: tuple[Part, ...]) -> tuple[int, int, tuple[int, ...], str]:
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
