"""List the datasets of an HDF5 file."""

from pathlib import Path

from regraft.core.source import Selection, Source
from regraft.wire.shards import lone_shard_notes

_NO_NETWORK = (
    "regraft reads only the weights of a Keras file",
    "for its graph, write a SavedModel with Keras's `model.export('folder')`, and give regraft that folder",
)


def read(path: Path, selection: Selection) -> Source:
    from regraft.wire.hdf5.weight_files import read_weights

    found, notes = read_weights(path), lone_shard_notes(path)
    kind, no_network = ("keras", _NO_NETWORK) if found.is_keras else ("hdf5", ())
    return Source(kind, found.files, found.weights, no_network=no_network, notes=notes, layer_names=found.layer_names)
