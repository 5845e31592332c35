"""HDF5 files, alone, in shards or in a `.keras` archive. `weight_files` reads them, and imports h5py."""

from regraft.core.source import Probe
from regraft.wire import shards, zip_archive

KERAS_MEMBER = "model.weights.h5"
_MAGIC = b"\x89HDF\r\n\x1a\n"


def is_hdf5(probe: Probe) -> bool:
    if shards.is_index(probe):
        return b'.h5"' in probe.head
    if (probe.path / KERAS_MEMBER).is_file():  # a `.keras` file that was saved without its zip
        return True
    if any(probe.head.startswith(_MAGIC, offset) for offset in (0, 512, 1024, 2048, 4096)):
        return True
    names = zip_archive.member_names(probe)
    return KERAS_MEMBER in names or (names == ["metadata.json"] and probe.suffix == ".keras")
