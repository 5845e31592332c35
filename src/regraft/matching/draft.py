"""The stages of `match`, in order."""

import math
from dataclasses import replace

from regraft.core.errors import RegraftError
from regraft.core.source import Source
from regraft.core.text import counted
from regraft.matching import layer_order, ties
from regraft.matching.ambiguities import Draft, doubted
from regraft.matching.flatten_order import flattens
from regraft.matching.layers import COUNTER
from regraft.matching.layout_choice import reconciled
from regraft.matching.pairing import LayerGroup, LayerPair, pair_layers
from regraft.matching.transfers import transfers
from regraft.recipe.writer import Transfer


def draft(source: Source, target: Source) -> list[Transfer]:
    """In the order of the target's layers, as far as that can be told."""
    layers = ties.without_second_names(reconciled(source, target), target.weights)
    source_order = layer_order.comparison(source, layers.sources)
    target_order = layer_order.comparison(target, layers.targets)
    paired = {pair.target: pair for pair in pair_layers(layers, source_order, target_order)}
    pairs = _judged(
        source, target, layers, [paired[layer] for layer in layer_order.arranged(list(paired), target_order)]
    )
    logits = ties.guessed(layers, pairs)
    found = transfers([*pairs, *logits], flattens(pairs, source_order), source.weights, target.weights)
    found = _fills_doubted(found, layers, target) + _namesakes(source, target, found)
    found = doubted(found, Draft(source, target, layers, pairs))
    return ties.followed(found, source.weights, target.weights)


def _kernels(layers: LayerGroup) -> int:
    """On the side that has fewer."""
    return min(sum(len(layer.signature[1]) > 1 for layer in side) for side in layers)


def _judged(source: Source, target: Source, layers: LayerGroup, pairs: list[LayerPair]) -> list[LayerPair]:
    """One model may be a part of the other. The more that both have left over, the likelier a pair is chance."""
    paired = _kernels(LayerGroup([pair.source for pair in pairs], [pair.target for pair in pairs]))
    possible = _kernels(layers)
    if not pairs or 2 * len(pairs) < min(map(len, layers)) or 2 * paired < possible:
        raise RegraftError(
            f"{source.files[0]} and {target.files[0]} do not look like the same network",
            f"the source has {counted(len(layers.sources), 'layer')} and the target {len(layers.targets):,}, "
            f"and {len(pairs):,} can be paired by their shapes",
            "compare them with `regraft inspect`",
        )
    if possible - paired <= max(2, possible // 4):
        return pairs
    doubt = "the two models differ in many layers, so these shapes may agree by chance"
    return [
        pair if pair.doubt or pair.source.name == pair.target.name else replace(pair, doubt=doubt) for pair in pairs
    ]


def _fills_doubted(found: list[Transfer], layers: LayerGroup, target: Source) -> list[Transfer]:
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
