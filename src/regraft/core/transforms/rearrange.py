"""Move axes by name, in einops' notation: `h w i o -> o i h w`, or `(h w c) o -> o (c h w)` with h and w given.

Parentheses split or merge axes, `1` is an axis of size one, and `...` stands for the axes that are not named. No value
is repeated or lost, so both sides name the same axes.
"""

import itertools
import math
import re
from collections.abc import Mapping
from functools import lru_cache

from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text
from regraft.core.transforms.base import Invertible, Shape, recipe_step

Side = list[list[str]]
REST = "..."

_AXIS = r"(?:[A-Za-z_]\w*\b|1\b|\.\.\.)"
_GROUP = rf"{_AXIS}|\(\s*(?:{_AXIS}\s*)*\)"


@recipe_step("rearrange")
class Rearrange(Invertible):
    """`sizes` has all but one axis of each group on the left, as in `Rearrange("(s c) -> (c s)", c=3)`."""

    pattern: str
    sizes: tuple[tuple[str, int], ...]

    def __init__(self, /, pattern: str, **sizes: int) -> None:
        vars(self).update(pattern=pattern, sizes=tuple(sizes.items()))

    @property
    def arguments(self) -> dict[str, object]:
        return {"pattern": self.pattern, **dict(self.sizes)}

    def apply(self, tensor: Tensor) -> Tensor:
        sizes, right = self._solved(tensor.shape)
        before = list(sizes)
        moved = tensor.reshape(list(sizes.values())).transpose([before.index(axis) for axis in _flat(right)])
        return moved.reshape(self.result(tensor.shape))

    def inverse(self, shape: Shape) -> "Rearrange":
        sizes, right = self._solved(shape)
        before, after = (side.strip() for side in _spelt_out(self.pattern, len(shape)).split("->"))
        return Rearrange(f"{after} -> {before}", **{axis: sizes[axis] for group in right for axis in group[1:]})

    def result(self, shape: Shape) -> Shape:
        sizes, right = self._solved(shape)
        return tuple(math.prod(sizes[axis] for axis in group) for group in right)

    def _solved(self, shape: Shape) -> tuple[dict[str, int], Side]:
        """The size of each axis, in the order of the left side, and the right side."""
        left, right = parse(_spelt_out(self.pattern, len(shape)))
        if len(left) != len(shape):
            raise RegraftError(f"the left side has {len(left)} axes, and the tensor is {shape_text(shape)}")
        given, sizes = dict(self.sizes), dict.fromkeys(_flat(left), 0)
        if unknown := given.keys() - sizes.keys():
            raise RegraftError(f"a size is given for {min(unknown)}, which is not an axis in the pattern")
        for group, size in zip(left, shape, strict=True):
            sizes |= _sizes(group, size, given)
        return sizes, right


@lru_cache
def parse(pattern: str) -> tuple[Side, Side]:
    sides = pattern.split("->")
    if len(sides) != 2 or any(re.sub(_GROUP, "", side).strip() for side in sides):
        raise RegraftError(f'"{pattern}" is not a rearrangement', 'write it like "h w i o -> o i h w"')
    left, right = ([_axes(group) for group in re.findall(_GROUP, side)] for side in sides)
    before, after = _flat(left), _flat(right)
    if sorted(before) != sorted(after) or len(set(before)) != len(before):
        raise RegraftError(f'"{pattern}" must name the same axes on both sides, each once')
    if any(REST in group and len(group) > 1 for group in left):
        raise RegraftError(f'"{pattern}" has ... inside parentheses on the left')
    return [_flat([group]) for group in left], [_flat([group]) for group in right]


def _spelt_out(pattern: str, ndim: int) -> str:
    """With a name for each axis that `...` stands for."""
    unused = (name for index in itertools.count() if (name := f"_{index}") not in pattern)
    names = itertools.islice(unused, max(0, ndim - len(parse(pattern)[0]) + 1))
    return pattern.replace(REST, f" {' '.join(names)} ")


def _axes(group: str) -> list[str]:
    """Parentheses count as an axis of size one, which tells `(...)` from `...`."""
    return re.findall(_AXIS, group.replace("(", "1 "))


def _flat(side: Side) -> list[str]:
    return [axis for group in side for axis in group if axis != "1"]


def _sizes(group: list[str], size: int, given: Mapping[str, int]) -> dict[str, int]:
    sizes = {axis: given[axis] for axis in group if axis in given}
    unknown = [axis for axis in group if axis not in given]
    if len(unknown) > 1:
        example = f'rearrange = {{ pattern = "...", {unknown[0]} = 4 }}'
        raise RegraftError(f"the sizes of {' and '.join(unknown)} are not known", f"give all but one: {example}")
    known = math.prod(sizes.values())
    if min(sizes.values(), default=1) < 1 or (size % known if unknown else size != known):
        told = ", ".join(f"{axis} = {value}" for axis, value in sizes.items())
        raise RegraftError(
            f"an axis of size {size} cannot be ({' '.join(group) or 1}){f' with {told}' if told else ''}"
        )
    return sizes | dict.fromkeys(unknown, size // known)
