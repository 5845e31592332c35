"""Tensors that have several names, as a language model's table of tokens is often its layer of logits too.

A tied model loads each name in turn into one tensor. So all names must get one value, or the last undoes the others.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from regraft.core.views import View
from regraft.core.weights import Weights
from regraft.matching.layers import BIAS, NORM, Layer
from regraft.matching.names import Name
from regraft.matching.pairing import LayerGroup, LayerPair
from regraft.matching.roles import is_for_training
from regraft.recipe.kernel_layouts import squeezed
from regraft.recipe.writer import Transfer


def without_second_names(layers: LayerGroup, target: Weights) -> LayerGroup:
    """Where the source stores a tied layer once, only the first of the target's names for it needs a partner."""
    second = {name for names in target.ties for name in names[1:]}
    stored = Counter(layer.signature for layer in layers.sources)
    short = Counter(layer.signature for layer in layers.targets) - stored
    kept = []
    for layer in layers.targets:
        own = {role: view for role, view in layer.views.items() if view.tensors[0] not in second}
        if layer.signature not in short or layer.weight.tensors[0] not in second:
            kept.append(layer)
        elif own:  # such as the bias of the logits
            kept.append(replace(layer, kind=NORM, views=own))
    return LayerGroup(layers.sources, kept)


def guessed(layers: LayerGroup, pairs: Sequence[LayerPair]) -> Iterator[LayerPair]:
    """Few formats show ties. Logits that only the target has are taken to use the table of tokens."""
    tables = [pair.source for pair in pairs if _is_table(pair.source)]
    biases = {layer.shape: layer.views[BIAS] for layer in layers.sources if layer.views.keys() == {BIAS}}
    filled = {pair.target for pair in pairs}
    for layer in (layer for layer in layers.targets if layer not in filled):
        fitting = [table for table in tables if table.signature == layer.signature]
        if len(fitting) == 1 and _may_give_logits(layer):
            bias = {BIAS: biases[layer.shape[:1]]} if BIAS in layer.views and layer.shape[:1] in biases else {}
            doubt = f"the source has no such layer, so it is taken to be tied to {fitting[0].name.text}"
            yield LayerPair(replace(fitting[0], views=fitting[0].views | bias), layer, doubt)


def _may_give_logits(layer: Layer) -> bool:
    return layer.shape[0] > layer.shape[-1] or "head" in layer.name.meanings


def _is_table(layer: Layer) -> bool:
    named = layer.name.is_of_a_table or layer.name.own == "shared"
    return layer.table or (named and len(layer.shape) == 2 and BIAS not in layer.views)


def followed(found: list[Transfer], source: Weights, target: Weights) -> list[Transfer]:
    """Every name of a tied tensor gets the same rule."""
    rules = {transfer.target: transfer for transfer in found}
    used = {name for transfer in found for name in transfer.sources}
    spare = [name for name in source if name not in used]
    for names in target.ties:
        if offers := sorted((rules[name] for name in names if name in rules), key=lambda offer: not offer.sources):
            rule = _reconciled(offers, spare, source)
            rules |= {name: replace(rule, target=name) for name in names}
    for name, other in _other_views(target):
        if name in rules:
            doubt = f"it shares its memory with {other} in another layout, and loading keeps only the later of the two"
            rules[name] = replace(rules[name], doubt="; ".join(filter(None, [rules[name].doubt, doubt])))
    return list(rules.values())


def _other_views(target: Weights) -> Iterator[tuple[str, str]]:
    """Names that begin at one place in memory and are no plain tie, such as a decoder and its encoder's transpose."""
    starts: dict[object, dict[str, object]] = defaultdict(dict)
    for name, tensor in target.items():
        if isinstance(tensor, View) and tensor.size:
            starts[tensor.place.storage, tensor.place.offset][name] = tensor.shape, tensor.place.strides
    for layouts in starts.values():
        examples = {layout: name for name, layout in layouts.items()}
        for name, own in layouts.items() if len(examples) > 1 else ():
            yield name, next(other for layout, other in examples.items() if layout != own)


def _reconciled(offers: list[Transfer], spare: list[str], source: Weights) -> Transfer:
    """The source may not be tied. Then no choice is right, and the values must show that."""
    first = offers[0]
    if not first.sources:
        return first
    chosen, names = first.sources[0], ", ".join(offer.target for offer in offers)
    if any(offer.sources == first.sources and offer.steps != first.steps for offer in offers):
        return replace(first, doubt=f"the target ties {names}, but they are made from {chosen} in different ways")
    others = [name for offer in offers[1:] for name in offer.sources if name not in first.sources]
    others += _heads_like(chosen, spare, source)
    if rival := next((name for name in others if not _are_equal(source, chosen, name)), None):
        return replace(first, doubt=f"the target ties {names}, but {chosen} and {rival} differ in the source")
    return first


def _heads_like(table: str, spare: list[str], source: Weights) -> list[str]:
    """Unused layers of logits that have this table's sizes."""
    sizes = sorted(squeezed(source[table].shape))
    alike = (name for name in spare if sorted(squeezed(source[name].shape)) == sizes)
    return list(filter(_is_head, alike)) if len(sizes) > 1 else []


def _is_head(name: str) -> bool:
    return not Name(name).meanings.isdisjoint(["head", "output", "decoder"]) and not is_for_training(name)


def _are_equal(source: Weights, one: str, other: str) -> bool:
    """Or each other's transpose, as a table and a kernel of TensorFlow are."""
    if any({one, other} <= set(names) for names in source.ties):
        return True
    a, b = source[one].numpy(), source[other].numpy()
    return np.array_equal(a, b if a.shape == b.shape else b.T)
