"""Pair the layers of two models.

Layers of one signature form a group. Evidence splits a group into smaller ones that have as many layers on each side,
until one faces one. Each settled pair is evidence for its neighbours, so this goes in rounds. What is left at the end
is paired by the likeliest order, with a doubt. No step compares every layer with every other.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from regraft.core.errors import some
from regraft.matching.anchors import Anchors, mates
from regraft.matching.layer_order import Comparison, Precedence, arranged, fork, numbered_apart, tangled
from regraft.matching.layers import BIAS, MEAN, NORM, Layer

MAX_ROUNDS = 12
_OPPOSITES = (
    {"query", "key", "value"},
    {"encoder", "decoder"},
    {"forward", "backward"},
    {"token", "position", "segment"},
)

Key = Callable[[Layer], Hashable]


class LayerGroup(NamedTuple):
    sources: Sequence[Layer]
    targets: Sequence[Layer]

    @property
    def even(self) -> bool:
        return len(self.sources) == len(self.targets)


@dataclass(frozen=True)
class LayerPair:
    source: Layer
    target: Layer
    doubt: str = ""


def pair_layers(everything: LayerGroup, source_order: Comparison, target_order: Comparison) -> list[LayerPair]:
    return _Pairing(everything, (source_order, target_order)).run()


def _partition(group: LayerGroup, source_key: Key, target_key: Key | None = None) -> dict[Hashable, LayerGroup]:
    parts: dict[Hashable, tuple[list[Layer], list[Layer]]] = defaultdict(lambda: ([], []))
    for side, key in enumerate((source_key, target_key or source_key)):
        for layer in group[side]:
            parts[key(layer)][side].append(layer)
    return {key: LayerGroup(*sides) for key, sides in parts.items()}


def _if_all_even(parts: dict[Hashable, LayerGroup]) -> list[LayerGroup]:
    """Evidence that is wrong for one layer is not trusted for any. Those with no key stay together."""
    sound = len(parts) > 1 and all(part.even for key, part in parts.items() if key is not None)
    return list(parts.values()) if sound else []


def _even_parts(parts: dict[Hashable, LayerGroup]) -> list[LayerGroup]:
    """The parts that have a key and are even, and then all the others as one."""
    even = {key: part for key, part in parts.items() if key and part.even}
    rest = LayerGroup(
        *([layer for key, part in parts.items() if key not in even for layer in part[side]] for side in (0, 1))
    )
    return [*even.values(), rest] if even and len(parts) > 1 else []


def _meanings(group: LayerGroup) -> dict[Layer, frozenset[str]]:
    """A word of one side alone stands for the other's that it begins: `gen` for `generator`, `user` for `users`."""
    ours, theirs = ({word for layer in side for word in layer.name.meanings} for side in group)
    short = {
        word: word[:end]
        for long, others in ((ours - theirs, theirs - ours), (theirs - ours, ours - theirs))
        for word in long
        for end in range(3, min(len(word), 20))
        if word[:end] in others
    }
    return {layer: frozenset(short.get(word, word) for word in layer.name.meanings) for side in group for layer in side}


def _by_words(group: LayerGroup) -> list[LayerGroup]:
    """Words that as many layers have on each side are tried first, and then all that both sides use."""
    meanings = _meanings(group)
    ours, theirs = (Counter(word for layer in side for word in meanings[layer]) for side in group)
    shared = {
        word for word in ours.keys() & theirs if ours[word] < len(group.sources) or theirs[word] < len(group.targets)
    }
    balanced = {word for word in shared if ours[word] == theirs[word]}
    telling = {word for word in shared if ours[word] < len(group.sources) and theirs[word] < len(group.targets)}

    def split(words: set[str]) -> list[LayerGroup]:
        return _even_parts(_partition(group, lambda layer: meanings[layer] & words))

    return split(balanced) or split(telling)


def _by_form(group: LayerGroup) -> list[LayerGroup]:
    """How many axes a layer has, and which tensors. The size of its bias tells a transposed convolution."""
    keys: list[Key] = [
        lambda layer: len(layer.shape),
        lambda layer: MEAN in layer.views,
        lambda layer: math.prod(layer.views[BIAS].shape) if BIAS in layer.views else 0,
    ]
    return next((parts for key in keys if (parts := _if_all_even(_partition(group, key)))), [])


