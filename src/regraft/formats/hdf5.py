"""HDF5: Keras's `.h5`, `.weights.h5` and `.keras`, and any other file of datasets, such as Caffe's.

A tensor is named by its dataset's path, and optimiser state is included. Nothing outside the file is ever opened: links
to other files and datasets that are stored elsewhere are refused. HDF5 has checksums only where its writer asked for
them; the zip around a `.keras` file always has one.
"""

import io
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from regraft.core.dtypes import STRING, Array, DType, dtype_named
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.source import Probe, Selection, Source
from regraft.core.tensor import CHUNK_BYTES, Tensor
from regraft.core.weights import Weights
from regraft.wire import archive, shards
from regraft.wire.stored import checked_shape, located, strings, unreadable

_MAGIC = b"\x89HDF\r\n\x1a\n"
_KERAS_MEMBER = "model.weights.h5"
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
        files, weights = shards.read_grouped(path, lambda shard: _read_file(shard).weights)
        return Source("keras", files, weights, no_network=_NO_NETWORK)
    return _read_file(path / _KERAS_MEMBER if path.is_dir() else path)


def _read_file(path: Path) -> Source:
    zipped = Probe(path).head.startswith(b"PK")
    store = _Zipped(path) if zipped else _Store(path)
    with store.opened() as file:
        tensors = {name: located(tensor, f"{path}: {name}") for name, tensor in _datasets(file, store)}
        keras = zipped or not _KERAS_MARKS.isdisjoint([*file.attrs, *file])
    kind, no_network = ("keras", _NO_NETWORK) if keras else ("hdf5", ())
    return Source(kind, (path,), Weights(tensors), no_network=no_network, notes=shards.lone_shard_notes(path))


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


def _datasets(file: Any, store: _Store) -> Iterator[tuple[str, Tensor]]:
    import h5py

    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda key, link: links.append((key, link.type)), info=True)
    for key, kind in links:
        name = key.decode(errors="backslashreplace")
        if kind not in (h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT):
            raise RegraftError(f"{name} is a link to another file, which is not followed")
        if kind == h5py.h5l.TYPE_HARD and isinstance(item := file[key], h5py.Dataset) and item.shape is not None:
            try:
                yield name, _tensor(item, key, store)
            except RegraftError as error:
                raise error.within(name) from None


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
