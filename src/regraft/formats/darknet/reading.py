"""Recognise, open and pair Darknet's files.

The weights are a header and then bare floats. Darknet runs a file that is too short or too long, on misread values.
Here its length must be exactly what the cfg needs.
"""

import math
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

import numpy as np

from regraft.core.errors import AGAIN, RegraftError, some, within
from regraft.core.extras import brief
from regraft.core.file_listing import Group, Listing, Skipped
from regraft.core.file_pairing import paired
from regraft.core.outline import LayerOutline, Outline
from regraft.core.source import Probe, Selection, Source
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text
from regraft.core.weights import Weights
from regraft.formats.darknet import cfg
from regraft.formats.darknet.layers import HEADS, INPUT, Layer, lay_out

_FORMAT, _FLOAT = "darknet", np.dtype("<f4")
_NETWORK = re.compile(rb"(?m)^(\xef\xbb\xbf)?[ \t]*\[[ \t]*(net|network|convolutional)[ \t]*\]")
_HEADER = re.compile(rb"\0{4}([\1\2]\0{7}|\x02\0{3}\x05\0{3})")  # the versions 0.1.0, 0.2.0 and 0.2.5
_PJREDDIE = (0, 2, 0)  # AlexeyAB's fork writes 0.2.5


@dataclass(frozen=True)
class Net:
    sections: Sequence[cfg.Section]  # as they are written, with [net] first
    layers: Sequence[Layer]


def matches(probe: Probe) -> bool:
    return bool(probe.head) and (probe.suffix == ".weights" or bool(_HEADER.match(probe.head)) or _is_cfg(probe))


def _is_cfg(probe: Probe) -> bool:
    return probe.suffix == ".cfg" or (b"\0" not in probe.head and bool(_NETWORK.search(probe.head)))


def read(path: Path, selection: Selection) -> Source:
    return _network(path) if _is_cfg(Probe(path)) else _bare_weights(path)


def _header(path: Path) -> tuple[tuple[int, ...], int]:
    """The version, and where the values begin. The oldest files have three floats in the version's place."""
    version = struct.unpack("<3i", Probe(path).head[:12].ljust(12))
    start = 20 if version[0] * 10 + version[1] >= 2 and max(version[:2]) <= 1000 else 16
    if path.stat().st_size < start:
        raise RegraftError("the file is truncated", AGAIN)
    return version, start


