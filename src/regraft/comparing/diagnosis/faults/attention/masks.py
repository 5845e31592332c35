"""Other masks for an attention. Its own is taken apart into a causal mask, padded keys and the rest."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from regraft.comparing.diagnosis.experiments import ABSENT, Lab
from regraft.comparing.diagnosis.faults.attention.form import Attention, Change, Mistake
from regraft.core.dtypes import Array

# Which keys are hidden, by how far each lies after the query.
_CAUSAL: dict[str, Callable[[Array], Array]] = {
    ABSENT: lambda ahead: np.zeros_like(ahead, bool),
    "on the later keys": lambda ahead: ahead > 0,
    "off by one (it hides a position from itself)": lambda ahead: ahead >= 0,
    "off by one (it shows the next key)": lambda ahead: ahead > 1,
    "inverted (it shows only the later keys)": lambda ahead: ahead <= 0,
    "transposed (it hides the earlier keys)": lambda ahead: ahead < 0,
}
# What is hidden, given which keys are padding.
_PADDING: dict[str, Callable[[Array], Array]] = {
    ABSENT: np.zeros_like,
    "inverted (it hides the real keys)": np.logical_not,
    "off by one (it comes a key late)": lambda padded: np.concatenate([padded[..., :1], padded[..., :-1]], -1),
    "off by one (it comes a key early)": lambda padded: np.concatenate([padded[..., 1:], padded[..., -1:]], -1),
    "on the queries": lambda padded: padded.swapaxes(2, 3),
    "on the keys and the queries": lambda padded: padded | padded.swapaxes(2, 3),
}


def mistakes(lab: Lab, own: Attention) -> Iterator[Mistake]:
    """The commonest two come first."""

    def mistake(change: Change, subject: str, ours: str, theirs: str) -> Mistake:
        return Mistake(change, *lab.wording(f"the {subject}", ours, theirs))

    causal, padded = _causal(own), _padded(own)
    usual, *rare = (mistake(partial(_with_causal, x), "causal mask", causal, x) for x in _CAUSAL if x != causal)
    paddings = list(_PADDING)[: None if own.lengths[0] == own.lengths[1] else 4]
    yield usual
    for told in paddings if padded.any() else paddings[1:2]:
        yield mistake(partial(_with_padding, told), "padding mask", "on the padded keys", told)
    yield from rare
    for name in () if padded.any() else lab.graph.inputs:
        if np.shape(x := lab.value(name)) == (len(own.keys), own.lengths[1]) and np.any(x == 0):
            hiding = partial(_hiding, (x == 0)[:, None, None])
            yield mistake(hiding, "padding mask", ABSENT, f"on the keys where {name} is 0")
    if own.hidden.any():
        yield mistake(_unmasked, "attention mask", "applied", ABSENT)
        yield mistake(lambda x: replace(x, hidden=~x.hidden), "attention mask", "applied", "inverted")
        for added in (partial(_added, 1), partial(_added, -1)):
            yield mistake(added, "attention mask", "one that hides keys", "added to the scores as 0 and 1")
    if _rest(own).any():
        yield mistake(_without_rest, "local window of the attention mask", "applied", ABSENT)
    if own.bias.any():
        yield mistake(_without_bias, "position bias of the attention scores", "applied", ABSENT)


def _ahead(own: Attention) -> Array:
    queries, keys = own.lengths
    return np.asarray(np.arange(keys) - np.arange(keys - queries, keys)[:, None])


def _causal(own: Attention) -> str:
    """The pattern that hides the most, of those that the mask covers."""
    patterns = {told: hides(_ahead(own)) for told, hides in _CAUSAL.items()}
    seen = ~own.hidden.all(axis=2, keepdims=True)
    fitting = [told for told, x in patterns.items() if (own.hidden | ~x).all() and (told == ABSENT or (x & seen).any())]
    return max(fitting, key=lambda told: patterns[told].sum())


def _padded(own: Attention) -> Array:
    """The keys that no query sees, though the causal mask would let one."""
    return np.asarray(own.hidden.all(axis=2, keepdims=True) & ~_CAUSAL[_causal(own)](_ahead(own)).all(axis=0))


def _rest(own: Attention) -> Array:
    return np.asarray(own.hidden & ~_padded(own) & ~_CAUSAL[_causal(own)](_ahead(own)))


def _with_causal(told: str, own: Attention) -> Attention:
    return replace(own, hidden=_rest(own) | _padded(own) | _CAUSAL[told](_ahead(own)))


def _with_padding(told: str, own: Attention) -> Attention:
    return replace(own, hidden=_rest(own) | _PADDING[told](_padded(own)) | _CAUSAL[_causal(own)](_ahead(own)))


def _hiding(padded: Array, own: Attention) -> Attention:
    return replace(own, hidden=own.hidden | padded)


def _unmasked(own: Attention) -> Attention:
    return replace(own, hidden=np.zeros_like(own.hidden))


def _added(sign: int, own: Attention) -> Attention:
    """PyTorch adds a mask of floats, even if they were meant as flags."""
    return replace(_unmasked(own), bias=own.bias + np.float32(sign) * own.hidden)


def _without_rest(own: Attention) -> Attention:
    return replace(own, hidden=own.hidden & ~_rest(own))


def _without_bias(own: Attention) -> Attention:
    return replace(own, bias=np.zeros_like(own.bias))
