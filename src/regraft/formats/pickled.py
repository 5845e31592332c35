"""A plain pickle of NumPy arrays: one from `ndarray.dump`, or dicts and lists of them, named as in a `.npy` file.

Several pickles in one file are read as a list.
"""

from pathlib import Path

from regraft.core.source import Probe, Selection, Source
from regraft.formats.record import Format, Reader
from regraft.wire.pickle_tensors import NUMPY, flatten
from regraft.wire.unpickling import is_pickle, unpickle_all


def matches(probe: Probe) -> bool:
    return is_pickle(probe.head)


def read(path: Path, selection: Selection) -> Source:
    weights, notes = flatten(unpickle_all(path), path, NUMPY)
    return Source("pickle", (path,), weights, notes=notes)


FORMAT = Format(
    "pickle",
    reader=Reader("NumPy", matches, read, kernels=None, keeps_order=False, suffixes=(), find_models=None),
    graphs=None,
    writer=None,
)
