"""HDF5's attributes, named `PATH@NAME`. An array of numbers is a tensor, and any other is metadata, for `diff`."""

from collections.abc import Iterator
from dataclasses import dataclass

import h5py
import numpy as np

from regraft.core.dtypes import Array
from regraft.core.extras import Extras, Sections, brief
from regraft.core.tensor import Tensor
from regraft.wire.hdf5.container import Container, objects
from regraft.wire.stored_tensors import checked_shape


def array_attributes(path: bytes, item: h5py.HLObject, container: Container) -> Iterator[tuple[str, Tensor]]:
    for key in item.attrs:
        stored = item.attrs.get_id(key)
        if _is_array(stored):
            yield _name(path, key), _tensor(path, key, stored, container)


@dataclass(frozen=True)
class Attributes(Extras):
    container: Container

    def sections(self) -> Sections:
        with self.container.opened() as file:
            values = {
                _name(path, key): _text(item.attrs[key])
                for path, item in objects(file)
                if item is not None
                for key in item.attrs
                if not _is_array(item.attrs.get_id(key))
            }
        return {"attribute": values}


def _is_array(stored: h5py.h5a.AttrID) -> bool:
    return bool(stored.shape) and 0 not in stored.shape and stored.dtype.kind in "biufc"


def _tensor(path: bytes, key: str, stored: h5py.h5a.AttrID, container: Container) -> Tensor:
    dtype = np.dtype(stored.dtype.str).newbyteorder("=")

    def load() -> Array:
        with container.opened() as file:
            return np.asarray(file[path or b"/"].attrs[key], dtype)

    return Tensor(checked_shape(stored.shape), dtype, load)


def _name(path: bytes, key: str | bytes) -> str:
    name = key if isinstance(key, bytes) else key.encode(errors="surrogateescape")
    return (path + b"@" + name).decode(errors="backslashreplace")


def _text(value: object) -> str:
    """Older versions of h5py wrote bytes where newer ones write text."""
    items = np.asarray(value).ravel().tolist()
    return brief(", ".join(repr(i.decode(errors="backslashreplace") if isinstance(i, bytes) else i) for i in items))
