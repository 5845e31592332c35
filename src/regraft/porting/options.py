"""The ways in which a layer of the target can be made of some layers of the source, the likeliest first."""

import itertools
import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regraft.core.dtypes import Array
from regraft.porting.branches import Branch
from regraft.porting.layers import Layer
from regraft.porting.matches import Match

_MOST_OPTIONS = 720  # every order of six branches
_MOST_TRIES = 20_000
_MOST_CHUNKS = 4

# What counts against an option, beside each trait in which its branches differ.
_OTHER_BRANCHES = 0.25
_CUT_OR_JOINED = 2
_OTHER_NAME = 0.2
_HABIT = -4


@dataclass(frozen=True)
class Offer:
    """A layer of the source, and a mask of its `free` channels. `order` is the target's of its input's channels."""

    layer: Layer
    branches: Sequence[Branch]
    free: Array
    order: Array | None = None


class _Piece(NamedTuple):
    """Rows are numbered through all the offers. `bits` has the same rows."""

    penalty: float
    rows: Array
    bits: int


def habit_of(match: Match) -> Hashable:
    """It is equal for the matches that repeat in each block of a network."""
    return _template(match.target), tuple(map(_template, match.sources)), match.rows.tobytes()


def options(
    layer: Layer,
    branches: Sequence[Branch],
    offers: Sequence[Offer],
    habits: Collection[Hashable],
    paddings: Mapping[int, int],
) -> list[Match]:
    """`habits` are those of matches that running has confirmed. `paddings` has the source's size for a vocabulary's."""
    starts = np.cumsum([0, *(offer.layer.channels for offer in offers)])
    scored = list(_whole_layers(layer, branches, offers, starts, paddings))
    plain = len(offers) == len(branches) == len(offers[0].branches) == len(scored) == 1
    if layer.kind in ("product", "recurrent") and not plain:
        scored += _by_branch(layer, branches, offers, starts)
    found: dict[bytes, tuple[float, Match]] = {}
    for penalty, rows in sorted(scored, key=lambda each: each[0]):
        match = _match(layer, offers, starts, rows)
        penalty += _HABIT * (habit_of(match) in habits) + _OTHER_NAME * _name_distance(layer, match.sources[0])
        found.setdefault(rows.tobytes(), (penalty, match))
    return [match for _, match in sorted(found.values(), key=lambda each: each[0])]


def _match(layer: Layer, offers: Sequence[Offer], starts: Array, rows: Array) -> Match:
    """With only the offers that it takes from."""
    owners = np.searchsorted(starts, rows, side="right") - 1
    taken, own, start = [at for at in np.unique(owners) if at >= 0], rows.copy(), 0
    for at in taken:
        own[owners == at] += start - starts[at]
        start += offers[at].layer.channels
    order, sources = offers[taken[0]].order, tuple(offers[at].layer for at in taken)
    if order is None:
        return Match(layer, sources, own)
    if layer.is_channelwise:
        return Match(layer, sources, order if len(order) == len(own) == start else own, reordered=True)
    return Match(layer, sources, own, order, reordered=True)


def _whole_layers(
    layer: Layer, branches: Sequence[Branch], offers: Sequence[Offer], starts: Array, paddings: Mapping[int, int]
) -> Iterator[tuple[float, Array]]:
    for offer, start in zip(offers, starts, strict=False):
        count = offer.layer.channels
        if not offer.free.all() or count not in (layer.channels, paddings.get(layer.channels)):
            continue
        rows = np.arange(layer.channels)
        numbers = np.zeros(max(count, layer.channels), int)
        for number, theirs in enumerate(offer.branches):
            numbers[theirs.channels] = number
        penalty = 0.0
        for branch in branches:
            shares = np.bincount(numbers[branch.channels]) / layer.channels
            penalty += sum(share * branch.unlikeness(offer.branches[at]) for at, share in enumerate(shares) if share)
        divided_alike = [x.channels.tobytes() for x in branches] == [x.channels.tobytes() for x in offer.branches]
        yield penalty + _OTHER_BRANCHES * (not divided_alike), np.where(rows < count, start + rows, -1)


def _by_branch(
    layer: Layer, branches: Sequence[Branch], offers: Sequence[Offer], starts: Array
) -> Iterator[tuple[float, Array]]:
    free = [
        (theirs, rows + start)
        for offer, start in zip(offers, starts, strict=False)
        for theirs in offer.branches
        if theirs.used and (rows := theirs.channels[offer.free[theirs.channels]]).size
    ]
    used = [branch for branch in branches if branch.used]
    choices = [sorted(_pieces(branch, free), key=lambda piece: piece.penalty) for branch in used]
    for pieces in itertools.islice(_disjoint(choices), _MOST_OPTIONS) if used and all(choices) else ():
        rows = np.full(layer.channels, -1)
        for branch, piece in zip(used, pieces, strict=True):
            rows[branch.channels] = piece.rows
        yield sum(piece.penalty * len(piece.rows) for piece in pieces) / layer.channels, rows


def _pieces(branch: Branch, free: Sequence[tuple[Branch, Array]]) -> Iterator[_Piece]:
    """A branch of the same size, a part of a larger one, or several smaller ones, as with a layer for each head."""
    size = len(branch.channels)
    for at, (theirs, rows) in enumerate(free):
        penalty = branch.unlikeness(theirs)
        if len(rows) == size:
            yield _piece(penalty + _CUT_OR_JOINED * (size < len(theirs.channels)), rows)
        elif branch.is_output and theirs.is_output:
            continue  # a head with another number of classes
        elif len(rows) % size == 0:
            yield from (_piece(penalty + _CUT_OR_JOINED, chunk) for chunk in rows.reshape(-1, size)[:_MOST_CHUNKS])
        elif len(rows) < size:
            alike = [more for other, more in free[at:] if other.part_in_attention == theirs.part_in_attention]
            totals = list(itertools.accumulate(map(len, alike)))
            if size in totals:
                yield _piece(penalty + _CUT_OR_JOINED, np.sort(np.concatenate(alike[: totals.index(size) + 1])))


def _piece(penalty: float, rows: Array) -> _Piece:
    mask = np.zeros(rows.max() + 1, bool)
    mask[rows] = True
    return _Piece(penalty, rows, int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little"))


def _disjoint(choices: Sequence[Sequence[_Piece]]) -> Iterator[tuple[_Piece, ...]]:
    """One piece from each list, so that no two share a row."""
    waiting: list[tuple[tuple[_Piece, ...], int]] = [((), 0)]
    for _ in range(_MOST_TRIES):
        if not waiting:
            return
        pieces, bits = waiting.pop()
        if len(pieces) == len(choices):
            yield pieces
        else:
            waiting += (((*pieces, x), bits | x.bits) for x in reversed(choices[len(pieces)]) if not bits & x.bits)


def _template(layer: Layer) -> str:
    """Its name, without the first number that stands alone."""
    return re.sub(r"(?<![^./_])\d+(?=[./_])", "#", layer.name, count=1)


def _name_distance(ours: Layer, theirs: Layer) -> float:
    first, second = (set(re.findall(r"[a-z]+|\d+", layer.name.lower())) for layer in (ours, theirs))
    return len(first ^ second) / max(1, len(first | second))
