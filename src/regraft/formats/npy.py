"""`.npy`: one array, or a dict that `np.save` has pickled, as caffe-tensorflow and tensorpack write.

Dict keys and list positions are joined with `/`. A dict loads with `np.load(path, allow_pickle=True).item()`.
"""

from pathlib import Path

import numpy as np

from regraft.core import progress
from regraft.core.dtypes import STRING, DType
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.source import Probe, Selection, Source
from regraft.core.staging import Stage
from regraft.core.tensor import Tensor, located
from regraft.core.weights import Weights
from regraft.formats.record import Format, Reader, WeightWriter
from regraft.wire.npy_file import MAGIC, decode_header, pickled_array, pickled_file, plain_file
from regraft.wire.pickle_copies import refilled
from regraft.wire.pickle_tensors import NUMPY, flatten
from regraft.wire.pickle_tree import Leaf, Tree
from regraft.wire.pickled_arrays import is_foreign
from regraft.wire.pickling import Parts
from regraft.wire.stored_tensors import LONE_NAME, InFile, numpy_layout
from regraft.wire.streaming import write_all
from regraft.wire.unpickling import unpickle


def matches(probe: Probe) -> bool:
    return probe.head.startswith(MAGIC)


def read(path: Path, selection: Selection) -> Source:
    header = decode_header(Probe(path).head)
    if header.dtype == STRING:
        with path.open("rb") as file:
            file.seek(header.size)
            weights, notes = flatten(unpickle(file, path), path, NUMPY)
            _refuse_more(path, path.stat().st_size - file.tell())
        return Source("npy", (path,), weights, notes=notes)
    values = InFile(path, header.size, path.stat().st_size - header.size)
    tensor = numpy_layout(values, 0, header.shape, header.dtype, header.fortran)
    _refuse_more(path, values.size - tensor.size * header.dtype.itemsize)
    lone = Tree(NUMPY, Leaf(LONE_NAME, tensor), {}, {LONE_NAME: (LONE_NAME,)})
    return Source("npy", (path,), Weights({LONE_NAME: located(tensor, str(path))}, extras=[lone]))


def _refuse_more(path: Path, extra: int) -> None:
    if extra:
        raise RegraftError(f"{path}: {extra:,} bytes follow the array", f"it holds several, or is damaged: {AGAIN}")


def holds(dtype: DType) -> bool:
    return dtype.type is not np.void


def write(weights: Weights, stage: Stage) -> list[str]:
    with progress.task("writing", weights.nbytes) as advance, stage.path().open("wb") as file:
        write_all(file.write, _parts(weights, advance))
    foreign = sorted({dtype.name for dtype in {tensor.dtype for tensor in weights.values()} if is_foreign(dtype)})
    return [f"loading it needs the ml_dtypes package, for {', '.join(foreign)}"] if foreign else []


def _parts(weights: Weights, advance: progress.Advance) -> Parts:
    """One array stays one, and does not become a dict."""
    tree = weights.extras_of(Tree, NUMPY.format)
    if tree and isinstance(tree.root, Leaf) and list(weights) == [LONE_NAME]:
        tensor, given = weights[LONE_NAME], tree.root.given
        if not is_foreign(tensor.dtype) and (tensor.dtype != STRING or isinstance(given, Tensor)):
            return plain_file(LONE_NAME, tensor, given, advance)[1]
    return pickled_file(*refilled(weights, NUMPY, lambda name, given: pickled_array(weights[name], given, advance)))


FORMAT = Format(
    "npy",
    reader=Reader("NumPy", matches, read, kernels=None, keeps_order=False, suffixes=(".npy",), find_models=None),
    graphs=None,
    writer=WeightWriter(suffixes=(".npy",), write=write, holds=holds),
)
