"""The datasets of an HDF5 file as lazy tensors, each named by its path."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from regraft.core.dtypes import STRING, Array, dtype_named
from regraft.core.errors import AGAIN, RegraftError, within
from regraft.core.tensor import Tensor, located, slabs
from regraft.core.views import View
from regraft.wire.hdf5.attributes import array_attributes
from regraft.wire.hdf5.container import Container, objects
from regraft.wire.stored_tensors import checked_shape, strings, unreadable


def tensors_of(file: h5py.File, container: Container, path: Path) -> dict[str, Tensor]:
    """The names of one dataset are tied."""
    tensors: dict[str, Tensor] = {}
    firsts: dict[object, str] = {}
    for key, item in objects(file):
        for name, tensor in _tensors_at(key, item, container):
            if name in tensors:
                raise RegraftError(f"two tensors would both be named {name}")
            first = firsts.setdefault((key if item is None else item.id, name.removeprefix(_name(key))), name)
            tensors[name] = View.whole((path, first), located(tensor, f"{path}: {name}"))
    return tensors


def _tensors_at(key: bytes, item: h5py.HLObject | None, container: Container) -> Iterator[tuple[str, Tensor]]:
    if item is None:
        yield _name(key), unreadable((), np.dtype("V1"), "it is a link that leads nowhere")
        return
    with within(_name(key)):
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            yield _name(key), _tensor(item, key, container)
        yield from array_attributes(key, item, container)


def _name(key: bytes) -> str:
    return key.decode(errors="backslashreplace")


def _tensor(dataset: h5py.Dataset, key: bytes, container: Container) -> Tensor:
    shape, stored = checked_shape(dataset.shape), dataset.dtype
    if dataset.external or dataset.is_virtual:
        raise RegraftError("its values are in another file, which is not followed")
    if dataset.nbytes > container.size and not _all_written(dataset):
        raise RegraftError(f"it claims {dataset.nbytes:,} bytes, which the file does not hold", AGAIN)
    values = partial(_values, container, key)
    if h5py.check_string_dtype(stored):
        return Tensor(shape, STRING, stream=lambda: (strings(slab.tolist(), slab.shape) for slab in values()))
    if stored.kind in "biufc":
        dtype = np.dtype(stored.str).newbyteorder("=")
        return Tensor(shape, dtype, stream=lambda: (slab.astype(dtype, copy=False) for slab in values()))
    # Keras stores bfloat16 as opaque bytes, and names it in an attribute.
    if stored == np.dtype("V2") and str(dataset.attrs.get("dtype")) == "bfloat16":
        half = dtype_named("bfloat16")
        return Tensor(shape, half, stream=lambda: (slab.view(half) for slab in values()))
    return unreadable(shape, np.dtype(f"V{stored.itemsize}"), f"its type {stored} is not a number")


def _all_written(dataset: h5py.Dataset) -> bool:
    """Only compressed chunks can truly be larger than their file. HDF5 would make up the missing ones."""
    if dataset.chunks is None:
        return False
    needed = math.prod(-(-size // step) for size, step in zip(dataset.shape, dataset.chunks, strict=True))
    return bool(dataset.id.get_num_chunks() == needed)


def _values(container: Container, key: bytes) -> Iterator[Array]:
    container.check()
    with container.opened() as file:
        dataset = file[key]
        for slab in slabs(dataset.shape, dataset.dtype.itemsize, dataset.chunks):
            yield dataset[slab].ravel()
