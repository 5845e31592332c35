"""HDF5: any file of datasets that is not Keras's, such as Caffe's.

A tensor is named by its dataset's path. Nothing outside the file is ever opened: links to other files and datasets that
are stored elsewhere are refused. HDF5 has checksums only where its writer asked for them.
"""

from regraft.formats.hdf5.reader import read
from regraft.formats.record import Format, Reader
from regraft.wire.hdf5 import is_hdf5

FORMAT = Format(
    "hdf5",
    reader=Reader("HDF5", is_hdf5, read, kernels=None, keeps_order=False, suffixes=(".h5",), find_models=None),
    graphs=None,
    writer=None,
)
