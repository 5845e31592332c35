"""The ways in which a port's attention goes wrong. Each is a change to the form, and the words for it."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from regraft.comparing.diagnosis.experiments import ABSENT, Lab
from regraft.comparing.diagnosis.faults.attention import masks
from regraft.comparing.diagnosis.faults.attention.form import Attention, Change, Mistake, merged, split
from regraft.comparing.diagnosis.faults.attention.rotary import HALVES, NEIGHBOURS, Rotary
from regraft.core.dtypes import Array

_ROLES = ("queries", "keys", "values")
_BASES = (1e4, 5e5, 1e6, 1e5, 1e3, 5e4, 100.0, 5e6, 1e7)
_MOST_HEADS = 128
# How (batch, positions, width) may be taken apart in place of `split`, and put together in place of `merged`.
_LAYOUTS: dict[str, tuple[Callable[[Array, int], Array], Callable[[Array], Array]]] = {
    "by a reshape alone, with no transposition of heads and positions": (
        lambda x, heads: x.reshape(len(x), heads, x.shape[1], -1),
        lambda x: x.reshape(len(x), x.shape[2], -1),
    ),
    "in the order (features, heads), and not (heads, features)": (
        lambda x, heads: x.reshape(*x.shape[:2], -1, heads).transpose(0, 3, 1, 2),
        lambda x: x.transpose(0, 2, 3, 1).reshape(len(x), x.shape[2], -1),
    ),
}


def every(lab: Lab, own: Attention) -> Iterator[Mistake]:
    """Each alone, and then the commonest of a mask together with the commonest of the rest."""
    masking = list(masks.mistakes(lab, own))
    common = [*_scales(lab, own), *_head_counts(lab, own), *_rotaries(lab, own)]
    yield from (*masking, *common)
    for mistakes in (head_orders, _exchanges, _fused_orders, _groupings, _softmax_axes):
        yield from mistakes(lab, own)
    for first, second in itertools.product(common, masking[:2]):
        finding, fix = f"{first.finding}; besides, {second.finding}", f"{first.fix}; then {second.fix}"
        yield Mistake(partial(_both, second.change, first.change), finding, fix)


def _both(first: Change, second: Change, own: Attention) -> Attention:
    return second(first(own))


def _set(**fields: Any) -> Change:
    return lambda own: replace(own, **fields)


def _each(function: Callable[[Array], Array], own: Attention, roles: Sequence[str] = _ROLES) -> Attention:
    return _set(**{role: function(getattr(own, role)) for role in roles})(own)


def _scales(lab: Lab, own: Attention) -> Iterator[Mistake]:
    size = own.queries.shape[-1]
    named = {size**-0.5: "1/sqrt(head size)", 1.0: "none", (size * own.heads) ** -0.5: "1/sqrt(width)"}
    named = {1 / size: "1/head size", size**0.5: "sqrt(head size)"} | named
    stated = [x for n in lab.their_numbers if 0 < n < 1e3 for x in (n, 1 / n, n * n, n**-0.5)]
    by_depth = [own.scale * ratio for n in range(2, 5) for ratio in (1 / n, n)]
    tried = [own.scale]

    def told(scale: float) -> str:
        name = next((name for value, name in named.items() if math.isclose(value, scale, rel_tol=1e-3)), "")
        return f"{scale:.4g}{name and f' ({name})'}"

    for other in [*named, own.scale * size**0.5, *by_depth, *stated[:24]]:
        if not any(math.isclose(other, earlier, rel_tol=1e-5) for earlier in tried):
            tried.append(other)
            words = lab.wording("the scale of the attention scores", told(own.scale), told(other))
            yield Mistake(_set(scale=other), *words)


def _head_counts(lab: Lab, own: Attention) -> Iterator[Mistake]:
    """The scale follows the size of a head, or stays as it is."""
    widths = math.gcd(*(own.heads * x.shape[-1] for x in (own.queries, own.values)))
    counts = [n for n in range(1, _MOST_HEADS + 1) if widths % n == 0 and n != own.heads]
    if own.bias.shape[1] == own.hidden.shape[1] == 1:
        for count in sorted(counts, key=lambda n: abs(math.log(n / own.heads))):
            words = lab.wording("the number of attention heads", own.heads, count)
            for factor in (math.sqrt(count / own.heads), 1):
                yield Mistake(partial(_with_heads, count, factor), *words)


def _with_heads(count: int, factor: float, own: Attention) -> Attention:
    other = replace(_each(lambda x: split(merged(x), count), own), scale=own.scale * factor)
    if own.rotary is None:
        return other
    width = own.rotary.width * own.heads // count // 2 * 2
    return replace(other, rotary=Rotary.usual(own.rotary.pairs, own.rotary.base or _BASES[0], width, own.lengths[0]))


def _rotaries(lab: Lab, own: Attention) -> Iterator[Mistake]:
    def mistake(change: Change, subject: str, ours: object, theirs: object) -> Mistake:
        return Mistake(change, *lab.wording(subject, ours, theirs))

    size, (length, keys) = own.queries.shape[-1], own.lengths
    if (turn := own.rotary) is None:
        bases = _BASES[:3] if length == keys and size % 2 == 0 else ()
        for pairs, usual in itertools.product((HALVES, NEIGHBOURS), bases):
            change = _set(rotary=Rotary.usual(pairs, usual, size, length))
            yield mistake(change, "the rotary embedding", ABSENT, "applied")
        return
    (other,) = {HALVES, NEIGHBOURS} - {turn.pairs}
    yield mistake(_turning(pairs=other, table=other), "what the rotary embedding pairs", turn.pairs, other)
    yield mistake(_set(rotary=None), "the rotary embedding", "applied", ABSENT)
    yield mistake(_turning(pairs=other), "what the rotary embedding pairs, with the same table,", turn.pairs, other)
    yield mistake(_turning(table=other), "what the rotary table of angles is laid out for", turn.pairs, other)
    for role, kept in itertools.permutations(_ROLES[:2]):
        change = _turning(**{f"turns_{role}": False})
        yield mistake(change, "the rotary embedding", "on queries and keys", f"on the {kept} only")
    fix = "change the sign of the sines, or of the rotated half"
    yield Mistake(_turning_back, "the port's rotary embedding turns the other way", fix)
    if base := turn.base:
        for wrong in (n for n in dict.fromkeys([*_BASES, *lab.their_numbers]) if 100 <= n <= 1e8 and n != base):
            change = _set(rotary=Rotary.usual(turn.pairs, wrong, turn.width, length))
            yield mistake(change, "the rotary base (theta)", f"{base:.0f}", f"{wrong:.0f}")
        for width in (n for n in (size, size // 2, size // 4) if n != turn.width and n and n % 2 == 0):
            change = _set(rotary=Rotary.usual(turn.pairs, base, width, length))
            yield mistake(change, "the number of rotary features in a head", turn.width, width)


def _turning(**fields: Any) -> Change:
    return lambda own: replace(own, rotary=own.rotary and replace(own.rotary, **fields))


def _turning_back(own: Attention) -> Attention:
    return replace(own, rotary=own.rotary and own.rotary.reversed())


def head_orders(lab: Lab, own: Attention) -> Iterator[Mistake]:
    if own.heads == 1:
        return
    has, lacks = lab.source_first("port", "source")
    splitting = "reshape to (batch, positions, heads, features), and then transpose"
    merging = "transpose to (batch, positions, heads, features), and then reshape"
    for how, (apart, together) in _LAYOUTS.items():
        resplit = partial(_resplit, apart)
        for verb, change, right in (
            ("merges", _set(merge=together), merging),
            ("splits", resplit, splitting),
            ("splits and merges", partial(_both, resplit, _set(merge=together)), f"{splitting}; to merge, {merging}"),
        ):
            fix = f"do it {how}" if lab.mirrored else right
            yield Mistake(change, f"unlike the {lacks}, the {has} {verb} the attention heads {how}", fix)


def _resplit(apart: Callable[[Array, int], Array], own: Attention) -> Attention:
    return _each(lambda x: apart(merged(x), own.heads), own)


def _exchanges(lab: Lab, own: Attention) -> Iterator[Mistake]:
    for order in itertools.permutations(_ROLES):
        moves = {role: other for role, other in zip(_ROLES, order, strict=True) if role != other}
        if moves and all(getattr(own, role).shape == getattr(own, other).shape for role, other in moves.items()):
            told = ", ".join("the {} as {}".format(*lab.source_first(other, role)) for role, other in moves.items())
            fix = f"put the weights of the {' and the '.join(moves)} back in their places"
            yield Mistake(partial(_exchanged, moves), f"the port's attention uses {told}", fix, "swapped-weights")


def _exchanged(moves: dict[str, str], own: Attention) -> Attention:
    return replace(own, **{role: getattr(own, other) for role, other in moves.items()})


def _fused_orders(lab: Lab, own: Attention) -> Iterator[Mistake]:
    """One layer may make all three, in three blocks or head by head."""
    if own.heads > 1 and own.queries.shape == own.keys.shape == own.values.shape:
        orders = "(3, heads, features)", "(heads, 3, features)"
        for axis in (0, 1):
            words = lab.wording("the order of the fused queries, keys and values", orders[axis], orders[1 - axis])
            yield Mistake(partial(_fused_otherwise, axis), *words)


def _fused_otherwise(axis: int, own: Attention) -> Attention:
    fused = np.stack([getattr(own, role) for role in _ROLES], 1 + axis)
    others = fused.reshape(len(fused), *fused.shape[2:0:-1], *fused.shape[3:])
    return replace(own, **{role: others.take(place, 2 - axis) for place, role in enumerate(_ROLES)})


def _groupings(lab: Lab, own: Attention) -> Iterator[Mistake]:
    """With fewer heads of keys than of queries, each is repeated in place, or all are repeated as a whole."""
    heads = np.arange(own.heads)
    for count in (n for n in range(2, own.heads) if own.heads % n == 0):
        orders = {
            "each head in place (repeat_interleave)": heads // (own.heads // count),
            "whole (tile)": heads % count,
        }
        for (ours, now), (theirs, wrong) in itertools.permutations(orders.items()):
            firsts = np.unique(now, return_index=True)[1]
            if np.array_equal(own.values, own.values[:, firsts[now]]):
                change = partial(_each, partial(np.take, indices=firsts[wrong], axis=1), roles=_ROLES[1:])
                yield Mistake(change, *lab.wording("the repetition of keys and values", ours, theirs))


def _softmax_axes(lab: Lab, own: Attention) -> Iterator[Mistake]:
    for axis, other in ((-2, "the queries"), (1, "the heads"), (0, "the batch")):
        yield Mistake(_set(axis=axis), *lab.wording("the axis of attention's softmax", "the keys", other))
    if own.lengths[0] == own.lengths[1] and own.rotary is None and not (own.hidden.any() or own.bias.any()):
        finding = "the port attends across the batch where the source attends across time, or the other way round"
        yield Mistake(_across_the_batch, finding, "exchange the two axes (in PyTorch, batch_first)", "input-layout")


def _across_the_batch(own: Attention) -> Attention:
    nothing = np.zeros((1, 1, 1, 1), np.float32)
    other = _each(lambda x: x.swapaxes(0, 2), own)
    return replace(other, bias=nothing, hidden=nothing > 0, merge=lambda x: merged(x.swapaxes(0, 2)))
