"""Tell which network belongs to each file of weights, for formats that keep the two apart.

A network in the same folder is preferred to one in the folder above, and that to one elsewhere with a matching name.
Among several, the names must settle it: a guess could give a model that runs and is wrong.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from regraft.core.file_listing import Group, Skipped, doubt_between

Words = frozenset[str]
Preference = Callable[[Path], tuple[bool, ...]]  # among networks whose names fit equally well, the largest wins

_FILLERS = frozenset("backup best caffemodel deploy final h5 last model net prototxt test train val weights".split())


def paired(
    networks: Sequence[Path], stems: Mapping[Path, str], noun: str, needs_graph: bool, prefer: Preference
) -> Iterator[Group | Skipped]:
    """`stems` has the name of the output for each file of weights. `noun` is the format's word for a network."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    by_words: dict[tuple[Path, Words], list[Path]] = defaultdict(list)
    for network in networks:
        by_folder[network.parent].append(network)
        by_words[network.parent.parent, _words(network.stem)].append(network)
    folders = {folder: _Candidates(paths) for folder, paths in by_folder.items()}
    used, prefer = set(), functools.cache(prefer)
    for path, stem in stems.items():
        words = _words(stem)
        near = folders.get(path.parent) or folders.get(path.parent.parent)
        chosen = (near or _Candidates(by_words[path.parent.parent, words] if words else [])).best(words, prefer)
        if len(chosen) == 1:
            used.add(chosen[0])
            yield Group(path, (chosen[0], path), stem)
        else:
            problem = doubt_between(chosen) if chosen else f"no {noun} was found for it: name one in a manifest"
            yield Group(path, (path,), stem, problem if needs_graph else "")
    yield from (Skipped(path, "no weights were paired with it") for path in networks if path not in used)


class _Candidates:
    """Networks, indexed by the words of their names, so that a folder of thousands is paired in linear time."""

    def __init__(self, networks: list[Path]) -> None:
        self.networks, self.words = networks, {network: _words(network.stem) for network in networks}
        self.are_alike = len(set(self.words.values())) <= 1
        self.having: dict[str, list[Path]] = defaultdict(list)
        self.by_rarest: dict[str, list[Path]] = defaultdict(list)
        for network, words in self.words.items():
            for word in words:
                self.having[word].append(network)
        for network, words in self.words.items():
            self.by_rarest[self._rarest(words)].append(network)

    def best(self, words: Words, prefer: Preference) -> list[Path]:
        """Those whose names fit best, among the ones that have all of these words or only these words."""
        own = self.words
        longer = self.having[self._rarest(words)] if words else self.networks
        related = {network for network in longer if words <= own[network]}
        related.update(network for word in (*words, "") for network in self.by_rarest[word] if own[network] <= words)
        if not related and not self.are_alike:
            return self.networks
        tried = sorted(related) or self.networks
        fits = {path: (len(own[path] & words), -len(own[path] - words), prefer(path)) for path in tried}
        highest = max(fits.values(), default=None)
        return [network for network, fit in fits.items() if fit == highest]

    def _rarest(self, words: Words) -> str:
        return min(words, key=lambda word: len(self.having[word]), default="")


def _words(stem: str) -> Words:
    return frozenset(re.findall(r"[a-z]+|\d+", re.sub(r"_iter_\d+|trainval", "", stem.lower()))) - _FILLERS
