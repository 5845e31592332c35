"""What the pairs that are already settled say about the layers near them."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from regraft.matching.layers import NORM, WEIGHTED, Layer
from regraft.matching.names import Part

Scope = tuple[Part, ...]


def _position_in_block(layer: Layer) -> Hashable:
    """A layer's name, without the numbers of the block that it is in."""
    return layer.name.series, layer.name.numbers[-1:]


def mates(layers: Sequence[Layer]) -> dict[Layer, Layer]:
    """The layer that each norm is named after: `conv2` for `bn2` or `conv2/BatchNorm`, and `body.3` for `body.4`.

    In a pre-activation block `bn2` comes before `conv2`. If one norm's width shows that, it is assumed in all blocks.
    """
    addresses: dict[Hashable, list[Layer]] = defaultdict(list)
    for layer in layers:
        if layer.kind == WEIGHTED:
            addresses[layer.name.numbers, layer.name.meanings].append(layer)
    found, leading = {}, set()
    for norm in filter(_may_name_a_mate, layers):
        name, (width,) = norm.name, norm.signature[1]
        numbers = name.numbers
        if name.parts[-1].numbers and name.own_words in ((), ("layer", "with", "weights")):
            numbers = (*numbers[:-1], numbers[-1] - 1)
        namesakes = addresses.get((numbers, name.meanings), [])
        before = [layer for layer in namesakes if layer.shape[0] == width]
        if len(before) == 1:
            found[norm] = before[0]
        elif not before and any(layer.shape[1] == width and _is_plain(layer) for layer in namesakes):
            leading.add(name.series)
    return {norm: mate for norm, mate in found.items() if norm.name.series not in leading}


def _may_name_a_mate(layer: Layer) -> bool:
    """Keras's automatic numbers count each kind of layer apart, so they name none."""
    named = layer.name.parts and not layer.name.parts[-1].text.startswith("batch_normalization")
    return bool(named) and layer.kind == NORM and len(layer.signature[1]) == 1


def _is_plain(layer: Layer) -> bool:
    """Whether it is a convolution whose second axis is known to be its inputs."""
    return len(layer.shape) > 2 and "up" not in layer.name.meanings


class Anchors:
    """One side's settled layers. `pairs` numbers them, and a layer's partner has the same number."""

    def __init__(self, pairs: Mapping[Layer, int], mates: Mapping[Layer, Layer]) -> None:
        self._pairs, self._mates = pairs, mates
        self._marks: dict[Scope, int] = defaultdict(int)
        self._positions: dict[Hashable, int] = defaultdict(int)
        self._first: dict[Scope, Layer] = {}
        for layer, number in pairs.items():
            mark = int.from_bytes(hashlib.blake2b(b"%d" % number, digest_size=8).digest())
            for scope in layer.name.scopes:
                self._marks[scope] += mark
                self._first.setdefault(scope, layer)
            self._positions[_position_in_block(layer)] += mark

    def marks(self, layer: Layer) -> list[int]:
        """A number for each scope around the layer, innermost first. Scopes with the same pairs get the same."""
        return [self._marks[scope] for scope in layer.name.scopes if scope in self._marks]

    def position_mark(self, layer: Layer) -> int | None:
        """The same number on both sides if the layers at this position in other blocks are paired with each other."""
        return self._positions.get(_position_in_block(layer)) if len(layer.name.numbers) > 1 else None

    def mate(self, layer: Layer) -> Layer | None:
        mate = self._mates.get(layer)
        return mate if mate in self._pairs else None

    def mate_number(self, layer: Layer) -> int | None:
        mate = self.mate(layer)
        return None if mate is None else self._pairs[mate]

    def near(self, layer: Layer, depth: int) -> Layer | None:
        """A settled layer that goes with this one, and not with those that share only `depth` parts of its name."""
        return self.mate(layer) or (
            self._first.get(layer.name.parts[: depth + 1]) if len(layer.name.parts) > depth else None
        )
