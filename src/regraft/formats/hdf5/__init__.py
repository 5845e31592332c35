"""HDF5: Keras's `.h5`, `.weights.h5` and `.keras`, and any other file of datasets, such as Caffe's.

A tensor is named by its dataset's path, and optimiser state is included. Nothing outside the file is ever opened: links
to other files and datasets that are stored elsewhere are refused. HDF5 has checksums only where its writer asked for
them; the zip around a `.keras` file always has one.
"""

from regraft.formats.hdf5.reader import read
from regraft.formats.record import Format, Reader
from regraft.wire.hdf5 import is_hdf5

FORMAT = Format(
    "hdf5",
    reader=Reader(
        "Keras",
        is_hdf5,
        read,
        kernels=None,
        keeps_order=False,
        suffixes=(".h5", ".keras"),
        find_models=None,
        variants=("keras",),
    ),
    graphs=None,
    writer=None,
)
