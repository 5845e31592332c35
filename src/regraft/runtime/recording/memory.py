"""Which name each tensor of a running module has, when tensors share storage and are changed in place.

A tensor is known by its storage and its place in it. Recorded values stay in the module's own memory, and are copied
only just before an op writes there.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from regraft.core.dtypes import Array
from regraft.runtime.recording.tensors import TorchTensor, is_plain, plain

_MOST_WORK = 10_000  # with more, NumPy takes two views to overlap


class StorageRange(NamedTuple):
    """Where a tensor lies in its storage, in bytes."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: TorchTensor) -> "StorageRange":
        if not is_plain(tensor):
            return cls(0, (), (), torch.uint8)
        size = tensor.element_size()
        steps = tuple(size * step * (length > 1) for length, step in zip(tensor.shape, tensor.stride(), strict=True))
        return cls(size * tensor.storage_offset(), tuple(tensor.shape), steps, tensor.dtype)

    @property
    def end(self) -> int:
        last = sum((length - 1) * step for length, step in zip(self.shape, self.strides, strict=True))
        return self.offset + (last + self.dtype.itemsize if math.prod(self.shape) else 0)

    def overlaps(self, other: "StorageRange") -> bool:
        """The columns of one matrix lie between each other, and share nothing."""
        if self == other or not (self.offset < other.end and other.offset < self.end):
            return self == other and self.offset < self.end
        storage = np.empty(max(self.end, other.end), np.uint8)  # never touched
        ours, theirs = (
            np.ndarray(x.shape, f"V{x.dtype.itemsize}", storage, x.offset, x.strides) for x in (self, other)
        )
        return np.may_share_memory(ours, theirs, max_work=_MOST_WORK)  # type: ignore[arg-type]


class Named(NamedTuple):
    view: StorageRange
    name: str


@dataclass
class _Storage:
    """`owner` is kept alive, so that its id is not used again. Each view has a name, and a count of the writes seen."""

    owner: object
    names: dict[StorageRange, tuple[str, int]] = field(default_factory=dict)
    writes: list[Named] = field(default_factory=list)
    held: list[str] = field(default_factory=list)


class Memory:
    """`values` are the tensors as they were when they got their names."""

    def __init__(self) -> None:
        self.values: dict[str, TorchTensor] = {}
        self._storages: dict[Hashable, _Storage] = {}

    def history(self, tensor: TorchTensor) -> list[Named]:
        """The tensor's last name, then what has been written over it since. It is empty for a tensor never seen."""
        storage, view = self._storage(tensor), StorageRange.of(tensor)
        if view not in storage.names:
            return []
        name, seen = storage.names[view]
        return [Named(view, name), *(write for write in storage.writes[seen:] if write.view.overlaps(view))]

    def bind(self, tensor: TorchTensor, name: str, written: bool = False) -> None:
        """A view that is taken twice keeps its first name."""
        storage, view = self._storage(tensor), StorageRange.of(tensor)
        if written:
            storage.writes.append(Named(view, name))
        if len(self.history(tensor)) != 1:
            storage.names[view] = name, len(storage.writes)

    def hold(self, tensor: TorchTensor, name: str) -> None:
        self.values[name] = plain(tensor)
        if is_plain(tensor):
            self._storage(tensor).held.append(name)

    def protect(self, tensor: TorchTensor) -> None:
        """Before a write: move the values that lie in this tensor's storage to a copy of it."""
        storage = self._storage(tensor)
        held = [name for name in storage.held if self.values[name].untyped_storage() is storage.owner]
        copy = tensor.untyped_storage().clone() if held else None
        for name in held:
            old = self.values[name]
            self.values[name] = old.new_empty(0).set_(copy, old.storage_offset(), old.shape, old.stride())
        storage.held.clear()

    def _storage(self, tensor: TorchTensor) -> _Storage:
        owner = tensor.untyped_storage() if is_plain(tensor) else tensor
        if id(owner) not in self._storages:
            self._storages[id(owner)] = _Storage(owner)
        return self._storages[id(owner)]


def overwritten(views: Sequence[StorageRange], arrays: Sequence[Array]) -> list[Array]:
    """The first of these views of one storage, after each in turn has been given its array."""
    storage = np.zeros(max(view.end for view in views), np.uint8)
    places = [
        np.ndarray(view.shape, array.dtype, storage, view.offset, view.strides)
        for view, array in zip(views, arrays, strict=True)
    ]
    for place, array in zip(places, arrays, strict=True):
        place[...] = array
    return [places[0].copy()]
