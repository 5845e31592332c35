"""The stages of `match`, in order."""

from dataclasses import replace

from regraft.core.errors import RegraftError
from regraft.core.source import Source
from regraft.core.text import counted
from regraft.porting.matching import conventions, ordering
from regraft.porting.matching.flattening import flattens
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
    found = transfers(pairs, flattens(pairs, source_order), source.weights, target.weights)
    return found + _namesakes(source, target, found)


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
