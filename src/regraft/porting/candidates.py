"""The source's layers, and which of them a layer of the target may stand for.

The best sign is that both read the same values. After a mistake in the target none does. Then it is the one that comes
after the same layers.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from regraft.core.dtypes import Array
from regraft.porting.affine_terms import NORMS
from regraft.porting.branches import Branch, branches_of
from regraft.porting.layers import Layer
from regraft.porting.matches import Match
from regraft.porting.options import Offer
from regraft.porting.side import Side
from regraft.porting.signatures import Signature, aligned

_NOTHING = Signature(np.zeros(1), ())
_MOST_TIERS = 4


class Tier(NamedTuple):
    """Offers that are about equally likely. `strangers` counts the layers that lie before only one of the two sides."""

    offers: list[Offer]
    errors: dict[Layer, float]
    strangers: int


class Layers:
    """The layers of one side, with what is worked out for each when it is first needed."""

    def __init__(self, side: Side, layers: Sequence[Layer]) -> None:
        self.side, self.all = side, layers
        self._readers = {layer.reader: layer for layer in layers if layer.kind in ("product", "recurrent")}
        self._branches: dict[Layer, list[Branch]] = {}
        self._siblings: dict[str, list[Layer]] = defaultdict(list)
        for layer in layers:
            self._siblings[side.graph.root(layer.input)] += [layer] if layer.input else []

    def branches_against(self, layer: Layer, offers: Sequence[Offer]) -> list[Branch]:
        """A layer's, without the source's traits that neither it has nor any layer that reads the same tensor."""
        siblings = [layer, *self._siblings[self.side.graph.root(layer.input)]]
        ours = {trait for sibling in siblings for branch in self.branches(sibling) for trait in branch.traits}
        moot = frozenset(trait for offer in offers for branch in offer.branches for trait in branch.traits) - ours
        return [replace(branch, moot=moot) for branch in self.branches(layer)]

    def branches(self, layer: Layer) -> list[Branch]:
        if layer not in self._branches:
            self._branches[layer] = branches_of(self.side, layer, self._readers)
        return self._branches[layer]

    def signature(self, layer: Layer, x: Array | None) -> Signature:
        """Of a layer's input `x`. For a norm it is of the normalised input, which a norm that is spelt out scales."""
        if x is None:
            return _NOTHING
        if layer.reader.op in NORMS:
            scale = np.ones(self.side.shape(layer.reader.inputs[1]), x.dtype)
            neutral = [scale, np.zeros_like(scale)][: len(layer.reader.inputs) - 1]
            x = self.side.run(layer.reader, [x, *neutral])[layer.reader.output]
        return Signature(x, layer.input_axes)


class Candidates(Layers):
    """A set of the source's layers is a number, with one bit for each."""

    def __init__(self, side: Side, layers: Sequence[Layer], tolerance: float) -> None:
        super().__init__(side, layers)
        self._tolerance = tolerance
        self._bits = {layer: 1 << at for at, layer in enumerate(layers)}
        self._before = self._ancestors()
        self._inputs = {layer: self.signature(layer, side.trace.values.get(layer.input)) for layer in layers}
        self._outputs: dict[Layer, Signature] = {}
        self._uses = {layer: np.zeros(layer.channels, int) for layer in layers}
        self._by_key: dict[tuple[str, int], list[Layer]] = defaultdict(list)
        for layer in layers:
            self._by_key[layer.key].append(layer)
        self._digests = {key: np.stack([self._inputs[x].digest for x in each]) for key, each in self._by_key.items()}

    def _ancestors(self) -> dict[Layer, int]:
        starting: dict[object, list[Layer]] = defaultdict(list)
        for layer in self.all:
            starting[layer.reader].append(layer)
        behind: dict[str, int] = {}
        before: dict[Layer, int] = {}
        for step in self.side.graph.steps:
            bits = functools.reduce(operator.or_, (behind.get(name, 0) for name in step.inputs), 0)
            if self.side.varies(step.output):
                before |= dict.fromkeys(starting[step], bits)
                behind.update(dict.fromkeys(filter(None, step.outputs), bits | self.bits(starting[step])))
        return before

    def bits(self, layers: Sequence[Layer]) -> int:
        return sum(self._bits[layer] for layer in set(layers))

    def lineage(self, layers: Sequence[Layer]) -> int:
        """They, and all layers before them."""
        return functools.reduce(operator.or_, (self._before[layer] for layer in layers), self.bits(layers))

    def output(self, layer: Layer) -> Signature:
        if layer not in self._outputs:
            self._outputs[layer] = Signature(self.side.value(layer.output), layer.output_axes)
        return self._outputs[layer]

    def use(self, match: Match, times: int) -> None:
        for source, _, rows in match.parts():
            self._uses[source][rows] += times

    def tiers(self, layer: Layer, signature: Signature, before: int) -> Iterator[Tier]:
        """The likeliest first. `before` are the source's layers that those before the target's `layer` stand for."""
        if layer.key not in self._by_key:
            return
        others, digests = self._by_key[layer.key], self._digests[layer.key]
        gaps = np.abs(digests - signature.digest).max(1)
        near = [others[at] for at in np.flatnonzero(gaps <= 10 * self._tolerance * np.abs(signature.digest).max())]
        for tier in self._ranked(layer, signature, before, near if layer.input else ()):
            if min(tier.errors.values()) <= 10 * self._tolerance:
                yield tier
        yield from self._ranked(layer, signature, before, others)

    def _ranked(self, layer: Layer, signature: Signature, before: int, others: Sequence[Layer]) -> Iterator[Tier]:
        by_strangers: dict[int, list[Layer]] = defaultdict(list)
        for other in others:
            if not self._uses[other].all() and self._is_of_its_kind(layer, signature, other):
                by_strangers[(self._before[other] ^ before).bit_count()].append(other)
        for strangers in sorted(by_strangers)[:_MOST_TIERS]:
            found = {other: self._aligned(layer, signature, other) for other in by_strangers[strangers]}
            while found:
                limit = max(self._tolerance, 2 * min(error for error, _ in found.values()))
                close = {other: found.pop(other) for other in list(found) if found[other][0] <= limit}
                offers = [Offer(x, self.branches(x), self._uses[x] == 0, order) for x, (_, order) in close.items()]
                yield Tier(offers, {other: error for other, (error, _) in close.items()}, strangers)

    def _is_of_its_kind(self, layer: Layer, signature: Signature, other: Layer) -> bool:
        """A norm may lack its scale, and is then a mere shift. Only equal inputs can show that."""
        if layer.is_lone == other.is_lone:
            return True
        return bool(layer.input and other.input) and self._aligned(layer, signature, other)[0] <= self._tolerance

    def _aligned(self, layer: Layer, signature: Signature, other: Layer) -> tuple[float, Array | None]:
        """A convolution in groups cannot take its input's channels in another order."""
        if not layer.input or not other.input:
            return 0, None
        may_reorder = layer.is_channelwise == other.is_channelwise and (layer.is_channelwise or layer.groups == 1)
        return aligned(self._inputs[other], signature, self._tolerance, may_reorder)
