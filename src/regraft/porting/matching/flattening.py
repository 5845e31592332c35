"""Dense layers that touch a feature map.

TensorFlow flattens a map as (height, width, channels), and PyTorch and Caffe as (channels, height, width). So the dense
layer after a flatten, or before an unflatten, needs its features reordered: unless the port permutes its map first,
which no file of weights shows. Such layers are found by a width that no other layer accounts for, and always doubted.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from regraft.porting.matching.layers import HIDDEN, NORM, RECURRENT, WEIGHTED, Layer
from regraft.porting.matching.ordering import Comparison, arranged, tangled
from regraft.porting.matching.pairing import Pair


@dataclass(frozen=True)
class Flatten:
    """`axis` of the standard layout runs over a map. With `channels` it is reordered, and with 0 only doubted."""

    axis: int
    channels: int
    size: int
    to_channels_first: bool = True

    def step(self, ndim: int) -> str:
        sides = ["(s c)", "(c s)"] if self.to_channels_first else ["(c s)", "(s c)"]
        before, after = (f"o {side}" if self.axis else f"{side}{' i' * (ndim > 1)}" for side in sides)
        return f'rearrange = {{ pattern = "{before} -> {after}", c = {self.channels} }}'

    @property
    def doubt(self) -> str:
        features = f"its {self.size} {'inputs' if self.axis else 'outputs'}"
        if not self.channels:
            return f"{features} may be a flattened map, which the two models would order differently; they are left as they are"
        return (
            f"{features} seem to be a flattened map of {self.channels} channels, and are reordered; "
            "remove that `rearrange` if both models flatten in the same order"
        )


def flattens(pairs: Sequence[Pair], order: Comparison) -> dict[Layer, Flatten]:
    """By the source's layer."""
    maps = [
        pair
        for pair in pairs
        if pair.source.kind == WEIGHTED and min(len(pair.source.shape), len(pair.target.shape)) > 2
    ]
    maps = [pair for pair in maps if not pair.source.table and not pair.target.table]
    if not any(pair.source.channels_last != pair.target.channels_last for pair in maps):
        return {}
    convolutions = arranged([pair.source for pair in maps], order)
    layers = [pair.source for pair in pairs]
    dense = [layer for layer in layers if layer.kind == WEIGHTED and len(layer.shape) == 2 and not layer.table]
    given = Counter(layer.shape[0] for layer in dense) + Counter(layer.shape[-1] for layer in layers if layer.table)
    given.update(layer.views[HIDDEN].shape[1] * ways for layer in layers if layer.kind == RECURRENT for ways in (1, 2))
    taken = Counter(layer.shape[1] for layer in dense)
    readers = dense + [layer for layer in layers if layer.kind == RECURRENT]
    found = {}
    for layer in readers:
        outputs, inputs = layer.shape
        if given[inputs] <= (outputs == inputs) and (flatten := _before(layer, convolutions, order)):
            found[layer] = flatten
        elif layer.kind == WEIGHTED and not taken[outputs] and (flatten := _after(outputs, convolutions)):
            found[layer] = flatten
            found |= {norm: flatten for norm in layers if norm.signature == (NORM, (outputs,))}
    return {
        layer: replace(flatten, to_channels_first=convolutions[0].channels_last) for layer, flatten in found.items()
    }


def _before(layer: Layer, convolutions: list[Layer], order: Comparison) -> Flatten | None:
    inputs = layer.shape[1]
    earlier = [other for other in convolutions if (told := order(other, layer)).sign < 0 or not told.sure]
    last = _last_widths(earlier, order)
    if not last or inputs in last or not (fitting := [width for width in last if inputs % width == 0]):
        return None
    channels = next((width for width in fitting if _is_square(inputs // width)), fitting[0])
    pooled = any(other.shape[0] == inputs for other in earlier) and not _is_square(inputs // channels)
    joined = len(earlier[0].shape) > 3 and inputs // channels < 4
    if channels == 1:
        return None
    return Flatten(1, 0 if pooled or joined or layer.kind == RECURRENT else channels, inputs)


def _last_widths(convolutions: list[Layer], order: Comparison) -> list[int]:
    """The widths that the last convolution may have, the likeliest first."""
    if not convolutions or len(convolutions) - 1 not in tangled(convolutions, order):
        return [layer.shape[0] for layer in convolutions[-1:]]
    spare = Counter(layer.shape[0] for layer in convolutions) - Counter(layer.shape[1] for layer in convolutions)
    return sorted(spare, reverse=True) or [convolutions[-1].shape[0]]


def _after(outputs: int, convolutions: list[Layer]) -> Flatten | None:
    """A decoder's first convolution takes more channels than a picture has, and from no other convolution."""
    made = Counter(layer.shape["up" in layer.name.meanings] for layer in convolutions)
    read = Counter(layer.shape["up" not in layer.name.meanings] for layer in convolutions)
    upward = {layer.shape[0] for layer in convolutions if "up" in layer.name.meanings}
    for channels in sorted({*(read - made), *upward}, reverse=True):
        if channels > 3 and outputs % channels == 0 and outputs > channels and _is_square(outputs // channels):
            return Flatten(0, channels, outputs)
    return None


def _is_square(count: int) -> bool:
    return math.isqrt(count) ** 2 == count
