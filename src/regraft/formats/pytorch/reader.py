"""Tell PyTorch's containers apart, and name the tensors in them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from regraft.core.errors import AGAIN, RegraftError, some
from regraft.core.extras import Extras, Sections, digest
from regraft.core.source import Probe, Selection, Source
from regraft.core.weights import Weights
from regraft.formats.pytorch import containers, distributed
from regraft.formats.pytorch.pickled_objects import is_tensor, rebuild
from regraft.wire import shards, zip_archive
from regraft.wire.pickle_tensors import flatten
from regraft.wire.pickle_tree import Dialect
from regraft.wire.stored_tensors import Region, chunks_of
from regraft.wire.unpickling import Call, is_pickle, unpickle_all

DIALECT = Dialect("value", "torch", ".", partial(rebuild, embedded=containers.load_embedded), is_tensor)

_MAGIC_FORMS = (containers.LEGACY_MAGIC.to_bytes(10, "little"), str(containers.LEGACY_MAGIC).encode())
_TAR_MEMBERS = (b"././@PaxHeader\0", b"sys_info\0", b"pickle\0", b"tensors\0", b"storages\0")


def matches(probe: Probe) -> bool:
    if distributed.folder_of(probe.path):
        return True
    probe = Probe(_meant(probe.path)) if probe.path.is_dir() else probe
    return _loader(probe) is not None or shards.is_index(probe)


def read(path: Path, selection: Selection) -> Source:
    no_network = ("a PyTorch file holds weights and no graph", "export the model with torch.onnx.export")
    if folder := distributed.folder_of(path):
        files, root = distributed.load(folder)
        weights, notes = flatten(root, folder, DIALECT)
        return Source("torch", files, weights, no_network=no_network, notes=notes)
    path = _meant(path)
    if shards.is_index(Probe(path)):
        return Source("torch", *shards.read_sharded(path, _read_shard), no_network=no_network)
    weights, notes = _read_file(path)
    return Source("torch", (path,), weights, no_network=no_network, notes=notes + shards.lone_shard_notes(path))


def _meant(path: Path) -> Path:
    """A folder stands for the model in it that has Hugging Face's name."""
    inside = (path / f"pytorch_model.bin{suffix}" for suffix in ("", shards.INDEX_SUFFIX))
    return next(filter(Path.is_file, inside), path)


def _loader(probe: Probe) -> Callable[[Path], containers.Loaded] | None:
    head = probe.head
    if any(map(containers.is_main_member, zip_archive.member_names(probe))):
        return containers.load_zip
    if any(magic in head[:32] for magic in _MAGIC_FORMS):
        return containers.load_all_legacy
    if head[257:262] == b"ustar" and head.startswith(_TAR_MEMBERS) and b"protocol_version" in head:
        return containers.load_tar
    if is_pickle(head) and (b"_load_from_bytes" in head or b"torch_utils.persistence" in head):
        return lambda path: containers.Loaded(unpickle_all(path))
    return None


def _read_shard(path: Path) -> Weights:
    weights, _ = _read_file(path)
    if values := weights.value_names:
        advice = "to read this shard by itself, name it and not the index"
        raise RegraftError(f"{path}: the shard holds values that are not tensors", *some(values), advice)
    return Weights(weights)


def _read_file(path: Path) -> tuple[Weights, tuple[str, ...]]:
    if (load := _loader(Probe(path))) is None:
        raise RegraftError(f"{path}: this is not a PyTorch file", AGAIN)
    loaded = load(path)
    weights, notes = flatten(_with_constants(loaded), path, DIALECT)
    if loaded.files is not None:
        weights = weights.with_extras(_Script(loaded.files))
    return weights, loaded.notes + notes


def _with_constants(loaded: containers.Loaded) -> Any:
    """Tracing and freezing turn tensors into constants, which TorchScript's code calls CONSTANTS.c0 and so on."""
    root = loaded.root
    if not loaded.constants:
        return root
    if not isinstance(root, Call) or not isinstance(root.state, dict) or not isinstance(loaded.constants, tuple):
        raise RegraftError("its TorchScript constants belong to no module", AGAIN)
    constants = {f"c{number}": constant for number, constant in enumerate(loaded.constants)}
    return replace(root, state=root.state | {"CONSTANTS": constants})


@dataclass(frozen=True)
class _Script(Extras):
    files: Mapping[str, Region]
    summary = "the TorchScript code"

    def sections(self) -> Sections:
        return {"TorchScript file": {name: digest(chunks_of(file)) for name, file in self.files.items()}}