def _bare_weights(path: Path) -> Source:
    version, start = _header(path)
    # The count is rounded up, so that reading a file which ends inside a value finds it truncated.
    values = Tensor.in_file(path, start, (-((start - path.stat().st_size) // 4),), _FLOAT)
    return Source(
        _FORMAT,
        (path,),
        Weights({"values": values}),
        no_network=("it holds weights, but no graph", "give its .cfg as well"),
        facts={"version": ".".join(map(str, version))},
        notes=("without its .cfg, a weights file is one flat tensor",),
    )


def _network(path: Path) -> Source:
    sections = cfg.parse(path)
    forks = [lay_out(sections, pjreddie) for pjreddie in (False, True)]
    trees = {}
    for layer, twin in zip(*forks, strict=True):
        if layer.kind in ("region", "softmax") and "tree" in layer.options:
            trees[layer.name] = path.with_name(PureWindowsPath(layer.text("tree")).name or "tree")
            with within(layer.place):
                layer.tree = twin.tree = cfg.parse_tree(trees[layer.name])
    detects = any(layer.kind in HEADS for layer in forks[0])
    facts = {"decoded": "fetch boxes and scores"} if detects else {}
    alone = Source(_FORMAT, (path, *trees.values()), Weights({}), Net(sections, forks[0]), facts=facts)

    def join(other: Source) -> Source:
        with within(other.files[0]):
            layers, tensors = (_cut_up if other.format == _FORMAT else _by_name)(other, forks, path)
        return replace(alone, weights=Weights(tensors), network=Net(sections, layers), facts={**other.facts, **facts})

    return replace(alone, join=join)


def _shapes(layers: Sequence[Layer]) -> dict[str, tuple[int, ...]]:
    holders = (holder for layer in layers for holder in layer.holders())
    return {f"{holder.name}/{key}": tuple(shape) for holder in holders for key, shape in holder.stored.items()}


def _size(layers: Sequence[Layer]) -> int:
    return 4 * sum(map(math.prod, _shapes(layers).values()))


def _cut_up(other: Source, forks: Sequence[list[Layer]], network: Path) -> tuple[list[Layer], Mapping[str, Tensor]]:
    """The fork that wrote the header is tried first, since both layouts of a gated layer have one length."""
    path = other.files[0]
    version, offset = _header(path)
    size, candidates = path.stat().st_size - offset, forks[::-1] if version == _PJREDDIE else forks
    layers = next((layers for layers in candidates if _size(layers) == size), None)
    if layers is None:
        raise _misfit(size, candidates[0], network)
    tensors = {}
    for holder in (holder for layer in layers for holder in layer.holders()):
        is_transposed = max(version[:2]) > 1000 if holder.kind == "connected" else holder.integer("flipped")
        for key, shape in holder.stored.items():
            tensor = Tensor.in_file(path, offset, shape, _FLOAT)
            if key == "weights" and is_transposed:
                tensor = tensor.reshape((tensor.size // shape[0], shape[0])).transpose((1, 0)).reshape(shape)
            tensors[f"{holder.name}/{key}"], offset = tensor, offset + tensor.nbytes
    return layers, tensors


def _misfit(size: int, layers: Sequence[Layer], network: Path) -> RegraftError:
    needed = _size(layers)
    summary = f"it is too {'short' if size < needed else 'long'} for {network.name}"
    lines = [f"it has {size:,} bytes of weights, and the network needs {needed:,}"]
    if unknown := dict.fromkeys(f"[{layer.kind}]" for layer in layers if not layer.is_known):
        lines.append(f"{', '.join(some(unknown, 3))} is unknown, and may store weights or change the shape")
        return RegraftError(summary, *lines, "say so in its section, with nweights=, out_c=, out_h= and out_w=")
    for layer in layers:
        if (size := size - _size([layer])) < 0:
            lines += [f"they run out in {layer.place}", f"if the file was cut, {AGAIN}"]
            break
    return RegraftError(summary, *lines, "check that the two belong together, and that classes= is what was trained")


def _by_name(other: Source, forks: Sequence[list[Layer]], network: Path) -> tuple[list[Layer], Mapping[str, Tensor]]:
    """Weights in any other format, under the names that they have here."""
    given = {name: tensor.shape for name, tensor in other.weights.items() if tensor.dtype == np.float32}
    for layers in forks:
        if _shapes(layers) == given and len(given) == len(other.weights):
            return layers, other.weights
    wanted = _shapes(forks[0])
    lines = [f"it lacks {name}, float32 {shape_text(x)}" for name, x in wanted.items() if given.get(name) != x]
    lines += [f"no layer takes {name}" for name in other.weights if name not in wanted]
    raise RegraftError(f"its tensors do not fit {network.name}", *some(lines, 4))


def outline(source: Source) -> Outline:
    assert isinstance(source.network, Net)
    net, *sections = source.network.sections
    layers = {INPUT: LayerOutline("net", attributes=net.options)}
    for section, layer in zip(sections, source.network.layers, strict=True):
        settings = {key: value.partition("#")[0] for key, value in section.options.items()}
        settings |= {"tree": brief(str(layer.tree))} if layer.tree else {}
        layers[layer.name] = LayerOutline(layer.kind, tuple(layer.inputs), (), settings)
    return layers


def find_models(listing: Listing) -> Iterator[Group | Skipped]:
    networks, stems = [], {}
    for file in listing.take(lambda file: file.format == _FORMAT or (file.suffix == ".weights" and not file.format)):
        if not _is_cfg(probe := Probe(file.path)):
            stems[file.path] = file.path.stem if file.suffix == ".weights" else file.path.name
        elif _NETWORK.search(probe.head):
            networks.append(file.path)
        else:
            yield Skipped(file.path, "a cfg with no network")
    yield from paired(networks, stems, "cfg", needs_graph=True, prefer=lambda path: ("train" not in path.stem,))
