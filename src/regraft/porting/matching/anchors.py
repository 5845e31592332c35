"""What the pairs that are already settled say about the layers near them."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping

from regraft.porting.matching.layers import NORM, WEIGHTED, Layer
from regraft.porting.matching.names import Part

Scope = tuple[Part, ...]


def _office(layer: Layer) -> Hashable:
    """A layer's name, less the numbers of the block that it is in."""
    return layer.name.series, layer.name.numbers[-1:]


class Anchors:
    """One side's settled layers. `pairs` numbers them, and a layer's partner has the same number."""

    def __init__(self, pairs: Mapping[Layer, int]) -> None:
        self._pairs = pairs
        self._marks: dict[Scope, int] = defaultdict(int)
        self._offices: dict[Hashable, int] = defaultdict(int)
        self._first: dict[Scope, Layer] = {}
        self._addresses: dict[Hashable, list[Layer]] = defaultdict(list)
        for layer, number in pairs.items():
            mark = int.from_bytes(hashlib.blake2b(b"%d" % number, digest_size=8).digest())
            for scope in layer.name.scopes:
                self._marks[scope] += mark
                self._first.setdefault(scope, layer)
            self._offices[_office(layer)] += mark
            if layer.kind == WEIGHTED:
                self._addresses[layer.name.numbers, layer.name.meanings, layer.shape[0]].append(layer)

    def marks(self, layer: Layer) -> list[int]:
        """A number for each scope around the layer, innermost first. Scopes with the same pairs get the same."""
        return [self._marks[scope] for scope in layer.name.scopes if scope in self._marks]

    def office_mark(self, layer: Layer) -> int | None:
        """The same number on both sides for layers whose likes in other blocks were paired with each other."""
        return self._offices.get(_office(layer)) if len(layer.name.numbers) > 1 else None

    def mate(self, layer: Layer) -> Layer | None:
        """The layer that a norm is named after: `conv2` for `bn2` or `conv2/BatchNorm`, and `body.3` for `body.4`.

        Keras's automatic numbers count each kind of layer apart, so they name no mate.
        """
        name, width = layer.name, layer.signature[1]
        if (
            layer.kind != NORM
            or len(width) != 1
            or not name.parts
            or name.parts[-1].text.startswith("batch_normalization")
        ):
            return None
        numbers = name.numbers
        if name.parts[-1].numbers and name.series[-1] in ((), ("layer", "with", "weights")):
            numbers = (*numbers[:-1], numbers[-1] - 1)
        found = self._addresses.get((numbers, name.meanings, width[0]), [])
        return found[0] if len(found) == 1 else None

    def mate_number(self, layer: Layer) -> int | None:
        mate = self.mate(layer)
        return None if mate is None else self._pairs[mate]

    def near(self, layer: Layer, depth: int) -> Layer | None:
        """A settled layer that goes with this one, and not with those that share only `depth` parts of its name."""
        return self.mate(layer) or (
            self._first.get(layer.name.parts[: depth + 1]) if len(layer.name.parts) > depth else None
        )
