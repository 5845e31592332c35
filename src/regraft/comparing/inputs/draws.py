"""The inputs that both sides are tried on: noise that is valid for each input, and variants of what the user gave."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from regraft.comparing.axis_orders import Sizes
from regraft.comparing.inputs.input_roles import Kind, Role
from regraft.comparing.inputs.input_sizes import Shapes
from regraft.comparing.inputs.variants import resembling
from regraft.core.dtypes import Array, DType
from regraft.core.request import TensorSpec
from regraft.core.text import shape_text
from regraft.runtime import feeds

Arrays = Mapping[str, Array]

LOUD, QUIET = 30, 1 / 30
PADDED: tuple[Kind, ...] = ("mask", "lengths", "tokens")
_SPECIAL_TOKENS = 4  # a smaller table holds segments or classes, and no token for padding


@dataclass(frozen=True)
class Draw:
    """The inputs of one run, and a few words on them."""

    arrays: Arrays
    told: str


@dataclass(frozen=True)
class Style:
    """How to draw.

    unit    real numbers are from 0 to 1 and whole ones are small, which more models accept than normal noise.
    gain    multiplies real numbers.
    spread  multiplies their distance from their mean, so that they stay in any range that they were in.
    padded  sequences end in padding.
    anew    the roles of the given inputs that are replaced by noise too.
    """

    unit: bool = False
    gain: float = 1
    spread: float = 1
    padded: bool = True
    anew: tuple[Kind, ...] = ()


@dataclass
class Draws:
    """Draws that go with the `given` inputs, which may be none. Those that are `spare` are the source's alone."""

    roles: Mapping[str, Role]
    dtypes: Mapping[str, DType | None]
    given: Draw
    spare: Collection[str]
    seed: int

    def __post_init__(self) -> None:
        self._random = np.random.default_rng(self.seed)

    def of(self, *kinds: Kind) -> list[str]:
        """The inputs that may be varied and have one of these roles."""
        return [name for name, role in self.roles.items() if role.kind in kinds and name not in self.spare]

    def beside(self, given: Draw, shapes: Shapes, style: Style) -> Draw:
        """The user's inputs as they are, and noise for the others."""
        missing = [name for name in self.roles if name not in given.arrays]
        arrays = {**given.arrays, **self._noise(missing, shapes, style)}
        words = [given.told] if given.arrays else []
        words += [self._noise_told(style)] if missing else []
        return Draw(arrays, " and ".join(words) or "none")

    def varied(self, shapes: Shapes, style: Style) -> Draw:
        """Other values, at these shapes. Given masks, lengths and settings are kept."""
        given = {name: self._resized(name, shapes) for name in self.given.arrays}
        data = self.of("real", "pixels", "tokens") or self.of("flags")
        data = [name for name in data if name in given]
        others = resembling({name: given[name] for name in data}, self._random)
        arrays = given | {name: self._scaled(name, array, style) for name, array in others.items()}
        redrawn = [x for x in self.roles if x not in given or x in self.of(*style.anew)]
        arrays |= self._noise(redrawn, shapes, style)
        words = [self._given_told(style)] if any(name not in redrawn for name in data) else []
        words += [self._noise_told(style)] if redrawn else []
        return Draw(arrays, " and ".join(words) or self.given.told)

    def resized(self, shapes: Shapes, before: Shapes, style: Style) -> Draw:
        draw = self.varied(shapes, style)
        changed = ", ".join(f"{name} {shape_text(shape)}" for name, shape in shapes.items() if shape != before[name])
        return replace(draw, told=f"{draw.told}, at {changed}")

    def _noise(self, names: Collection[str], shapes: Shapes, style: Style) -> dict[str, Array]:
        """All inputs have their padding at the same places."""
        shares = self._random.uniform(0.5, 0.9, 64) if style.padded else np.ones(64)
        arrays = {}
        for name in names:
            array = feeds.fill(name, TensorSpec(shapes[name], self.dtypes[name]), "random", self._random)
            arrays[name] = np.asarray(self._values(name, array, shapes, shares, style), array.dtype, order="C")
        return arrays

    def _values(self, name: str, plain: Array, shapes: Shapes, shares: Array, style: Style) -> ArrayLike:
        """`plain` has the right shape and type, and holds normal noise or ones and zeros."""
        role, shape, random = self.roles[name], shapes[name], self._random
        match role.kind:
            case "real":
                return _scaled(random.random(shape) if style.unit else plain, style)
            case "pixels":
                return random.integers(0, min(role.number, max(8, int(128 * style.gain * style.spread))), shape)
            case "tokens" if role.number > _SPECIAL_TOKENS and len(shape) == 2:
                return random.integers(1, role.number // (1 + style.unit), shape) * _unpadded(shape, shares)
            case "tokens":
                return random.integers(0, role.number, shape)
            case "positions":
                return np.broadcast_to(np.arange(shape[-1]) % (role.number or shape[-1]), shape)
            case "mask":
                return _unpadded(shape, shares) if role.number else ~_unpadded(shape, shares)
            case "lengths":
                return _lengths(shape[0], self._steps(name, shapes), shares)
            case "setting":
                return np.full(shape, role.number)
        flags = random.integers(0, 2, shape)
        flags.flat[:1] = 1  # attention must have something to attend to
        return flags

    def _scaled(self, name: str, array: Array, style: Style) -> Array:
        if self.roles[name].kind == "pixels":
            return np.asarray(_scaled(array, replace(style, gain=min(1, style.gain))).round(), array.dtype)
        with np.errstate(over="ignore"):
            return np.asarray(_scaled(array, style), array.dtype) if self.roles[name].kind == "real" else array

    def _resized(self, name: str, shapes: Shapes) -> Array:
        """Stretched or shrunk, so that padding stays at its end."""
        array = self.given.arrays[name]
        for axis, (old, new) in enumerate(zip(array.shape, shapes[name], strict=True)):
            if old != new:
                array = array.take(np.arange(new) * old // new, axis) if old else np.resize(array, shapes[name])
        if self.roles[name].kind == "lengths":
            before = {**shapes, **{each: x.shape for each, x in self.given.arrays.items()}}
            array = (-(-array * self._steps(name, shapes) // max(1, self._steps(name, before)))).astype(array.dtype)
        return array

    def _steps(self, name: str, shapes: Shapes) -> int:
        """The length of the sequences that the input `name` gives the lengths of."""
        (rows,) = shapes[name]
        pairs = [shape[:2] for shape in shapes.values() if len(shape) > 1]
        return next((b if a == rows else a for a, b in pairs if rows in (a, b)), 1)

    def _noise_told(self, style: Style) -> str:
        kind = f"noise from 0 to {style.gain:.3g}" if style.unit else _loudness(style) + " noise"
        kind = kind if self.of("real", "pixels") else "random whole numbers"
        padding = " with padding" if self.of(*PADDED) and style.padded else ""
        return f"{kind}{padding}, seed {self.seed}"

    def _given_told(self, style: Style) -> str:
        scaled = self.of("real", "pixels") and (style.gain, style.spread) != (1, 1)
        return f"a {_loudness(style) + ' ' if scaled else ''}variant of {self.given.told}"


def _loudness(style: Style) -> str:
    return "loud" if style.gain > 1 else "quiet" if style.gain * style.spread < 1 else "normal"


def _scaled(array: Array, style: Style) -> Array:
    if style.spread != 1 and array.size > 1:
        array = array.mean() + (array - array.mean()) * style.spread
    return np.asarray(array * float(style.gain))


def _unpadded(shape: Sizes, shares: Array) -> Array:
    """True at the real positions of (rows, steps). Each row has at least one."""
    rows, steps = shape
    return np.asarray(np.arange(steps) < np.maximum(1, (np.resize(shares, rows) * steps).astype(int))[:, None])


def _lengths(rows: int, steps: int, shares: Array) -> Array:
    """The longest comes first and fills its row, as PyTorch's packed sequences need."""
    return np.array([steps, *np.sort(_unpadded((rows, steps), shares).sum(axis=1)[1:])[::-1]])
