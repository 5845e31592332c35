"""The header of a `.npy` file, which is also how each member of a `.npz` begins."""

import io
import warnings
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from regraft.core.dtypes import DType
from regraft.core.errors import AGAIN, RegraftError
from regraft.wire.stored import checked_shape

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
