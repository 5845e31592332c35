"""Tell which prototxt belongs to each file of Caffe weights.

A network in the same folder is preferred to one in the folder above, and that to one elsewhere with a matching name.
Among several, the names must settle it: a guess could give a model that runs and is wrong.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from regraft.core.source import Probe

_FILLERS = frozenset(
    ["caffemodel", "deploy", "final", "h5", "model", "net", "prototxt", "test", "train", "val", "weights"]
)


def is_network(path: Path) -> bool:
    """Unlike a solver's settings or a label map, which are prototxts too, a network has layers."""
    try:
        return re.search(rb"(?m)^[^#\n\0]*\blayers?\s*:?\s*[{<]", Probe(path).head) is not None
    except OSError:
        return False


def pair_caffe(networks: Sequence[Path], weights: Sequence[Path]) -> tuple[dict[Path, Path], dict[Path, str]]:
    """The network for each file of weights, or the reason that there is none."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    by_words: dict[tuple[Path, frozenset[str]], list[Path]] = defaultdict(list)
    for network in networks:
        by_folder[network.parent].append(network)
        by_words[network.parent.parent, _words(network)].append(network)
    pairs, reasons = {}, {}
    for path in weights:
        near = by_folder[path.parent] or by_folder[path.parent.parent]
        cousins = by_words[path.parent.parent, _words(path)] if _words(path) else []
        chosen = _best(path, near or cousins)
        if len(chosen) == 1:
            pairs[path] = chosen[0]
        elif chosen:
            reasons[path] = doubt_between(chosen)
        else:
            reasons[path] = "no prototxt was found for it: name one in a manifest"
    return pairs, reasons


def doubt_between(graphs: Sequence[Path]) -> str:
    return f"it could belong to {' or '.join(path.name for path in graphs[:4])}: say which in a manifest"


def _best(weights: Path, networks: list[Path]) -> list[Path]:
    words = _words(weights)
    related = [network for network in networks if _words(network) <= words or words <= _words(network)]
    if not related and len({_words(network) for network in networks}) > 1:
        return networks

    def fit(network: Path) -> tuple[int, int, bool, bool]:
        own = _words(network)
        return len(own & words), -len(own - words), _is_deploy(network), "deploy" in network.name.lower()

    fits = {network: fit(network) for network in related or networks}
    return [network for network, found in fits.items() if found == max(fits.values())]


def _words(path: Path) -> frozenset[str]:
    name = re.sub(r"_iter_\d+|trainval|\.\w+$", "", path.name.lower())
    return frozenset(re.findall(r"[a-z]+|\d+", name)) - _FILLERS


def _is_deploy(network: Path) -> bool:
    return re.search(rb"""(?m)^[^#\n]*(\binput\s*:|["']Input["'])""", Probe(network).head) is not None
