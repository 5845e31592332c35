"""Tell PyTorch's containers apart, and name the tensors in them."""

from functools import partial
from pathlib import Path

from regraft.core.errors import AGAIN, RegraftError
from regraft.core.source import Probe, Selection, Source
from regraft.core.weights import Weights
from regraft.formats.pytorch import containers
from regraft.formats.pytorch.rebuilding import rebuild
from regraft.wire import archive, shards
from regraft.wire.flattening import flatten
from regraft.wire.stored import InFile
from regraft.wire.unpickling import is_pickle, unpickle

_MAGIC_FORMS = (containers.LEGACY_MAGIC.to_bytes(10, "little"), str(containers.LEGACY_MAGIC).encode())
_TAR_MEMBERS = (b"././@PaxHeader\0", b"sys_info\0", b"pickle\0", b"tensors\0", b"storages\0")


def matches(probe: Probe) -> bool:
    probe = Probe(_meant(probe.path)) if probe.path.is_dir() else probe
    return _container(probe) is not None or shards.is_index(probe)


def read(path: Path, selection: Selection) -> Source:
    no_network = ("a PyTorch file holds weights and no graph", "export the model with torch.onnx.export")
    path = _meant(path)
    if shards.is_index(Probe(path)):
        return Source("torch", *shards.read_sharded(path, lambda shard: _read_file(shard)[0]), no_network=no_network)
    weights, notes = _read_file(path)
    return Source("torch", (path,), weights, no_network=no_network, notes=notes + shards.lone_shard_notes(path))


def _meant(path: Path) -> Path:
    """A folder stands for the model in it that has Hugging Face's name."""
    inside = (path / f"pytorch_model.bin{suffix}" for suffix in ("", shards.INDEX_SUFFIX))
    return next(filter(Path.is_file, inside), path)


def _container(probe: Probe) -> str | None:
    head = probe.head
    if any(map(containers.is_main_member, archive.member_names(probe))):
        return "zip"
    if any(magic in head[:32] for magic in _MAGIC_FORMS):
        return "legacy"
    if head[257:262] == b"ustar" and head.startswith(_TAR_MEMBERS) and b"protocol_version" in head:
        return "tar"
    if is_pickle(head) and (b"_load_from_bytes" in head or b"torch_utils.persistence" in head):
        return "pickle"
    return None


def _read_file(path: Path) -> tuple[Weights, tuple[str, ...]]:
    notes: tuple[str, ...] = ()
    with path.open("rb") as file:
        match _container(Probe(path)):
            case "zip":
                root, notes = containers.load_zip(path)
            case "legacy":
                root = containers.load_legacy(file, InFile(path, 0, path.stat().st_size))
            case "tar":
                root = containers.load_tar(path)
            case "pickle":
                root = unpickle(file, path)
            case _:
                raise RegraftError(f"{path}: this is not a PyTorch file", AGAIN)
    weights, left_out = flatten(root, path, ".", partial(rebuild, embedded=containers.load_embedded))
    return weights, notes + left_out
