"""Element types, under NumPy's and ml_dtypes' names. A tensor of strings is an object array of `bytes`."""

from functools import cache
from typing import Any

import numpy as np

from regraft.core.errors import RegraftError

Array = np.ndarray[Any, np.dtype[Any]]
DType = np.dtype[Any]

STRING: DType = np.dtype(object)


def dtype_named(name: str) -> DType:
    if name == "string":
        return STRING
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401 (importing it teaches NumPy bfloat16 and the 8-bit floats)
    if name not in np.sctypeDict or np.dtype(name).kind in "OSUMm" or np.dtype(name).itemsize == 0:
        raise RegraftError(f"unknown dtype {name}", "try float32, float16, bfloat16, float64 or int32")
    return np.dtype(name)


@cache
def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


def is_float(dtype: DType) -> bool:
    """Unlike `dtype.kind`, this knows bfloat16 and the 8-bit floats."""
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)
