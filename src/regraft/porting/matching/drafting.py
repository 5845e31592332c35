"""The stages of `match`, in order."""

import math
from collections.abc import Iterator
from dataclasses import replace

from regraft.core.errors import RegraftError
from regraft.core.source import Source
from regraft.core.text import counted
from regraft.porting.matching import conventions, ordering
from regraft.porting.matching.flattening import flattens
from regraft.porting.matching.layers import BIAS, COUNTER
from regraft.porting.matching.pairing import Group, Pair, pair_layers
from regraft.porting.matching.transfers import Transfer, transfers


def draft(source: Source, target: Source) -> list[Transfer]:
    """In the order of the target's layers, as far as that can be told."""
    layers = Group(*conventions.reconcile(conventions.layers_of(source.weights), conventions.layers_of(target.weights)))
    source_order, target_order = (
        ordering.comparison(source, layers.sources),
        ordering.comparison(target, layers.targets),
    )
    paired = {pair.target: pair for pair in pair_layers(layers, source_order, target_order)}
    pairs = [paired[layer] for layer in ordering.arranged(list(paired), target_order)]
    pairs = _judged(source, target, layers, pairs)
    found = transfers([*pairs, *_tied(layers, pairs)], flattens(pairs, source_order), source.weights, target.weights)
    return _fills_doubted(found, layers, target) + _namesakes(source, target, found)


def _judged(source: Source, target: Source, layers: Group, pairs: list[Pair]) -> list[Pair]:
    """One model may be a part of the other. The more that both have left over, the likelier a pair is chance."""
    paired = Group([pair.source for pair in pairs], [pair.target for pair in pairs])
    kernels = [min(sum(len(layer.signature[1]) > 1 for layer in side) for side in group) for group in (paired, layers)]
    if not pairs or 2 * len(pairs) < min(map(len, layers)) or 2 * kernels[0] < kernels[1]:
        raise RegraftError(
            f"{source.files[0]} and {target.files[0]} do not look like the same network",
            f"the source has {counted(len(layers.sources), 'layer')} and the target {len(layers.targets):,}, "
            f"and {len(pairs):,} can be paired by their shapes",
            "compare them with `regraft inspect`",
        )
    if kernels[1] - kernels[0] <= max(2, kernels[1] // 4):
        return pairs
    doubt = "the two models differ in many layers, so these shapes may agree by chance"
    return [
        pair if pair.doubt or pair.source.name == pair.target.name else replace(pair, doubt=doubt) for pair in pairs
    ]


def _tied(layers: Group, pairs: list[Pair]) -> Iterator[Pair]:
    """A language model's logits often use its table of tokens, which PyTorch then stores under both names."""
    tables = [pair.source for pair in pairs if pair.source.table]
    biases = {layer.shape: layer.views[BIAS] for layer in layers.sources if layer.views.keys() == {BIAS}}
    filled = {pair.target for pair in pairs}
    for layer in (layer for layer in layers.targets if layer not in filled):
        fitting = [table for table in tables if table.signature == layer.signature]
        if len(fitting) == 1 and layer.shape[0] > layer.shape[-1]:
            bias = {BIAS: biases[layer.shape[:1]]} if BIAS in layer.views and layer.shape[:1] in biases else {}
            doubt = f"the source has no such layer, so it is taken to be tied to {fitting[0].name.text}"
            yield Pair(replace(fitting[0], views=fitting[0].views | bias), layer, doubt)


def _fills_doubted(found: list[Transfer], layers: Group, target: Source) -> list[Transfer]:
    """Zeros or ones stand for a tensor that the source lacks: unless it is there, under a name that tells no role."""
    used = {name for transfer in found for name in transfer.sources}
    views = (view for layer in layers.sources for role, view in layer.views.items() if role != COUNTER)
    spare = {math.prod(view.shape): view.tensors[0] for view in views if view.tensors[0] not in used}
    return [
        replace(transfer, doubt=f"it is filled with a constant, though {rival} is unused and has its size")
        if not transfer.sources and (rival := spare.get(target.weights[transfer.target].size))
        else transfer
        for transfer in found
    ]


def _namesakes(source: Source, target: Source, found: list[Transfer]) -> list[Transfer]:
    """Tensors of no layer, such as a table of indices, go to one of the same name, shape and dtype."""
    taken = {name for transfer in found for name in transfer.sources} | source.weights.bookkeeping
    filled = {transfer.target for transfer in found}
    return [
        Transfer(name, (name,), ())
        for name, wanted in target.weights.items()
        if name not in filled and name not in taken and (given := source.weights.get(name))
        if (given.shape, given.dtype) == (wanted.shape, wanted.dtype)
    ]
