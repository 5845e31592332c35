"""What only running the two models could settle.

Two layers may be surely paired and have one shape, and still hold other numbers. Each of `RULES` knows one way in
which implementations differ, and stays silent where something in the files rules that way out.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regraft.core.source import Source
from regraft.matching.anchors import mates
from regraft.matching.conventions import GATES
from regraft.matching.layers import BIAS, MEAN, NORM, WEIGHT, WEIGHTED, Layer
from regraft.matching.layout_choice import INTERLEAVED, is_fused, is_in_thirds
from regraft.matching.names import Name, Part
from regraft.matching.pairing import LayerGroup, LayerPair
from regraft.matching.roles import BARE, is_for_training
from regraft.recipe.kernel_layouts import TENSORFLOW, signs
from regraft.recipe.writer import Transfer

_ROTARY_WORDS = frozenset(["rope", "rotary", "freq", "freqs"])
_STOCK_ATTENTION = re.compile(r"in_proj_(weight|bias)$|multi_?head_?(dotproduct)?attention", re.I)
_IN_PARTS = re.compile(r"gate_?up|glu|kv(_proj)?$|modulation|ada_?ln|film|scale_?shift", re.I)
_CELL_WORDS = frozenset(["lstm", "gru"])
_OF_TENSORFLOW = re.compile(r":0$|/vars/\d|/\.ATTRIBUTES/|/(gamma|moving_mean|weights|biases)$|(^|/)conv\dd(_\w+)?/")
_OF_GEMMA = re.compile(r"gemma|pre_(feedforward|ffw|attention)_(layer)?norm", re.I)
_SCOPE = re.compile(r"[/.]")

Doubts = Iterator[tuple[Iterable[str], str]]  # tensors of the target, and the reason


@dataclass(frozen=True)
class Draft:
    source: Source
    target: Source
    layers: LayerGroup
    pairs: Sequence[LayerPair]

    @cached_property
    def foreign(self) -> list[LayerPair]:
        """The pairs that come from two implementations. One implementation names and stores a layer in one way."""
        return [pair for pair in self.pairs if not _is_alike(pair)]

    @cached_property
    def dense(self) -> list[LayerPair]:
        return [pair for pair in self.pairs if pair.source.kind == WEIGHTED and len(pair.source.signature[1]) == 2]


def doubted(found: list[Transfer], draft: Draft) -> list[Transfer]:
    reasons: dict[str, dict[str, None]] = defaultdict(dict)
    for names, reason in (*(doubt for rule in RULES for doubt in rule(draft)), *_left_over_beside(draft, found)):
        for name in names:
            reasons[name][reason] = None
    return [replace(t, doubt="; ".join(filter(None, {t.doubt: None} | reasons[t.target]))) for t in found]


def _is_alike(pair: LayerPair) -> bool:
    """One name may have more parts in front, such as `module.`."""
    ours, theirs = sorted((layer.name.parts for layer in _sides(pair)), key=len)
    stored_alike = pair.source.weight.forward == pair.target.weight.forward
    return stored_alike and ours == theirs[len(theirs) - len(ours) :] and pair.source.spelling == pair.target.spelling


def _sides(pair: LayerPair) -> tuple[Layer, Layer]:
    return pair.source, pair.target


def _tensors(pair: LayerPair) -> list[str]:
    return [view.tensors[0] for view in pair.target.views.values()]


def _has_bias(pair: LayerPair) -> bool:
    return BIAS in pair.source.views or BIAS in pair.target.views


def _meanings(pair: LayerPair) -> frozenset[str]:
    return pair.source.name.meanings | pair.target.name.meanings


def rotary_rows(draft: Draft) -> Doubts:
    """Rotary positions pair each row of a head with its neighbour, or with the row half a head on."""
    reason = "if positions are rotary, the models may order the rows of a head differently; they are not reordered"
    attending = [pair for pair in draft.foreign if _may_be_rotated(pair)]
    for pair in attending if _mentions_rotation(draft) else _with_no_other_positions(draft, attending):
        yield _tensors(pair), reason


def _may_be_rotated(pair: LayerPair) -> bool:
    stock = any(_STOCK_ATTENTION.search(layer.weight.tensors[0]) for layer in _sides(pair))
    return any(map(_attends, _sides(pair))) and not stock and "cross" not in _meanings(pair)


def _attends(layer: Layer) -> bool:
    return not layer.name.meanings.isdisjoint(["query", "key"]) or is_fused(layer)


def _mentions_rotation(draft: Draft) -> bool:
    names = (layer.name for layers in draft.layers for layer in layers)
    return any(not name.words.isdisjoint(_ROTARY_WORDS) for name in names)


def _with_no_other_positions(draft: Draft, attending: list[LayerPair]) -> list[LayerPair]:
    """Convolutions tell positions, and so does a table. One in a vision tower says nothing of the text's attention."""
    if sum(len(pair.source.signature[1]) > 2 for pair in draft.pairs) > len(draft.dense):
        return []
    towers = [_towers_with_positions(layers) for layers in draft.layers]

    def has_positions(pair: LayerPair) -> bool:
        sides = zip(_sides(pair), towers, strict=True)
        return any(towers) and all(not own.isdisjoint(layer.name.scopes) for layer, own in sides if own)

    return [pair for pair in attending if not has_positions(pair)]


