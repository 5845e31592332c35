"""Move axes by name, in einops' notation: `h w i o -> o i h w`, or `(h w c) o -> o (c h w)` with h and w given.

Parentheses split or merge axes, `1` is an axis of size one, and `...` stands for the axes that are not named. No value
is repeated or lost, so both sides name the same axes.
"""

import math
import re
from collections.abc import Mapping

from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text

Side = list[list[str]]
REST = "..."

_AXIS = r"(?:[A-Za-z_]\w*\b|1\b|\.\.\.)"
_GROUP = rf"{_AXIS}|\(\s*(?:{_AXIS}\s*)*\)"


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
    return left, right


def rearrange(tensor: Tensor, /, pattern: str, **given: int) -> Tensor:
    left, right = _spell_out(*parse(pattern), tensor.ndim)
    if len(left) != tensor.ndim:
        raise RegraftError(f"the left side has {len(left)} axes, and the tensor is {shape_text(tensor.shape)}")
    before = _flat(left)
    if unknown := given.keys() - set(before):
        raise RegraftError(f"a size is given for {min(unknown)}, which is no axis of it")
    sizes: dict[str, int] = {}
    for group, size in zip(left, tensor.shape, strict=True):
        sizes |= _sizes(group, size, given)
    moved = tensor.reshape([sizes[axis] for axis in before]).transpose([before.index(axis) for axis in _flat(right)])
    return moved.reshape([math.prod(sizes[axis] for axis in group) for group in right])


def _axes(group: str) -> list[str]:
    """Parentheses count as an axis of size one, which tells `(...)` from `...`."""
    return re.findall(_AXIS, group.replace("(", "1 "))


def _flat(side: Side) -> list[str]:
    return [axis for group in side for axis in group if axis != "1"]


def _spell_out(left: Side, right: Side, ndim: int) -> tuple[Side, Side]:
    rest = [f"{REST}{index}" for index in range(ndim - len(left) + 1)]

    def expand(group: list[str]) -> Side:
        if group == [REST]:
            return [[axis] for axis in rest]
        return [[name for axis in _flat([group]) for name in (rest if axis == REST else [axis])]]

    return [new for group in left for new in expand(group)], [new for group in right for new in expand(group)]


def _sizes(group: list[str], size: int, given: Mapping[str, int]) -> dict[str, int]:
    sizes = {axis: given[axis] for axis in group if axis in given}
    open_axes = [axis for axis in group if axis not in given]
    if len(open_axes) > 1:
        example = f'rearrange = {{ pattern = "...", {open_axes[0]} = 4 }}'
        raise RegraftError(f"the sizes of {' and '.join(open_axes)} are not known", f"give all but one: {example}")
    known = math.prod(sizes.values())
    if min(sizes.values(), default=1) < 1 or (size % known if open_axes else size != known):
        told = ", ".join(f"{axis} = {value}" for axis, value in sizes.items())
        raise RegraftError(
            f"an axis of size {size} cannot be ({' '.join(group) or 1}){f' with {told}' if told else ''}"
        )
    return sizes | dict.fromkeys(open_axes, size // known)
