"""Sources for the tensors that running could not place. These are guesses from names and shapes."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError
from regraft.core.optimiser_state import is_optimiser_state
from regraft.core.source import Source
from regraft.core.transforms import applied
from regraft.core.weights import Weights
from regraft.matching.draft import draft
from regraft.recipe.writer import Fill, Transfer

_NUMBER = re.compile(r"(\d+)")
_MOST_SIBLINGS = 16


def unused(source: Weights, transfers: Collection[Transfer]) -> list[str]:
    """The source's weights that no transfer takes, under any of their names."""
    firsts = source.first_names
    used = {firsts.get(name, name) for transfer in transfers for name in transfer.sources}
    names = (name for name in source if firsts.get(name, name) == name and name not in used)
    return [x for x in names if is_float(source[x].dtype) and x not in source.bookkeeping and not is_optimiser_state(x)]


def guesses(source: Source, target: Source, found: Mapping[str, Transfer], wanted: Collection[str]) -> list[Transfer]:
    """For as many of the target's tensors `wanted` as can be had, beside those that were `found`."""
    guessed: dict[str, Transfer] = {}
    for way in (_like_siblings, _namesakes, _drafted):
        spare = unused(source.weights, [*found.values(), *guessed.values()])
        left = [name for name in wanted if name not in guessed]
        if spare and left:
            guessed |= {each.target: each for each in way(_part(source, spare), _part(target, left), found)}
    return list(guessed.values())


def counters(source: Weights, target: Weights, found: Mapping[str, Transfer]) -> Iterator[Transfer]:
    """Whole numbers, such as a count of batches, go with the weights beside them if both sides call them alike.

    One that the source lacks stays at zero by a rule, so that the recipe gives a whole state dict without `--like`.
    """
    beside = {name.rpartition(".")[0]: name for name, transfer in found.items() if transfer.sources}
    scopes = {name.rpartition(".")[0]: x.sources[-1].rpartition(".")[0] for name, x in found.items() if x.sources}
    for name, wanted in target.items():
        scope, dot, ending = name.rpartition(".")
        other = f"{scopes.get(scope)}{dot}{ending}"
        if is_float(wanted.dtype) or wanted.ndim:
            continue
        if other in source and not source[other].ndim:
            yield Transfer(name, (other,), ())
        elif scope in beside and name not in found and not wanted.numpy():
            yield Transfer(name, (), (), fresh=Fill("zeros", (), beside[scope], wanted.dtype.name))


def _part(model: Source, names: Collection[str]) -> Source:
    return replace(model, weights=model.weights.replace({name: model.weights[name] for name in names}))


def _like_siblings(source: Source, target: Source, found: Mapping[str, Transfer]) -> Iterator[Transfer]:
    """An expert that no token reached is made as the others are, whose names differ from its own in one number."""
    families: dict[tuple[str, ...], list[tuple[str, Transfer]]] = defaultdict(list)
    for transfer in (each for each in found.values() if each.sources):
        for family, number in _without_a_number(transfer.target):
            families[family].append((number, transfer))
    for name in target.weights:
        votes: Counter[Transfer] = Counter()
        for family, number in _without_a_number(name):
            for old, sibling in families[family][:_MOST_SIBLINGS]:
                for sources in _renumbered(sibling.sources, int(number) - int(old)):
                    if all(each in source.weights for each in sources):
                        votes[Transfer(name, sources, sibling.steps)] += 1
        yield from (transfer for transfer, _ in votes.most_common(1) if _fits(transfer, source.weights, target.weights))


def _without_a_number(name: str) -> Iterator[tuple[tuple[str, ...], str]]:
    parts = _NUMBER.split(name)
    return (((*parts[:at], "#", *parts[at + 1 :]), parts[at]) for at in range(1, len(parts), 2))


def _renumbered(names: tuple[str, ...], change: int) -> Iterator[tuple[str, ...]]:
    split = [_NUMBER.split(name) for name in names]
    for at in range(1, min(map(len, split)), 2):
        yield tuple("".join([*parts[:at], str(int(parts[at]) + change), *parts[at + 1 :]]) for parts in split)


def _fits(transfer: Transfer, source: Weights, target: Weights) -> bool:
    try:
        tensors = applied(transfer.steps, *(source[name] for name in transfer.sources))
    except RegraftError:
        return False
    return tensors[0].shape == target[transfer.target].shape


def _namesakes(source: Source, target: Source, found: Mapping[str, Transfer]) -> Iterator[Transfer]:
    """A tensor of the same name and shape, or the only one of its shape on both sides that is no square matrix."""
    theirs, ours = (Counter(tensor.shape for tensor in model.weights.values()) for model in (source, target))
    by_shape = {tensor.shape: name for name, tensor in source.weights.items()}
    for name, tensor in target.weights.items():
        shape = tensor.shape
        if name in source.weights and source.weights[name].shape == shape:
            yield Transfer(name, (name,), ())
        elif theirs[shape] == ours[shape] == 1 and (len(shape) != 2 or shape[0] != shape[1]):
            yield Transfer(name, (by_shape[shape],), ())


def _drafted(source: Source, target: Source, found: Mapping[str, Transfer]) -> Iterator[Transfer]:
    with suppress(RegraftError):  # what is left of the two does not look alike
        yield from (each for each in draft(source, target) if each.sources)
