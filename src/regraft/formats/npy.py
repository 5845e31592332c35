"""`.npy`: one array, or a dict that `np.save` has pickled, as caffe-tensorflow and tensorpack write.

Dict keys and list positions are joined with `/`. What is written loads with `np.load(path, allow_pickle=True).item()`.
"""

from pathlib import Path
from typing import Any

import numpy as np

from regraft.core import progress
from regraft.core.dtypes import STRING, DType
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.source import Probe, Selection, Source
from regraft.core.staging import Stage
from regraft.core.tensor import Tensor
from regraft.core.weights import Weights
from regraft.wire.flattening import flatten
from regraft.wire.npy_header import MAGIC, decode_header, encode_header
from regraft.wire.pickled_arrays import as_array
from regraft.wire.pickling import Streamed, pickled
from regraft.wire.stored import LONE_NAME, InFile, located, numpy_layout
from regraft.wire.unpickling import Call, Global, unpickle
from regraft.wire.writing import nested, raw_bytes, write_all


def matches(probe: Probe) -> bool:
    return probe.head.startswith(MAGIC)


def read(path: Path, selection: Selection) -> Source:
    header = decode_header(Probe(path).head)
    if header.dtype == STRING:
        with path.open("rb") as file:
            file.seek(header.size)
            weights, notes = flatten(unpickle(file, path), path, "/", as_array)
        return Source("npy", (path,), weights, notes=notes)
    values = InFile(path, header.size, path.stat().st_size - header.size)
    tensor = numpy_layout(values, 0, header.shape, header.dtype, header.fortran)
    if extra := values.size - tensor.size * header.dtype.itemsize:
        raise RegraftError(f"{path}: {extra:,} bytes follow the array", f"it holds several, or is damaged: {AGAIN}")
    return Source("npy", (path,), Weights({LONE_NAME: located(tensor, str(path))}))


def holds(dtype: DType) -> bool:
    return dtype.type is not np.void


def write(weights: Weights, stage: Stage) -> list[str]:
    with progress.task("writing", weights.nbytes) as advance, stage.path().open("wb") as file:
        tree = nested(weights, "/", lambda name: _tensor(weights[name], advance))
        file.write(encode_header((), STRING))
        write_all(file.write, pickled(_array((), STRING, [tree]), protocol=4))
    foreign = sorted({dtype.name for dtype in {tensor.dtype for tensor in weights.values()} if _is_foreign(dtype)})
    return [f"loading it needs the ml_dtypes package, for {', '.join(foreign)}"] if foreign else []


def _is_foreign(dtype: DType) -> bool:
    return dtype.type.__module__ == "ml_dtypes"


def _tensor(tensor: Tensor, advance: progress.Advance) -> Call:
    if tensor.dtype == STRING:
        return _array(tensor.shape, STRING, tensor.numpy().ravel().tolist())
    return _array(tensor.shape, tensor.dtype, Streamed(tensor.nbytes, raw_bytes(tensor, advance)))


def _array(shape: tuple[int, ...], dtype: DType, data: Any) -> Call:
    reduced: Any = dtype.__reduce__()
    _, (code, *flags), state = reduced
    kind = Call(Global("numpy", "dtype"), (Global("ml_dtypes", dtype.name) if _is_foreign(dtype) else code, *flags))
    kind.state = state
    # NumPy 2 still loads this name, and NumPy 1 knows no other.
    rebuild = Global("numpy.core.multiarray", "_reconstruct")
    return Call(rebuild, (Global("numpy", "ndarray"), (0,), b"b"), state=(1, shape, kind, False, data))
