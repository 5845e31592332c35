"""Rotary position embedding: the features of a head form pairs, and each pair is turned by an angle for its position.

It is recognised by its values and not by its steps: a rotation keeps the length of each pair.
"""

from dataclasses import dataclass, replace

import numpy as np

from regraft.core.dtypes import Array

HALVES, NEIGHBOURS = "the two halves of a head (rotate_half)", "neighbouring features (interleaved)"
_CLOSE = 5e-3  # float16 included


@dataclass(frozen=True, eq=False)
class Rotary:
    """`angles` are (batch, 1, positions, pairs). Features beyond those pairs are not turned.

    `pairs` says which features are partners, and `table` for which pairing the sines and cosines are laid out.
    """

    angles: Array
    pairs: str
    table: str
    turns_queries: bool = True
    turns_keys: bool = True

    @staticmethod
    def usual(pairs: str, base: float, width: int, length: int) -> "Rotary":
        angles = np.outer(np.arange(length), base ** (-np.arange(0, width, 2) / width))
        return Rotary(angles[None, None], pairs, pairs)

    @property
    def width(self) -> int:
        return 2 * int(self.angles.shape[-1])

    @property
    def base(self) -> float | None:
        """None if the frequencies do not fall as its powers."""
        steps = np.abs(np.angle(np.exp(1j * np.diff(self.angles, axis=2))))
        rates = np.median(steps.reshape(-1, self.width // 2), axis=0)
        if len(rates) < 2 or not 0 < rates[1] < rates[0] or abs(rates[0] - 1) > _CLOSE:
            return None
        return float(f"{(rates[0] / rates[1]) ** len(rates):.3g}")

    def reversed(self) -> "Rotary":
        return replace(self, angles=-self.angles)

    def turn(self, queries: Array, keys: Array) -> tuple[Array, Array]:
        return self._turned(queries) if self.turns_queries else queries, self._turned(keys) if self.turns_keys else keys

    def _turned(self, x: Array) -> Array:
        angles, partners = np.zeros((*self.angles.shape[:3], x.shape[-1])), np.zeros_like(x)
        for part in _members(self.table, self.width):
            angles[..., part] = self.angles
        first, second = _members(self.pairs, self.width)
        partners[..., first], partners[..., second] = -x[..., second], x[..., first]
        return np.asarray(x * np.cos(angles) + partners * np.sin(angles), x.dtype)


def between(before: Array, after: Array) -> Rotary | None:
    """The rotation that takes one tensor to the other, up to a factor, if there is one."""
    after = after * (np.linalg.norm(before) / np.linalg.norm(after))
    moves = np.abs(after - before).max(axis=(0, 1, 2)) / np.abs(before).max()
    if not moves.max() > _CLOSE:
        return None
    least = int(np.flatnonzero(moves > 1e-6)[-1])
    for width in range(least + 2 - least % 2, before.shape[-1] + 1, 2):
        for pairs in (HALVES, NEIGHBOURS):
            first, second = _members(pairs, width)
            old, new = (x[..., first] + 1j * x[..., second] for x in (before, after))
            found = Rotary(np.angle((new * old.conj()).sum(axis=1, keepdims=True)), pairs, pairs)
            if np.abs(found.turn(before, before)[0] - after).max() <= _CLOSE * np.abs(before).max():
                return found
    return None


def _members(pairs: str, width: int) -> tuple[slice, slice]:
    """The first feature of each pair, and the second."""
    return (
        (slice(width // 2), slice(width // 2, width)) if pairs == HALVES else (slice(0, width, 2), slice(1, width, 2))
    )
