"""The folders of `torch.distributed.checkpoint`.

The pickle `.metadata` lists each tensor's type, shape and chunks, and where in the `.distcp` files each chunk lies. A
chunk is a whole `torch.save` archive, and so is each value that is no tensor. Chunks are opened when they are read.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from regraft.core.dtypes import Array, DType
from regraft.core.errors import AGAIN, RegraftError, within
from regraft.core.file_listing import Group, Listing
from regraft.core.source import Probe
from regraft.core.tensor import Tensor
from regraft.formats.pytorch import containers
from regraft.formats.pytorch.pickled_objects import rebuild, torch_dtype
from regraft.wire import shards
from regraft.wire.pickle_tensors import MAX_DEPTH
from regraft.wire.sliced_tensors import Slice, assembled
from regraft.wire.stored_tensors import InFile, checked_shape, unreadable
from regraft.wire.unpickling import Call, unpickle_all

METADATA = ".metadata"
_SUFFIX = ".distcp"

Shape = tuple[int, ...]
Places = dict[tuple[str, Shape | None], InFile]  # by a value's name and its chunk's offsets


def folder_of(path: Path) -> Path | None:
    """The checkpoint that a folder, its `.metadata` or one of its shards stands for."""
    folder = path.parent if path.is_file() and (path.name == METADATA or path.suffix.lower() == _SUFFIX) else path
    return folder if b"state_dict_metadata" in Probe(folder / METADATA).head else None


def find_models(listing: Listing) -> Iterator[Group]:
    if not listing.writes_graphs:
        taken = listing.take(lambda file: file.suffix == _SUFFIX and folder_of(file.path) is not None)
        for folder in dict.fromkeys(file.path.parent for file in taken):
            yield Group(folder, (folder,), folder.resolve().name)


def load(folder: Path) -> tuple[tuple[Path, ...], object]:
    """Its files, and the state dict as it was given to `save`, with lazy tensors in it."""
    try:
        fields = unpickle_all(folder / METADATA).state
        places = _places(folder, fields["storage_data"])
        keys, root = fields.get("planner_data") or {}, _Nest()
        for name, item in fields["state_dict_metadata"].items():
            with within(name):
                is_plain = item.name == "BytesStorageMetadata"
                value = _saved(places[name, None]) if is_plain else _tensor(name, item, places)
                root.put(keys.get(name, (name,)), value)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise RegraftError(f"{folder / METADATA}: it is damaged, or lacks the place of a tensor", AGAIN) from None
    return (folder / METADATA, *dict.fromkeys(place.path for place in places.values())), root.finished()


def _places(folder: Path, stored: dict[Call, Call]) -> Places:
    places: Places = {}
    sizes: dict[str, int] = {}
    for index, info in stored.items():
        name, offsets, file = index.state["fqn"], index.state.get("offset"), info.state["relative_path"]
        if info.state.get("transform_descriptors"):
            raise RegraftError(
                f"{name} is stored through {info.state['transform_descriptors']}, which is not supported"
            )
        if file not in sizes:
            if not shards.stays_inside(file):
                raise RegraftError(f"the shard {file} lies outside the checkpoint's folder")
            shards.check_part(folder / file, f"{METADATA} says that it holds {name}")
            sizes[file] = (folder / file).stat().st_size
        start, size = int(info.state["offset"]), int(info.state["length"])
        if not 0 <= start <= start + size <= sizes[file]:
            raise RegraftError(f"{folder / file}: the file is truncated, and ends before {name} does", AGAIN)
        places[name, None if offsets is None else _shape(offsets)] = InFile(folder / file, start, size)
    return places


def _shape(size: Call | Shape) -> Shape:
    return checked_shape(size.args[0] if isinstance(size, Call) else size)


def _saved(place: InFile) -> object:
    return containers.load_zip(place.path, place).root


def _tensor(name: str, item: Call, places: Places) -> Tensor:
    properties, shape = item.state["properties"].state, _shape(item.state["size"])
    kind = (properties["dtype"] if isinstance(properties, dict) else properties[0]).name
    if (dtype := torch_dtype(kind)).type is np.void:
        return unreadable(shape, dtype, f"the type torch.{kind} is not supported")
    boxes = [(_shape(chunk.state["offsets"]), _shape(chunk.state["sizes"])) for chunk in item.state["chunks"]]
    slices = [Slice(start, _chunk(places[name, start], sizes, dtype)) for start, sizes in boxes if math.prod(sizes)]
    return assembled(shape, dtype, slices)


def _chunk(place: InFile, shape: Shape, dtype: DType) -> Tensor:
    if math.prod(shape) * dtype.itemsize > place.size:
        raise RegraftError("a chunk claims more bytes than the file holds", AGAIN)

    def stream() -> Iterator[Array]:
        value = _saved(place)
        for _ in range(MAX_DEPTH):
            value = value if isinstance(value, Tensor) else rebuild(value, containers.load_embedded)
        if not isinstance(value, Tensor) or (value.shape, value.dtype) != (shape, dtype):
            raise RegraftError(f"{place.path.name} holds another tensor than {METADATA} says", AGAIN)
        return value.chunks()

    return Tensor(shape, dtype, stream=stream)


class _Nest(dict[Any, Any]):
    """Containers made from the keys that lead to each value. An integer key is a position in a list."""

    def put(self, keys: Sequence[str | int], value: object) -> None:
        if len(keys) > MAX_DEPTH:
            raise RegraftError(f"containers are nested more than {MAX_DEPTH} deep")
        if len(keys) > 1:
            self.setdefault(keys[0], _Nest()).put(keys[1:], value)
        elif self.setdefault(keys[0], value) is not value:
            raise RegraftError("two values have this name")

    def finished(self) -> object:
        items = {key: item.finished() if isinstance(item, _Nest) else item for key, item in self.items()}
        is_list = bool(items) and items.keys() == set(range(len(items)))
        return [items[index] for index in range(len(items))] if is_list else items