def _spelt(skipped: int, layer: Layer) -> Hashable:
    """A name without its separators, its case, and its first parts."""
    return tuple(token for part in layer.name.parts[skipped:] for token in (*part.words, *part.numbers))


def _wrapper(layers: Sequence[Layer]) -> int:
    """How many parts, such as `module.`, all names begin with."""
    return min((fork(layers[0], layer) for layer in layers), default=0)


def _contradiction(source: Layer, target: Layer) -> str:
    for words in _OPPOSITES:
        ours, theirs = source.name.meanings & words, target.name.meanings & words
        if ours and theirs and not ours & theirs:
            return f"only the shapes pair these: the source's name says {min(ours)}, and the target's {min(theirs)}"
    return ""


def _steps_differ(sources: Sequence[Layer], targets: Sequence[Layer]) -> bool:
    """`layer_2/norm_1` and `norm1.2` count the same things, but in another order of nesting."""
    runs = []
    for side in (sources, targets):
        columns = [
            column for column in zip(*(layer.name.numbers for layer in side), strict=False) if len(set(column)) > 1
        ]
        regular = len({(layer.name.series, len(layer.name.numbers)) for layer in side}) == 1
        runs.append([sorted(Counter(column).values()) for column in columns] if regular else [])
    return len(runs[0]) == len(runs[1]) > 1 and runs[0][0] != runs[1][0] and runs[0][0] in runs[1]


