"""The three containers of `torch.save`. Each gives the unpickled object, with its storages found and not read.

zip     since 1.6: `data.pkl`, and a member for each storage. Only this one has checksums.
legacy  five pickles (a magic number, a version, the system, the object, the storages' keys), then each storage.
tar     the first releases, and torchvision's first models: the members `storages`, `tensors` and `pickle`.
"""

import io
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from regraft.core.errors import AGAIN, RegraftError
from regraft.core.tensor import Tensor
from regraft.formats.pytorch.storages import Storage, damaged, storage_dtype
from regraft.wire import zip_archive
from regraft.wire.pickled_arrays import region_of
from regraft.wire.stored_tensors import MAX_AXES, InFile, InMemory, Region, read_all
from regraft.wire.unpickling import unpickle

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


class Loaded(NamedTuple):
    """`constants` and `files` are TorchScript's: the tensors that its code names, and its code and extra files."""

    root: Any
    notes: tuple[str, ...] = ()
    constants: Any = ()
    files: Mapping[str, Region] | None = None


def load_zip(path: Path, within: InFile | None = None) -> Loaded:
    members = zip_archive.members(path, within)
    main = next((member for name, member in members.items() if is_main_member(name)), None)
    if main is None:
        raise RegraftError(f"{path}: the archive has no data.pkl", AGAIN)
    folder, notes = main.name.removesuffix("data.pkl"), []
    if not any(member.crc for member in members.values()):
        notes.append("it was saved without checksums, so damage to its values would not be noticed")
        for member in members.values():
            member.has_checksum = False
    order = members.get(f"{folder}byteorder")
    swapped = order is not None and read_all(order) == b"big"

    def load(part: str) -> Any:
        def storage(key: object) -> Any:
            match key:
                case ("storage", kind, str(name), _, _):
                    if f"{folder}{part}/{name}" not in members:
                        raise RegraftError(f"{path}: the zip member {folder}{part}/{name} is missing", AGAIN)
                    return Storage(storage_dtype(kind), members[f"{folder}{part}/{name}"], swapped=swapped)
            return _source_reference(key)

        return unpickle(io.BytesIO(read_all(members[f"{folder}{part}.pkl"])), persistent=storage)

    if f"{folder}constants.pkl" not in members:
        return Loaded(load("data"), tuple(notes))
    inside = {name.removeprefix(folder): member for name, member in members.items()}
    files = {name: m for name, m in inside.items() if name.startswith(("code/", "extra/")) and ".debug_pkl" not in name}
    return Loaded(load("data"), tuple(notes), load("constants"), files)


def is_main_member(name: str) -> bool:
    return name.endswith("/data.pkl") and name.count("/") == 1


def load_legacy(file: BinaryIO, whole: InFile | InMemory) -> Any:
    """`file` is at the start of `whole`."""
    users: dict[Any, list[Storage]] = {}

    def storage(key: object) -> Any:
        match key:
            case ("storage", kind, str() | int() as name, _, _, *rest):
                made = Storage(storage_dtype(kind))
                match rest:
                    case [(_, int(offset), _)] if offset >= 0:
                        made.start = offset * made.dtype.itemsize
                users.setdefault(name, []).append(made)
                return made
        return _source_reference(key)

    path = whole.path if isinstance(whole, InFile) else None
    magic, _, _, root, names = (unpickle(file, path, storage) for _ in range(5))
    if magic != LEGACY_MAGIC or not isinstance(names, list):
        raise damaged()
    for name in names:
        if not isinstance(name, str | int) or name not in users:
            raise damaged()
        region = _values(file, whole, users[name][0].dtype.itemsize)
        for user in users[name]:
            user.region = region
    return root


def load_all_legacy(path: Path) -> Loaded:
    """Several, from one `torch.save` after another to an open file, come as a list."""
    found, whole = [], InFile(path, 0, path.stat().st_size)
    with path.open("rb") as file:
        while file.tell() < whole.size:
            found.append(load_legacy(file, whole))
    return Loaded(found[0] if len(found) == 1 else found)


def load_embedded(data: object) -> Any:
    """`pickle.dump` saves each storage as the bytes of a legacy file."""
    if isinstance(data, InFile):
        with data.path.open("rb") as file:
            file.seek(data.start)
            return load_legacy(file, data)
    content = read_all(region_of(data))
    return load_legacy(io.BytesIO(content), InMemory(content))


def load_tar(path: Path) -> Loaded:
    import tarfile

    try:
        with tarfile.open(path, "r:") as tar:
            parts = [tar.getmember(name) for name in ("storages", "tensors", "pickle")]
    except (tarfile.TarError, KeyError, ValueError):
        raise RegraftError(f"{path}: the tar archive is truncated or damaged", AGAIN) from None
    with path.open("rb") as file:
        try:
            file.seek(parts[0].offset_data)
            storages = _tar_storages(file, InFile(path, parts[0].offset_data, parts[0].size))
            file.seek(parts[1].offset_data)
            objects = storages | _tar_tensors(file, storages)
        except (TypeError, ValueError, KeyError, struct.error):
            raise damaged() from None
        file.seek(parts[2].offset_data)
        return Loaded(unpickle(file, path, lambda key: key[0] if isinstance(key, tuple) else objects[int(key)]))


def _tar_storages(file: BinaryIO, member: InFile) -> dict[int, Any]:
    storages = {}
    for _ in range(unpickle(file)):
        key, _, kind = unpickle(file)
        dtype = storage_dtype(kind)
        storages[int(key)] = Storage(dtype, _values(file, member, dtype.itemsize))
    for key, parent, offset, _ in unpickle(file):
        root = storages[int(parent)]
        if int(offset) < 0:
            raise damaged()
        storages[int(key)] = Storage(root.dtype, root.region, root.start + int(offset) * root.dtype.itemsize)
    return storages


def _tar_tensors(file: BinaryIO, storages: dict[int, Storage]) -> dict[int, Tensor]:
    tensors = {}
    for _ in range(unpickle(file)):
        key, storage, _ = unpickle(file)
        (rank,) = struct.unpack("<I4x", file.read(8))
        if rank > MAX_AXES:
            raise damaged()
        *numbers, offset = struct.unpack(f"<{2 * rank + 1}q", file.read(16 * rank + 8))
        tensors[int(key)] = storages[int(storage)].view(offset, numbers[:rank], numbers[rank:])
    return tensors


def _values(file: BinaryIO, whole: InFile | InMemory, itemsize: int) -> Region:
    """Step over a storage: its count of elements, then their bytes."""
    count = file.read(8)
    start, size = file.tell(), int.from_bytes(count, "little") * itemsize
    if len(count) < 8 or start + size > whole.size + (whole.start if isinstance(whole, InFile) else 0):
        raise RegraftError(f"the file is truncated: the storage at byte {start:,} does not fit in it", AGAIN)
    file.seek(start + size)
    return InFile(whole.path, start, size) if isinstance(whole, InFile) else InMemory(whole.data[start : start + size])


def _source_reference(key: object) -> Any:
    """An old file refers to a module's class together with its source text, which is ignored."""
    match key:
        case ("module", kind, *_):
            return kind
    raise damaged()
