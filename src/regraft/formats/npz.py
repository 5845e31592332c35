"""`.npz`: a zip archive of `.npy` files, stored or deflated.

A member that holds a pickled dict gives names joined with `/`. The format has no word for bfloat16 or the 8-bit floats,
so it does not hold them. Strings are written with a fixed width, which loads without `allow_pickle`.
"""

import io
import itertools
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
from regraft.wire import archive, npy_header
from regraft.wire.flattening import MAX_NAME_LENGTH, flatten
from regraft.wire.pickled_arrays import as_array
from regraft.wire.stored import numpy_layout, read_all
from regraft.wire.unpickling import unpickle
from regraft.wire.writing import raw_bytes


def matches(probe: Probe) -> bool:
    if probe.head.startswith(b"PK\x05\x06"):
        return probe.suffix == ".npz"
    arrays = [name.endswith(".npy") for name in archive.member_names(probe)]
    return any(arrays) and (all(arrays) or probe.suffix == ".npz")


def read(path: Path, selection: Selection) -> Source:
    values: dict[str, Any] = {}
    for file, member in archive.members(path).items():
        name = file.removesuffix(".npy")
        if name in values:
            raise RegraftError(f"{path}: two members are named {name}")
        try:
            values[name] = _value(member)
        except RegraftError as error:
            raise error.within(f"{path}: {name}") from None
    weights, notes = flatten(values, path, "/", as_array)
    return Source("npz", (path,), weights, notes=notes)


def _value(member: archive.Member) -> Any:
    head = member.head(npy_header.MAX_BYTES)
    if not head.startswith(npy_header.MAGIC) and not member.name.endswith(".npy"):
        return None
    header = npy_header.decode_header(head)
    if header.dtype == STRING:
        return unpickle(io.BytesIO(read_all(member, header.size)))
    tensor = numpy_layout(member, header.size, header.shape, header.dtype, header.fortran)
    if header.size + tensor.size * header.dtype.itemsize != member.size:
        raise RegraftError("the array's header does not agree with its size", f"the file is damaged: {AGAIN}")
    return tensor


def holds(dtype: DType) -> bool:
    return dtype.type.__module__ == "numpy" and dtype.kind in "biufcO"


def write(weights: Weights, stage: Stage, compress: bool = False) -> list[str]:
    with progress.task("writing", weights.nbytes) as advance, archive.created(stage.path(), compress) as output:
        for name, given in weights.items():
            if "\0" in name or len(name) > MAX_NAME_LENGTH:
                raise RegraftError(f"{name[:100]}: a zip member cannot have this name", "change it with --rename")
            tensor = _fixed_width(name, given) if given.dtype == STRING else given
            header = npy_header.encode_header(tensor.shape, tensor.dtype)
            chunks = itertools.chain[bytes | memoryview]([header], raw_bytes(tensor, advance))
            archive.add_member(output, f"{name}.npy", len(header) + tensor.nbytes, chunks)
    return []


def _fixed_width(name: str, tensor: Tensor) -> Tensor:
    strings = tensor.numpy()
    if any(string.endswith(b"\0") for string in strings.flat):
        raise RegraftError(f"{name}: npz cannot hold a string that ends in a zero byte", "leave it out with --drop")
    return Tensor.of(strings.astype(np.bytes_))