class _Pairing:
    def __init__(self, everything: LayerGroup, orders: tuple[Comparison, Comparison]) -> None:
        self.everything, self.orders = everything, orders
        self.pairs: list[LayerPair] = []
        self.partners: dict[Layer, Layer] = {}
        self.mates = mates(everything.sources) | mates(everything.targets)
        self.anchors = Anchors({}, {}), Anchors({}, {})
        ranks = Counter(len(layer.shape) > 2 for layer in everything.targets if layer.kind != NORM)
        self.convolutional = ranks[True] > ranks[False]
        self.wrappers = _wrapper(everything.sources), _wrapper(everything.targets)
        self._norms_agree: dict[int, bool] = {}

    def run(self) -> list[LayerPair]:
        groups = list(_partition(self.everything, lambda layer: layer.signature).values())
        stages = (self._by_names, self._by_neighbours, self._by_order)
        stage = 0
        for _ in range(MAX_ROUNDS * len(stages)):
            known = len(self.pairs)
            groups = self._refine(groups, stages[stage])
            if len(self.pairs) > known:
                self._cast_anchors()
            stage = 0 if len(self.pairs) > known and stage else stage + 1
            if stage == len(stages) or not groups:
                break
        for group in groups:
            self.pairs += self._guess(group)
        return self.pairs

    def _refine(self, groups: list[LayerGroup], split: Callable[[LayerGroup], list[LayerGroup]]) -> list[LayerGroup]:
        waiting, stuck = groups[::-1], []
        while waiting:
            group = waiting.pop()
            if len(group.sources) == len(group.targets) == 1:
                (source,), (target,) = group
                self.pairs.append(LayerPair(source, target, _contradiction(source, target)))
                self.partners |= {source: target, target: source}
            elif all(group) and (parts := split(group)):
                waiting += parts[::-1]
            elif all(group):
                stuck.append(group)
        return stuck

    def _cast_anchors(self) -> None:
        settled = [(number, pair) for number, pair in enumerate(self.pairs) if not pair.doubt]
        self.anchors = (
            Anchors({pair.source: number for number, pair in settled}, self.mates),
            Anchors({pair.target: number for number, pair in settled}, self.mates),
        )
        self._norms_agree.clear()

    def _by_names(self, group: LayerGroup) -> list[LayerGroup]:
        return self._by_same_name(group) or _by_words(group) or _by_form(group)

    def _by_same_name(self, group: LayerGroup) -> list[LayerGroup]:
        """It must hold for every layer of one side: `conv1` is not `conv1` where the other side starts at `conv0`."""
        for ours, theirs in ((0, 0), self.wrappers):
            parts = _partition(group, partial(_spelt, ours), partial(_spelt, theirs))
            if sum(len(part.sources) for part in parts.values() if part.even) == min(map(len, group)):
                return _even_parts(parts)
        return []

    def _by_neighbours(self, group: LayerGroup) -> list[LayerGroup]:
        ours, theirs = self.anchors
        for keys in ((ours.mate_number, theirs.mate_number), (ours.position_mark, theirs.position_mark)):
            if parts := _if_all_even(_partition(group, *keys)):
                return parts
        marks = {
            layer: anchors.marks(layer) for anchors, side in zip(self.anchors, group, strict=True) for layer in side
        }
        shared = set.intersection(*({mark for layer in side for mark in marks[layer]} for side in group))
        scopes = _partition(group, lambda layer: next((mark for mark in marks[layer] if mark in shared), None))
        return _if_all_even(scopes) if group.even else [part for part in scopes.values() if len(scopes) > 1]

    def _by_order(self, group: LayerGroup) -> list[LayerGroup]:
        if not group.even:
            return []
        lined_up, unsure = self._line_up(group)
        sure = [LayerGroup([a], [b]) for at, (a, b) in enumerate(zip(*lined_up, strict=True)) if at not in unsure]
        rest = LayerGroup(*([side[at] for at in sorted(unsure)] for side in lined_up))
        return [*sure, rest] if sure else []

    def _guess(self, group: LayerGroup) -> Iterator[LayerPair]:
        (sources, targets), _ = self._line_up(group)
        for at, (source, target) in enumerate(zip(sources, targets, strict=False)):
            rivals = [layer.name.text for layer in sources[max(0, at - 2) : at + 3] if layer is not source]
            if rivals:
                more = len(sources) - 1 - len(rivals)
                doubt = f"it could also come from {', '.join(some(rivals))}{f' or {more} more' if more else ''}"
            else:
                doubt = f"{len(targets)} layers of the target fit {source.name.text}"
            yield LayerPair(source, target, doubt)

    def _line_up(self, group: LayerGroup) -> tuple[LayerGroup, set[int]]:
        """Both sides in one order, and the places that are not sure. The side that knows its own order best leads."""
        own = [arranged(side, order) for side, order in zip(group, self.orders, strict=True)]
        unsure = [tangled(side, order) for side, order in zip(own, self.orders, strict=True)]
        lead = int(len(unsure[1]) < len(unsure[0]))
        follow = self._following(1 - lead, own[lead][0])
        own[1 - lead] = arranged(own[1 - lead], follow)
        places = unsure[lead] | tangled(own[1 - lead], follow)
        apart = [numbered_apart(side, self.convolutional) for side in own]
        if not all(apart):  # Where both sides number such things, they are taken to number them alike.
            places = places.union(*apart)
        return LayerGroup(*own), set(range(len(own[0]))) if _steps_differ(*own) else places

    def _following(self, side: int, example: Layer | None) -> Comparison:
        """Order one side's layers as the other side orders the partners of their neighbours.

        That is sure if the other side can order those partners among layers like `example`. Keras numbers its norms
        apart from its convolutions; there it is sure if it gives all the norms' widths in the right order.
        """
        own, other, anchors = self.orders[side], self.orders[1 - side], self.anchors[side]

        def compare(a: Layer, b: Layer) -> Precedence:
            plain, depth = own(a, b), fork(a, b)
            x, y = anchors.near(a, depth), anchors.near(b, depth)
            if x is None or y is None or x is y or not (told := other(self.partners[x], self.partners[y])).sure:
                return plain
            if plain.sure and plain.sign == told.sign:
                return plain
            if example is None or other(self.partners[x], example).sure:
                return told
            return Precedence(told.sign, example.kind == NORM and self._widths_agree(side))

        return compare

    def _widths_agree(self, side: int) -> bool:
        if side not in self._norms_agree:
            ours, theirs = ([layer for layer in self.everything[at] if layer.kind == NORM] for at in (side, 1 - side))
            got = [layer.signature for layer in arranged(ours, self._following(side, None))]
            want = [layer.signature for layer in arranged(theirs, self.orders[1 - side])]
            self._norms_agree[side] = got == want and len(set(want)) > 1
        return self._norms_agree[side]
