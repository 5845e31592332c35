"""PyTorch's tensors as NumPy's arrays, and back."""

from typing import TypeAlias

import numpy as np
import torch

from regraft.core.dtypes import Array, DType, dtype_named
from regraft.core.tensor import Tensor
from regraft.core.views import View

TorchTensor: TypeAlias = torch.Tensor
AtenOp: TypeAlias = torch._ops.OpOverload

_BITS = {1: torch.uint8, 2: torch.int16}


def numpy_dtype(dtype: torch.dtype) -> DType:
    return dtype_named(str(dtype).removeprefix("torch."))


def torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


def is_plain(tensor: TorchTensor) -> bool:
    """Whether it is a strided view of numbers in one storage: not sparse, nested, quantised or a wrapper."""
    own_dispatch = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested or own_dispatch)


def plain(tensor: TorchTensor) -> TorchTensor:
    """The numbers that a tensor stands for. Those of a plain one are not copied."""
    if tensor.is_nested:
        return torch.nested.to_padded_tensor(tensor, 0)
    if tensor.layout != torch.strided:
        return tensor.to_dense()
    return tensor.detach() if is_plain(tensor) else tensor.dequantize()


def to_array(tensor: TorchTensor) -> Array:
    """It shares the memory of a plain tensor on the CPU."""
    tensor = plain(tensor).cpu().resolve_conj().resolve_neg()
    dtype = numpy_dtype(tensor.dtype)
    array: Array = (tensor if dtype.isbuiltin == 1 else tensor.view(_BITS[dtype.itemsize])).numpy()
    return array.view(dtype)


def to_tensor(array: Array) -> TorchTensor:
    """A copy, since a module may work in place."""
    copy = np.array(array, order="C")
    if copy.dtype.isbuiltin != 2:
        return torch.from_numpy(copy)
    return torch.from_numpy(copy.view(numpy_dtype(_BITS[copy.itemsize]))).view(torch_dtype(copy.dtype))


def place_of(tensor: TorchTensor) -> object:
    """Equal for the names of one tied tensor."""
    return tensor.data_ptr() or id(tensor), tuple(tensor.shape), tensor.stride(), tensor.dtype


def lazy_tensor(tensor: TorchTensor) -> Tensor:
    return View.whole(
        place_of(tensor), Tensor(tuple(tensor.shape), numpy_dtype(tensor.dtype), lambda: to_array(tensor))
    )