def _towers_with_positions(layers: Sequence[Layer]) -> set[tuple[Part, ...]]:
    """Around each table of positions, the innermost scope that holds attention and lies in no numbered block."""
    scopes = {scope for layer in layers if _attends(layer) for scope in layer.name.scopes}
    towers = {scope for scope in scopes if not any(part.numbers for part in scope)}
    tables = (layer.name for layer in layers if _is_of_positions(layer.name))
    return {next((scope for scope in table.scopes if scope in towers), ()) for table in tables}


def _is_of_positions(name: Name) -> bool:
    """`pos_ffn` and `position_wise` are names of the MLP."""
    return not name.meanings.isdisjoint(["position", "relative"]) and name.meanings.isdisjoint(["mlp", "wise"])


def fused_attention(draft: Draft) -> Doubts:
    """Where both sides fuse queries, keys and values, they may do so in two ways."""
    for pair in draft.foreign:
        if any(map(is_fused, _sides(pair))) and not all(map(is_in_thirds, _sides(pair))):
            yield _tensors(pair), INTERLEAVED


def exchanged_halves(draft: Draft) -> Doubts:
    """A gated layer, or one that gives a scale and a shift, is cut into parts, in an order that its code decides."""
    halved = _halved([pair.source for pair in draft.dense if len(pair.source.shape) < 4])
    for pair in draft.foreign:
        named = any(_IN_PARTS.search(layer.name.text) and not is_fused(layer) for layer in _sides(pair))
        wide = pair.source.kind == WEIGHTED and pair.source.shape[0] > pair.source.shape[1]
        if pair.source in halved or (named and wide and pair.source.shape[0] % 2 == 0):
            yield _tensors(pair), "its outputs seem to be cut into parts, which each model may order its own way"


def _blocks(layers: Iterable[Layer], depth: int) -> Iterable[list[Layer]]:
    blocks: dict[tuple[Part, ...], list[Layer]] = defaultdict(list)
    for layer in layers:
        blocks[layer.name.parts[:-depth]].append(layer)
    return blocks.values()


def _halved(dense: list[Layer]) -> set[Layer]:
    """The layers whose width no other reads, while one reads half of it, which none gives."""
    halved = set()
    for block in (dense, *_blocks(dense, 1)):
        shapes = {layer.shape[:2] for layer in block}
        given, read = {shape[0] for shape in shapes}, {shape[1] for shape in shapes}
        doubles = {(2 * half, width) for width, half in shapes if half > width and half not in given}
        halved |= {layer for layer in block if layer.shape[:2] in doubles and layer.shape[0] not in read}
    return halved


