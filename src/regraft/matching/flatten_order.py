"""Layers whose features run over a map.

TensorFlow flattens a map as (height, width, channels), and PyTorch and Caffe as (channels, height, width). So the dense
layer after a flatten, or before an unflatten, needs its features reordered: unless the port permutes its map first,
which no file of weights shows. Such layers are found by a width that no other layer accounts for, and always doubted.
So is the convolution before a pixel shuffle, which the frameworks also order differently.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from regraft.core.transforms import Rearrange
from regraft.matching.layer_order import Comparison, Precedence, arranged, tangled
from regraft.matching.layers import BIAS, HIDDEN, NORM, RECURRENT, WEIGHTED, Layer
from regraft.matching.pairing import LayerPair


@dataclass(frozen=True)
class Flatten:
    """`axis` of the standard layout runs over a map. With `channels` it is reordered, and with 0 only doubted."""

    axis: int
    channels: int
    size: int
    to_channels_first: bool = True
    shuffled: bool = False

    def step(self, ndim: int) -> Rearrange:
        sides = ["(s c)", "(c s)"] if self.to_channels_first else ["(c s)", "(s c)"]
        before, after = (f"o {side}" if self.axis else f"{side}{' i' * (ndim > 1)}" for side in sides)
        return Rearrange(f"{before} -> {after}", c=self.channels)

    @property
    def doubt(self) -> str:
        features = f"its {self.size} {'inputs' if self.axis else 'outputs'}"
        if self.shuffled:
            return (
                f"{features} may feed a pixel shuffle, which each framework orders its own way; they are not reordered"
            )
        if not self.channels:
            return f"{features} may be a flattened map, which each model orders its own way; they are not reordered"
        return (
            f"{features} seem to be a flattened map of {self.channels} channels, and are reordered; "
            "remove that `rearrange` if both models flatten in the same order"
        )


def flattens(pairs: Sequence[LayerPair], order: Comparison) -> dict[Layer, Flatten]:
    """By the source's layer."""
    maps = [pair for pair in pairs if all(_is_convolution(layer) for layer in (pair.source, pair.target))]
    if not any(pair.source.channels_last != pair.target.channels_last for pair in maps):
        return {}
    layers = arranged([pair.source for pair in pairs], order)
    flat = list(filter(_is_flat, layers))
    found = _unflattened(layers, flat, maps) | _flattened(layers, flat, maps, order) if flat else _shuffled(maps)
    doubted = {pair.source for pair in pairs for side in (pair.source, pair.target) if side.weight.doubt}
    forward = maps[0].source.channels_last
    return {layer: replace(one, to_channels_first=forward) for layer, one in found.items() if layer not in doubted}


def _flattened(
    layers: list[Layer], flat: list[Layer], maps: list[LayerPair], order: Comparison
) -> dict[Layer, Flatten]:
    """The layers that read a flattened map."""
    convolutions = arranged([pair.source for pair in maps], order)
    feeders, norms = _feeders(layers), _norms(layers)
    # A norm that follows no layer of its width sees a flattened map or, as in DenseNet, maps put side by side.
    loose = {width for width in norms.keys() - feeders.keys() - {_widths(pair)[0] for pair in maps} if width > 3}
    found = {}
    for layer in _unfed(flat, feeders, order):
        if flatten := _before(layer, convolutions, order):
            joined = flatten.size in norms and loose - {flatten.size}
            found[layer] = replace(flatten, channels=0) if joined else flatten
            if flatten.size in loose:
                found |= dict.fromkeys(norms[flatten.size], replace(found[layer], axis=0))
    return found


def _unflattened(layers: list[Layer], flat: list[Layer], maps: list[LayerPair]) -> dict[Layer, Flatten]:
    """The layers whose outputs become a map."""
    taken, widths, norms = {layer.shape[1] for layer in flat}, _unfed_widths(maps), _norms(layers)
    found: dict[Layer, Flatten] = {}
    for layer in flat:
        outputs, inputs = layer.shape
        if layer.kind == WEIGHTED and outputs > inputs and outputs not in taken and (one := _after(outputs, widths)):
            found |= dict.fromkeys([layer, *norms.get(outputs, [])], one)
    return found


def _unfed(flat: list[Layer], feeders: dict[int, list[Layer]], order: Comparison) -> list[Layer]:
    """The layers that no other can feed. Something reads the last map, so failing those, the ones that none must."""
    verdicts = {
        layer: {order(other, layer) for other in feeders.get(layer.shape[1], [])[:2] if other is not layer}
        for layer in flat
    }
    return [layer for layer in flat if verdicts[layer] <= {Precedence(1, True)}] or [
        layer for layer in flat if Precedence(-1, True) not in verdicts[layer]
    ]


