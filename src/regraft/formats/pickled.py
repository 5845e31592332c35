"""A plain pickle of NumPy arrays: one from `ndarray.dump`, or dicts and lists of them, named as in a `.npy` file."""

from pathlib import Path

from regraft.core.source import Probe, Selection, Source
from regraft.wire.flattening import flatten
from regraft.wire.pickled_arrays import as_array
from regraft.wire.unpickling import is_pickle, unpickle


def matches(probe: Probe) -> bool:
    return is_pickle(probe.head)


def read(path: Path, selection: Selection) -> Source:
    with path.open("rb") as file:
        weights, notes = flatten(unpickle(file, path), path, "/", as_array)
        if file.read(1):
            notes += ("only the first pickle was read, and more follows it",)
    return Source("pickle", (path,), weights, notes=notes)