def gate_or_value(draft: Draft) -> Doubts:
    """A gated block widens its input twice. Numbers do not say which of the two goes through the activation."""
    pairs, foreign = {pair.source: pair for pair in draft.dense}, set(draft.foreign)
    for block in _blocks(pairs, 1):
        shapes = Counter(layer.shape for layer in block)
        twins = [
            pairs[x] for x in block if x.shape[0] > x.shape[1] and (shapes[x.shape], shapes[x.shape[::-1]]) == (2, 1)
        ]
        named = any(all("gate" in layer.name.words for layer in _sides(pair)) for pair in twins)
        for pair in twins if not named and not foreign.isdisjoint(twins) else ():
            yield _tensors(pair), "two layers of this shape lie side by side, and either may be the gate"


def gates_of_a_cell(draft: Draft) -> Doubts:
    """A recurrent cell that is written out as dense layers or convolutions has its gates in an order of its own."""
    for pair in draft.foreign:
        words = {word for layer in _sides(pair) for part in layer.name.parts[-2:] for word in part.words}
        if pair.source.kind == WEIGHTED and not words.isdisjoint(_CELL_WORDS) and "candidate" not in words:
            yield _tensors(pair), GATES


def mirrored_kernels(draft: Draft) -> Doubts:
    """Only TensorFlow's transposed convolution is known to be PyTorch's. Theano mirrors every kernel."""
    known = [_is_of_tensorflow(model) for model in (draft.source, draft.target)]
    for pair in draft.foreign:
        if pair.source.kind != WEIGHTED or len(pair.source.shape) < 3 or pair.source.table:
            continue
        unknown = any(layer.channels_last and not sure for layer, sure in zip(_sides(pair), known, strict=True))
        if unknown and _may_be_transposed(pair) and not (pair.source.weight.doubt or pair.target.weight.doubt):
            reason = "if this is a transposed convolution, it may need mirroring and its channels exchanged, as in Flax"
            yield pair.target.weight.tensors, reason
        if len({_is_of_theano(layer) for layer in _sides(pair)}) > 1 and max(pair.source.shape[2:]) > 1:
            yield pair.target.weight.tensors, "the kernel may be Theano's, which is mirrored; it is not mirrored here"


def _is_of_tensorflow(model: Source) -> bool:
    return TENSORFLOW in signs(model, {}) or any(map(_OF_TENSORFLOW.search, model.weights))


def _is_of_theano(layer: Layer) -> bool:
    return layer.spelling == "w" and not layer.channels_last


def _may_be_transposed(pair: LayerPair) -> bool:
    """Unless the kernel is square, biases show on which axis its outputs are."""
    outputs, inputs, *window = pair.source.shape
    if outputs != inputs and all(BIAS in layer.views for layer in _sides(pair)):
        return False
    return "up" in _meanings(pair) or (outputs == inputs and window != [2] and all(size % 2 == 0 for size in window))


def biases_that_differ(draft: Draft) -> Doubts:
    """Kernels of one shape whose biases differ in size have their outputs on different axes."""
    for pair in draft.foreign:
        sizes = {np.prod(layer.views[BIAS].shape) for layer in _sides(pair) if BIAS in layer.views}
        if pair.source.kind == WEIGHTED and len(sizes) > 1:
            yield _tensors(pair), "the two biases differ in size, so the kernels may fit by chance"


def scales_from_one(draft: Draft) -> Doubts:
    """Gemma and others store a norm's scale less one. A plain scale starts at one and stays positive."""
    norms = [p for p in draft.pairs if all(map(_is_scaling_norm, _sides(p))) and any(map(_is_named_a_norm, _sides(p)))]
    for pair in _maybe_offset(draft, norms) if draft.foreign and norms else ():
        reason = "one model may store this scale as an offset from one; if so, add `add = 1` or `add = -1`"
        yield pair.target.weight.tensors, reason


def _maybe_offset(draft: Draft, norms: list[LayerPair]) -> list[LayerPair]:
    if _start_at_zero(draft.target, [pair.target for pair in norms], draft):
        return norms
    rms = [pair for pair in norms if not _has_bias(pair)]
    plain = _are_plain(draft.source, [p.source for p in rms]) and _are_plain(draft.target, [p.target for p in rms])
    return [] if plain else rms


def _is_scaling_norm(layer: Layer) -> bool:
    return layer.kind == NORM and WEIGHT in layer.views and MEAN not in layer.views


def _is_named_a_norm(layer: Layer) -> bool:
    return any(word == "ln" or "norm" in word for word in layer.name.words)