def _feeders(layers: Sequence[Layer]) -> dict[int, list[Layer]]:
    """The layers that give a flat vector, by its width."""
    feeders: dict[int, list[Layer]] = defaultdict(list)
    for layer in layers:
        if layer.kind == RECURRENT:
            for directions in (1, 2):
                feeders[layer.views[HIDDEN].shape[1] * directions].append(layer)
        elif layer.kind == WEIGHTED and not _is_convolution(layer):
            feeders[layer.shape[-1 if layer.table else 0]].append(layer)
    return feeders


def _norms(layers: Sequence[Layer]) -> dict[int, list[Layer]]:
    norms: dict[int, list[Layer]] = {}
    for layer in layers:
        if layer.kind == NORM and len(layer.signature[1]) == 1:
            norms.setdefault(math.prod(layer.shape), []).append(layer)
    return norms


def _is_flat(layer: Layer) -> bool:
    return layer.kind != NORM and len(layer.shape) == 2 and not layer.table


def _is_convolution(layer: Layer) -> bool:
    return layer.kind == WEIGHTED and len(layer.shape) > 2 and not layer.table


def _before(layer: Layer, convolutions: list[Layer], order: Comparison) -> Flatten | None:
    inputs = layer.shape[1]
    earlier = [other for other in convolutions if (told := order(other, layer)).sign < 0 or not told.sure]
    last = _last_widths(earlier, order)
    if not last or inputs in last or not (fitting := [width for width in last if inputs % width == 0]):
        return None
    channels = next((width for width in fitting if _is_square(inputs // width)), fitting[0])
    if channels == 1:
        return None
    pooled = _may_be_pooled(inputs, earlier) and not _is_square(inputs // channels)
    return Flatten(1, 0 if pooled or layer.kind == RECURRENT else channels, inputs)


def _may_be_pooled(inputs: int, convolutions: list[Layer]) -> bool:
    """A map that was pooled to one cell is as wide as an earlier convolution, or as several branches together."""
    widths = [layer.shape[0] for layer in convolutions]
    branches = {sum(chosen) for count in range(2, 6) for chosen in itertools.combinations(widths[-8:], count)}
    return inputs in {*widths, *branches}


def _last_widths(convolutions: list[Layer], order: Comparison) -> list[int]:
    """The widths that the last convolution may have, the likeliest first."""
    if not convolutions or len(convolutions) - 1 not in tangled(convolutions, order):
        return [layer.shape[0] for layer in convolutions[-1:]]
    spare = Counter(layer.shape[0] for layer in convolutions) - Counter(layer.shape[1] for layer in convolutions)
    return sorted(spare, reverse=True) or [convolutions[-1].shape[0]]


def _goes_up(pair: LayerPair) -> bool:
    return "up" in pair.source.name.meanings | pair.target.name.meanings


def _widths(pair: LayerPair) -> tuple[int, int]:
    """A convolution's outputs and inputs. Its bias, or else its name, tells whether it is a transposed one."""
    first, second = pair.source.shape[:2]
    bias = pair.source.views.get(BIAS)
    return (second, first) if (bias.shape == (second,) if bias else _goes_up(pair)) else (first, second)


def _unfed_widths(maps: Sequence[LayerPair]) -> list[int]:
    """The widths that a decoder may start from: more than an image's, and given by no convolution."""
    made, read = map(Counter, zip(*map(_widths, maps), strict=True))
    upward = {pair.source.shape[0] for pair in maps if _goes_up(pair)}
    return sorted((width for width in {*(read - made), *upward} if width > 3), reverse=True)


def _shuffled(maps: Sequence[LayerPair]) -> dict[Layer, Flatten]:
    """Spatial convolutions whose width no layer reads, though one reads a fourth, a ninth or a sixteenth of it."""
    read = {_widths(pair)[1] for pair in maps}
    widths = {width * side**2 for width in read - {1} for side in (2, 3, 4)} - read
    spatial = ((pair.source, _widths(pair)[0]) for pair in maps if max(pair.source.shape[2:]) > 1)
    return {layer: Flatten(0, 0, width, shuffled=True) for layer, width in spatial if width in widths}


def _after(outputs: int, widths: list[int]) -> Flatten | None:
    fitting = (width for width in widths if outputs > width and outputs % width == 0 and _is_square(outputs // width))
    return next((Flatten(0, width, outputs) for width in fitting), None)


def _is_square(count: int) -> bool:
    return math.isqrt(count) ** 2 == count
