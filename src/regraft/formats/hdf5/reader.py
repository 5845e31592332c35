"""List the datasets of an HDF5 file."""

from pathlib import Path

from regraft.core.source import Selection, Source
from regraft.wire.shards import lone_shard_notes


def read(path: Path, selection: Selection) -> Source:
    from regraft.wire.hdf5.weight_files import read_weights

    found = read_weights(path)
    return Source("hdf5", found.files, found.weights, notes=lone_shard_notes(path), layer_names=found.layer_names)
