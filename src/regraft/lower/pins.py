"""Cast a pin to the type of its tensor, in one way for every format."""

import numpy as np

from regraft.core.dtypes import Array, DType, is_float
from regraft.core.errors import RegraftError


def cast_pin(name: str, value: Array, dtype: DType | None) -> Array:
    """A float may be rounded. Any other change of value is refused. Python's floats are float32 unless told."""
    if dtype is None:
        dtype = np.dtype(np.float32) if value.dtype == np.float64 else value.dtype
    if value.dtype.kind in "biuf" and (dtype.kind in "biuc" or is_float(dtype)):
        with np.errstate(all="ignore"):
            cast = value.astype(dtype)
        if np.all(cast == value if dtype.kind in "biu" else np.isfinite(cast) == np.isfinite(value)):
            return cast
    raise RegraftError(f"--pin {name}: it takes {dtype}, which cannot hold {value.tolist()}")
