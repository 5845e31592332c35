"""A tensor as a short text that is equal only if its type, shape and values are."""

import numpy as np

from regraft.core.dtypes import STRING, dtype_name
from regraft.core.extras import brief, digest
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text

_SPELT_OUT = 8


def tensor_text(tensor: Tensor) -> str:
    if tensor.size <= _SPELT_OUT or tensor.dtype == STRING:
        return brief(f"{dtype_name(tensor.dtype)} {tensor.numpy().tolist()}{'' if tensor.size else tensor.shape}")
    chunks = (chunk.view(np.uint8).data for chunk in tensor.chunks())
    return f"{dtype_name(tensor.dtype)} {shape_text(tensor.shape)} {digest(chunks)}"
