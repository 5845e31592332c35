"""Tell which network belongs to each file of weights, for formats that keep the two apart.

A network in the same folder is preferred to one in the folder above, and that to one elsewhere with a matching name.
Among several, the names must settle it: a guess could give a model that runs and is wrong.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from regraft.core.file_listing import Group, Skipped, doubt_between

Preference = Callable[[Path], tuple[bool, ...]]  # among networks whose names fit equally well, the largest wins

_FILLERS = frozenset("backup best caffemodel deploy final h5 last model net prototxt test train val weights".split())


def paired(
    networks: Sequence[Path], stems: Mapping[Path, str], noun: str, needs_graph: bool, prefer: Preference
) -> Iterator[Group | Skipped]:
    """`stems` has the name of the output for each file of weights. `noun` is the format's word for a network."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    by_words: dict[tuple[Path, frozenset[str]], list[Path]] = defaultdict(list)
    for network in networks:
        by_folder[network.parent].append(network)
        by_words[network.parent.parent, _words(network.stem)].append(network)
    used = set()
    for path, stem in stems.items():
        words = _words(stem)
        near = by_folder[path.parent] or by_folder[path.parent.parent]
        chosen = _best(words, near or (by_words[path.parent.parent, words] if words else []), prefer)
        if len(chosen) == 1:
            used.add(chosen[0])
            yield Group(path, (chosen[0], path), stem)
        else:
            problem = doubt_between(chosen) if chosen else f"no {noun} was found for it: name one in a manifest"
            yield Group(path, (path,), stem, problem if needs_graph else "")
    yield from (Skipped(path, "no weights were paired with it") for path in networks if path not in used)


def _best(words: frozenset[str], networks: list[Path], prefer: Preference) -> list[Path]:
    own = {network: _words(network.stem) for network in networks}
    related = [network for network in networks if own[network] <= words or words <= own[network]]
    if not related and len(set(own.values())) > 1:
        return networks
    fits = {path: (len(own[path] & words), -len(own[path] - words), prefer(path)) for path in related or networks}
    return [network for network, fit in fits.items() if fit == max(fits.values())]


def _words(stem: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z]+|\d+", re.sub(r"_iter_\d+|trainval", "", stem.lower()))) - _FILLERS
