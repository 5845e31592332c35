"""HDF5: any file of datasets that is not Keras's, such as Caffe's.

A tensor is named by its dataset's path. Nothing outside the file is ever opened: links to other files and datasets that
are stored elsewhere are refused. HDF5 has checksums only where its writer asked for them.
"""

from pathlib import Path

from regraft.core.source import Selection, Source
from regraft.formats.record import Format, Reader
from regraft.wire.hdf5 import is_hdf5
from regraft.wire.shards import lone_shard_notes


def read(path: Path, selection: Selection) -> Source:
    from regraft.wire.hdf5.weight_files import read_weights

    found = read_weights(path)
    return Source("hdf5", found.files, found.weights, notes=lone_shard_notes(path), layer_names=found.layer_names)


FORMAT = Format(
    "hdf5",
    reader=Reader("HDF5", is_hdf5, read, kernels=None, keeps_order=False, suffixes=(".h5",), find_models=None),
    graphs=None,
    writer=None,
)