def _values(model: Source, layers: Iterable[Layer]) -> Iterator[np.ndarray]:
    """The first few of each layer's weights."""
    for layer in layers:
        yield next(iter(model.weights[layer.weight.tensors[0]].chunks())).astype(np.float32)


def _are_plain(model: Source, norms: list[Layer]) -> bool:
    named = any(_OF_GEMMA.search(layer.name.text) for layer in norms)
    return not named and all(np.mean(values > 0) > 0.9 for values in _values(model, norms))


def _start_at_zero(model: Source, norms: list[Layer], draft: Draft) -> bool:
    """Not if the file is all zeros, and only shows the shapes."""
    kernels = [pair.target for pair in draft.pairs if pair.target.kind == WEIGHTED][:1]
    return not any(values.any() for values in _values(model, norms)) and any(x.any() for x in _values(model, kernels))


def folded_into_a_neighbour(draft: Draft) -> Doubts:
    """A bias that the target lacks belongs in the next norm's mean, and a norm that it lacks in the kernel before."""
    partners = {pair.source: pair.target for pair in draft.pairs}
    for norm, before in _biased_before_batch_norms(draft):
        if norm not in partners:
            yield [x for p in before for x in _tensors(p)], f"{norm.name.text} is unused, and may need folding into it"
        elif MEAN in partners[norm].views and any(BIAS not in pair.target.views for pair in before):
            yield partners[norm].views[MEAN].tensors, "an unused bias before it may need taking from this mean"


def _biased_before_batch_norms(draft: Draft) -> Iterator[tuple[Layer, list[LayerPair]]]:
    """Each batch norm of the source, and the kernels with a bias that may come just before it."""
    mate_of = mates(draft.layers.sources)
    kernels: dict[int, list[LayerPair]] = defaultdict(list)
    for pair in draft.pairs:
        if pair.source.kind == WEIGHTED and _has_bias(pair):
            kernels[pair.source.shape[0]].append(pair)
    for norm in (layer for layer in draft.layers.sources if MEAN in layer.views):
        as_wide = kernels.get(max(norm.shape, default=0), ())
        yield norm, [pair for pair in as_wide if mate_of.get(norm, pair.source) is pair.source]


RULES = (
    rotary_rows,
    fused_attention,
    exchanged_halves,
    gate_or_value,
    gates_of_a_cell,
    mirrored_kernels,
    biases_that_differ,
    scales_from_one,
    folded_into_a_neighbour,
)


def _left_over_beside(draft: Draft, found: list[Transfer]) -> Doubts:
    """A mask, a scale, an adapter or a spectral norm's vector changes the kernel that it is stored beside."""
    taken = {name for transfer in found for name in transfer.sources}, {transfer.target for transfer in found}
    for side, model in enumerate((draft.source, draft.target)):
        owners: dict[str, list[LayerPair]] = defaultdict(list)
        for pair in draft.pairs:
            if pair.source.kind == WEIGHTED and (scope := _own_scope(_sides(pair)[side])):
                owners[scope].append(pair)
        for name in _left_over(model, taken[side], [_sides(pair)[side] for pair in draft.pairs]):
            scopes = (name[: end.start()] for end in _SCOPE.finditer(name))
            if owner := next((owners[scope] for scope in scopes if len(owners.get(scope, ())) == 1), None):
                yield owner[0].target.weight.tensors, f"{name} is left over, and may change what this layer computes"


def _left_over(model: Source, taken: set[str], paired: list[Layer]) -> list[str]:
    tied = {name for names in model.weights.ties for name in names}
    roles = {view.tensors[0] for layer in paired for view in layer.views.values()}
    names = sorted(model.weights.keys() - taken - tied - roles)
    return [name for name in names if not is_for_training(name) and not name.endswith("num_batches_tracked")]


def _own_scope(layer: Layer) -> str:
    """The scope that holds this kernel and no other layer."""
    path = layer.name.filed.text
    if layer.name.own in ("v", "base_layer") and (layer.spelling == BARE or layer.name.own != "v"):
        return path[: -len(layer.name.own) - 1]
    return path
