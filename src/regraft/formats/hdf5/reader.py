"""Open an HDF5 file, alone or inside a `.keras` archive, and list its datasets."""

import io
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from regraft.core.dtypes import STRING, Array, DType, dtype_named
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.source import Probe, Selection, Source
from regraft.core.tensor import CHUNK_BYTES, Tensor
from regraft.core.views import View
from regraft.core.weights import Weights
from regraft.formats.hdf5.attributes import Attributes, array_attributes
from regraft.formats.hdf5.keras_files import KerasFiles
from regraft.formats.hdf5.links import objects
from regraft.wire import archive, keras_names, shards
from regraft.wire.stored import InFile, Region, checked_shape, located, read_all, strings, unreadable

_MAGIC = b"\x89HDF\r\n\x1a\n"
_KERAS_MEMBER = "model.weights.h5"
_ASSETS = "assets"
_KERAS_MARKS = {"keras_version", "layer_names", "model_config", "model_weights", "layers", "vars"}
_NO_NETWORK = (
    "regraft reads only the weights of a Keras file",
    "for its graph, write a SavedModel with Keras's `model.export('folder')`, and give regraft that folder",
)


def matches(probe: Probe) -> bool:
    if shards.is_index(probe):
        return b'.h5"' in probe.head
    if (probe.path / _KERAS_MEMBER).is_file():  # a `.keras` file that was saved without its zip
        return True
    if any(probe.head.startswith(_MAGIC, offset) for offset in (0, 512, 1024, 2048, 4096)):
        return True
    names = archive.member_names(probe)
    return _KERAS_MEMBER in names or (names == ["metadata.json"] and probe.suffix == ".keras")


def read(path: Path, selection: Selection) -> Source:
    if shards.is_index(Probe(path)):
        read_shard = cache(_read_file)
        files, weights = shards.read_grouped(path, lambda shard: read_shard(shard).weights)
        parts = [read_shard(file) for file in files[1:]]
        weights = weights.with_extras(*(extras for part in parts for extras in part.weights.extras))
        names = {key: name for part in parts for key, name in part.layer_names.items()}
        return Source("keras", files, weights, no_network=_NO_NETWORK, layer_names=names)
    if path.is_dir():
        beside = [path / keras_names.CONFIG, *sorted((path / _ASSETS).rglob("*"))]
        files = tuple(filter(Path.is_file, beside))
        regions = {file.relative_to(path).as_posix(): InFile(file, 0, file.stat().st_size) for file in files}
        source = _read_file(path / _KERAS_MEMBER, regions)
        return replace(source, files=source.files + files)
    members = archive.members(path) if Probe(path).head.startswith(b"PK") else {}
    return _read_file(path, {n: m for n, m in members.items() if n.startswith((keras_names.CONFIG, f"{_ASSETS}/"))})


def _read_file(path: Path, beside: Mapping[str, Region] | None = None) -> Source:
    """`beside` are the other files of a `.keras` archive."""
    zipped = Probe(path).head.startswith(b"PK")
    store = _Zipped(path) if zipped else _Store(path)
    config = read_all(beside[keras_names.CONFIG]) if beside and keras_names.CONFIG in beside else b""
    with store.opened() as file:
        tensors = _tensors(file, store, path)
        keras = zipped or not _KERAS_MARKS.isdisjoint([*file.attrs, *file])
        names = keras_names.layer_names(file, tensors, config)
    kind, no_network = ("keras", _NO_NETWORK) if keras else ("hdf5", ())
    weights = Weights(tensors, extras=[Attributes(store.opened), *([KerasFiles(beside)] if beside else [])])
    return Source(kind, (path,), weights, no_network=no_network, notes=shards.lone_shard_notes(path), layer_names=names)


