"""The weights in an HDF5 file, in Keras's shards, or in a `.keras` archive with or without its zip."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from regraft.core.extras import Extras
from regraft.core.source import Probe
from regraft.core.weights import Weights
from regraft.wire import shards, zip_archive
from regraft.wire.hdf5 import KERAS_MEMBER
from regraft.wire.hdf5.attributes import Attributes
from regraft.wire.hdf5.container import Container, ZippedContainer
from regraft.wire.hdf5.datasets import tensors_of
from regraft.wire.hdf5.keras_metadata import CONFIG, KerasFiles, layer_names
from regraft.wire.hdf5.template import Template
from regraft.wire.stored_tensors import InFile, Region, read_all

_ASSETS, _METADATA = "assets", "metadata.json"
_KERAS_MARKS = {"keras_version", "layer_names", "model_config", "model_weights", "layers", "vars"}


@dataclass(frozen=True)
class WeightFile:
    """The weights' extras lead to the rest: `Attributes` to the open file, and `KerasFiles` to `config.json`."""

    files: tuple[Path, ...]
    weights: Weights
    layer_names: Mapping[str, str]
    is_keras: bool


def read_weights(path: Path) -> WeightFile:
    if shards.is_index(Probe(path)):
        return _read_shards(path)
    if path.is_dir():
        files = tuple(filter(Path.is_file, [path / CONFIG, path / _METADATA, *sorted((path / _ASSETS).rglob("*"))]))
        regions = {file.relative_to(path).as_posix(): InFile(file, 0, file.stat().st_size) for file in files}
        return replace(_read_file(path / KERAS_MEMBER, regions), files=(path / KERAS_MEMBER, *files))
    members = zip_archive.members(path) if Probe(path).head.startswith(b"PK") else {}
    return _read_file(
        path, {name: one for name, one in members.items() if name.startswith((CONFIG, _METADATA, f"{_ASSETS}/"))}
    )


def _read_shards(index: Path) -> WeightFile:
    read_shard = cache(_read_file)
    files, weights = shards.read_grouped(index, lambda shard: read_shard(shard).weights)
    parts = [read_shard(file) for file in files[1:]]
    weights = weights.with_extras(*(extras for part in parts for extras in part.weights.extras if not extras.format))
    names = {key: name for part in parts for key, name in part.layer_names.items()}
    return WeightFile(files, weights, names, is_keras=True)


def _read_file(path: Path, beside: Mapping[str, Region] | None = None) -> WeightFile:
    """`beside` are the other files of a `.keras` archive."""
    zipped = Probe(path).head.startswith(b"PK")
    container = ZippedContainer(path) if zipped else Container(path)
    config = read_all(beside[CONFIG]) if beside and CONFIG in beside else b""
    with container.opened() as file:
        tensors = tensors_of(file, container, path)
        is_keras = zipped or not _KERAS_MARKS.isdisjoint([*file.attrs, *file])
        names = layer_names(file, tensors, config)
        is_keras_3 = "layer_names" not in file.attrs and "model_weights" not in file
    extras: list[Extras] = [Attributes(container)]
    if beside:
        extras.append(KerasFiles({name: region for name, region in beside.items() if name != _METADATA}))
    if is_keras:
        extras.append(Template(path, container, tensors, beside or {}, is_keras_3))
    return WeightFile((path,), Weights(tensors, extras=extras), names, is_keras)
