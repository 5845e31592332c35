"""A `.npy` file, which is also each member of an `.npz`: a header, then one array or a pickle of several."""

import io
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from regraft.core.dtypes import STRING, DType
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.progress import Advance
from regraft.core.tensor import Tensor
from regraft.wire.pickled_arrays import array_record, as_array, is_array
from regraft.wire.pickling import Aliases, Parts, Streamed, pickled
from regraft.wire.stored_tensors import Text, checked_shape
from regraft.wire.streaming import raw_bytes
from regraft.wire.unpickling import Call

MAGIC = b"\x93NUMPY"
MAX_BYTES = 10_000  # NumPy's own limit.


class Header(NamedTuple):
    size: int
    shape: tuple[int, ...]
    dtype: DType
    fortran: bool


def decode_header(head: bytes) -> Header:
    """`head` is the first `MAX_BYTES` or more."""
    width = 2 if head[6:7] == b"\x01" else 4
    return _decode(head[: 8 + width + int.from_bytes(head[8 : 8 + width], "little")])


def encode_header(shape: tuple[int, ...], dtype: DType) -> bytes:
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return file.getvalue()


@lru_cache(maxsize=256)
def _decode(header: bytes) -> Header:
    file = io.BytesIO(header)
    try:
        first = np.lib.format.read_magic(file) == (1, 0)
        with warnings.catch_warnings(action="ignore"):  # About headers from Python 2.
            read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
            shape, fortran, dtype = read(file)
    except Exception:  # NumPy lets the errors of Python's tokeniser and parser through.
        raise RegraftError("the array's header is damaged or truncated", AGAIN) from None
    return Header(len(header), checked_shape(shape), dtype, fortran)


def plain_file(name: str, tensor: Tensor, given: object, advance: Advance) -> tuple[int, Parts]:
    """Its size and its bytes. Strings get a fixed width, and are text if `given`, the source's array, was."""
    tensor = _fixed_width(name, tensor, given) if tensor.dtype == STRING else tensor
    header = encode_header(tensor.shape, tensor.dtype)

    def parts() -> Iterator[bytes | memoryview]:
        yield header
        yield from raw_bytes(tensor, advance)

    return len(header) + tensor.nbytes, parts()


def pickled_file(root: object, aliases: Aliases) -> Parts:
    if not (isinstance(root, Call) and is_array(root) and root.state and isinstance(root.state[-1], list)):
        root = array_record((), STRING, [root])
    yield encode_header(tuple(root.state[-4]), STRING)
    yield from pickled(root, 4, aliases)


def pickled_array(tensor: Tensor, given: object, advance: Advance) -> Any:
    if tensor.dtype != STRING:
        return array_record(tensor.shape, tensor.dtype, Streamed(tensor.nbytes, raw_bytes(tensor, advance)), given)
    strings, before = tensor.numpy(), as_array(given) if isinstance(given, Call) else None
    if isinstance(before, Tensor) and np.array_equal(before.numpy(), strings):
        return given  # It knows whether they were text or bytes.
    return array_record(tensor.shape, STRING, strings.ravel().tolist())


def _fixed_width(name: str, tensor: Tensor, given: object) -> Tensor:
    strings = tensor.numpy()
    if any(string.endswith(b"\0") for string in strings.flat):
        raise RegraftError(f"{name}: NumPy cannot hold a string that ends in a zero byte", "leave it out with --drop")
    if isinstance(given, Text):
        return Tensor.of(np.array([string.decode() for string in strings.flat], np.str_).reshape(strings.shape))
    return Tensor.of(strings.astype(np.bytes_))