class _Store:
    """The file is open only while it is read."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, path.stat().st_size

    def check(self) -> None:
        """Verify what checksum there is around the file."""

    def _source(self) -> IO[bytes] | io.RawIOBase:
        return self.path.open("rb")

    @contextmanager
    def opened(self) -> Iterator[Any]:
        import h5py

        try:
            with self._source() as source, h5py.File(source, "r") as file:
                yield file
        except (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError) as error:
            raise RegraftError(f"HDF5 cannot read it: {error}", f"if it is truncated or damaged, {AGAIN}") from None


class _Zipped(_Store):
    def __init__(self, path: Path) -> None:
        member = archive.members(path).get(_KERAS_MEMBER)
        if member is None:
            raise RegraftError(f"{path}: the archive has no {_KERAS_MEMBER}", AGAIN)
        self.path, self.size, self._member = path, member.size, member
        self._start = 0 if member.deflated else member.start()
        if member.deflated:  # HDF5 seeks about, which a deflated stream cannot.
            self._folder = tempfile.TemporaryDirectory(prefix="regraft-")
            self.path = Path(self._folder.name, _KERAS_MEMBER)
            with self.path.open("wb") as file:
                file.writelines(chunk.data for chunk in member.read(0, member.size))

    def check(self) -> None:
        self._member.verify()

    def _source(self) -> io.RawIOBase:
        return _Window(self.path, self._start, self.size)


class _Window(io.FileIO):
    """A file that seems to begin at `start`."""

    def __init__(self, path: Path, start: int, size: int) -> None:
        super().__init__(path)
        self._start, self._size = start, size

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        base = {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self._size}[whence]
        return super().seek(self._start + base + offset) - self._start

    def tell(self) -> int:
        return super().tell() - self._start


def _tensors(file: Any, store: _Store, path: Path) -> dict[str, Tensor]:
    """The names of one dataset are tied."""
    tensors: dict[str, Tensor] = {}
    firsts: dict[Any, str] = {}
    for key, item in objects(file):
        for name, tensor in _tensors_at(key, item, store):
            if name in tensors:
                raise RegraftError(f"two tensors would both be named {name}")
            first = firsts.setdefault((key if item is None else item.id, name.removeprefix(_name(key))), name)
            tensors[name] = View.whole((path, first), located(tensor, f"{path}: {name}"))
    return tensors


def _tensors_at(key: bytes, item: Any, store: _Store) -> Iterator[tuple[str, Tensor]]:
    import h5py

    if item is None:
        yield _name(key), unreadable((), np.dtype("V1"), "it is a link that leads nowhere")
        return
    try:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            yield _name(key), _tensor(item, key, store)
        yield from array_attributes(key, item, store.opened)
    except RegraftError as error:
        raise error.within(_name(key)) from None


def _name(key: bytes) -> str:
    return key.decode(errors="backslashreplace")


def _tensor(dataset: Any, key: bytes, store: _Store) -> Tensor:
    import h5py

    shape, stored = checked_shape(dataset.shape), dataset.dtype
    if dataset.external or dataset.is_virtual:
        raise RegraftError("its values are in another file, which is not followed")
    if dataset.nbytes > store.size and not _all_written(dataset):
        raise RegraftError(f"it claims {dataset.nbytes:,} bytes, which the file does not hold", AGAIN)
    if h5py.check_string_dtype(stored):
        return Tensor(shape, STRING, stream=partial(_values, store, key, lambda a: strings(a.tolist(), a.shape)))
    if stored.kind in "biufc":
        dtype = np.dtype(stored.str).newbyteorder("=")
        return Tensor(
            shape, dtype, stream=partial(_values, store, key, lambda values: values.astype(dtype, copy=False))
        )
    # Keras stores bfloat16 as opaque bytes, and names it in an attribute.
    if stored == np.dtype("V2") and str(dataset.attrs.get("dtype")) == "bfloat16":
        half: DType = dtype_named("bfloat16")
        return Tensor(shape, half, stream=partial(_values, store, key, lambda values: values.view(half)))
    return unreadable(shape, np.dtype(f"V{stored.itemsize}"), f"its type {stored} is not a number")


def _all_written(dataset: Any) -> bool:
    """Only compressed chunks can truly be larger than their file. HDF5 would make up the missing ones."""
    if dataset.chunks is None:
        return False
    needed = math.prod(-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))
    return bool(dataset.id.get_num_chunks() == needed)


def _values(store: _Store, key: bytes, convert: Callable[[Array], Array]) -> Iterator[Array]:
    store.check()
    with store.opened() as file:
        dataset = file[key]
        for slab in _slabs(dataset.shape, dataset.dtype.itemsize, dataset.chunks):
            yield convert(dataset[slab].ravel())


def _slabs(shape: tuple[int, ...], itemsize: int, chunks: tuple[int, ...] | None) -> Iterator[tuple[Any, ...]]:
    """Selections that cover a dataset in C order. They take whole rows of chunks, so that none is inflated twice."""
    if 0 in shape:
        return
    if math.prod(shape) * itemsize <= CHUNK_BYTES or not shape:
        yield (...,)
        return
    height = chunks[0] if chunks else 1
    rows = CHUNK_BYTES // (math.prod(shape[1:]) * itemsize)
    if rows == 0 and height == 1:
        for row in range(shape[0]):
            yield from ((row, *rest) for rest in _slabs(shape[1:], itemsize, chunks and chunks[1:]))
    else:
        step = max(1, rows // height) * height
        yield from ((slice(start, start + step),) for start in range(0, shape[0], step))
