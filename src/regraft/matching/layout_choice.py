"""Where a model's tensors can be read in several ways, choose the way that the other model has layers for."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from regraft.core.source import Source
from regraft.core.transforms import Slice, Transpose
from regraft.matching.conventions import Conventions, WeightStorage
from regraft.matching.layers import BIAS, WEIGHT, WEIGHTED, Layer, StandardLayout
from regraft.matching.names import Name
from regraft.matching.pairing import LayerGroup
from regraft.recipe.kernel_layouts import PYTORCH, signs

INTERLEAVED = "query, key and value may be stored one after the other, as assumed here, or head by head"

_FUSED = re.compile(r"(w|to_|linear_)?qkv(_proj)?$|in_proj$|c_attn$|query_key_value$", re.I)
_EITHER_WAY = "it fits whether or not it is transposed, and neither its name nor the other layers show which is right"
_EITHER_END = "it fits whether its input channels come second or last, and no other kernel shows which is right"


def reconciled(source: Source, target: Source) -> LayerGroup:
    """Two models that store their layers alike need no dialect, so at most one is read in another than PyTorch's."""
    ours, theirs = _in_each_dialect(source), _in_each_dialect(target)
    usual = WeightStorage.PYTORCH
    choices = [*((usual, dialect) for dialect in theirs), *((dialect, usual) for dialect in ours if dialect != usual)]
    groups = {(a, b): _fitted(ours[a], theirs[b]) for a, b in choices}
    scores = {choice: _agreement(group) for choice, group in groups.items()}
    best = max(choices, key=scores.__getitem__)
    rival = next((c for c in choices if WeightStorage.CHANNELS_LAST in c and scores[c] == scores[best]), None)
    if rival and WeightStorage.CHANNELS_LAST not in best and source.format != target.format:
        _doubt_kernels(groups[best][rival.index(WeightStorage.CHANNELS_LAST)])
    return groups[best]


def _in_each_dialect(model: Source) -> dict[WeightStorage, list[Layer]]:
    conventions = Conventions(model)
    of_pytorch = PYTORCH in signs(model, {})
    dialects = [one for one in conventions.dialects if not (of_pytorch and one == WeightStorage.CHANNELS_LAST)]
    return {dialect: conventions.layers(dialect) for dialect in dialects}


def _agreement(group: LayerGroup) -> tuple[int, int]:
    """How many layers have a partner of their shape, and how many one of their own name too."""
    shapes = [Counter(layer.signature for layer in side) for side in group]
    names = [Counter((layer.signature, layer.name.own) for layer in side if _has_word(layer)) for side in group]
    return (shapes[0] & shapes[1]).total(), (names[0] & names[1]).total()


def _has_word(layer: Layer) -> bool:
    return any(letter.isalpha() for letter in layer.name.own)


def _doubt_kernels(layers: Sequence[Layer]) -> None:
    for layer in layers:
        shape = layer.shape
        if layer.kind == WEIGHTED and len(shape) > 2 and len(set(shape[1:])) == 1 and shape[1] > 1:
            layer.views[WEIGHT] = replace(layer.weight, doubt=_EITHER_END)


def _fitted(sources: list[Layer], targets: list[Layer]) -> LayerGroup:
    if not all(any(map(is_fused, layers)) for layers in (sources, targets)):
        sources, targets = (list(itertools.chain(*map(_unfused, layers))) for layers in (sources, targets))
    sources = _chosen(sources, targets)
    return LayerGroup(sources, _chosen(targets, sources))


def _chosen(layers: list[Layer], others: list[Layer]) -> list[Layer]:
    wanted = {other.signature for other in others}
    chosen = []
    for layer in layers:
        first, *more = [way for way in (layer, *layer.readings) if way.signature in wanted] or [layer]
        either = any(way.kind == first.kind and way.channels_last != first.channels_last for way in more)
        doubted = {WEIGHT: replace(first.weight, doubt=_EITHER_WAY)} if either else {}
        chosen.append(replace(first, views=first.views | doubted))
    return chosen


def is_fused(layer: Layer) -> bool:
    """Whether it holds an attention's queries, keys and values."""
    named = _FUSED.search(layer.name.text) is not None
    return named and layer.kind == WEIGHTED and layer.shape[0] % 3 == 0 and layer.views.keys() <= {WEIGHT, BIAS}


def is_in_thirds(layer: Layer) -> bool:
    """PyTorch's own layer and GPT-2's are. Under any other name, some implementation goes head by head."""
    return layer.name.text.endswith(("in_proj", "c_attn")) and layer.shape[0] == 3 * layer.shape[1]


def _unfused(layer: Layer) -> Iterator[Layer]:
    if not is_fused(layer):
        yield layer
        return
    rows, doubt = layer.shape[0] // 3, "" if is_in_thirds(layer) else INTERLEAVED
    scope = Name(_FUSED.sub("", layer.name.text))
    for piece, word in enumerate(("query", "key", "value")):
        views = {}
        for role, view in layer.views.items():
            cut = (Slice(_axis_of_outputs(view), piece * rows, (piece + 1) * rows),)
            views[role] = replace(view, shape=(rows, *view.shape[1:]), cut=cut, piece=piece, doubt=view.doubt or doubt)
        yield replace(layer, name=scope.inside(word), views=views, readings=[])


def _axis_of_outputs(view: StandardLayout) -> int:
    first = view.forward[0] if view.forward else Transpose((0,))
    return 0 if isinstance(first, Transpose) and first.axes[0] == 0 else -1
