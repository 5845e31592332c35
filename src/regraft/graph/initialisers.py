"""Initialisers hold lazy tensors, so that a graph can be built, checked and written with its weights left on disk."""

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import STRING, Array
from regraft.core.tensor import Tensor
from regraft.graph.common import Origin, Value, dtype_of, onnx_type


class _Lazy(ir.LazyTensor):
    def __init__(self, tensor: Tensor) -> None:
        super().__init__(lambda: onnx_tensor(tensor.numpy()), onnx_type(tensor.dtype), ir.Shape(tensor.shape))
        self.tensor = tensor


def onnx_tensor(array: Array) -> ir.TensorProtocol:
    if array.dtype == STRING:
        return ir.StringTensor(list(array.ravel()), shape=ir.Shape(array.shape))
    return ir.Tensor(array)


def initialiser(tensor: Tensor, origin: Origin | None = None, name: str | None = None) -> Value:
    """A value that belongs to no graph yet."""
    kind = ir.TensorType(onnx_type(tensor.dtype))
    stored = onnx_tensor(tensor.numpy()) if tensor.dtype == STRING else _Lazy(tensor)  # lazy strings cannot be saved
    value = Value(name=name, type=kind, shape=ir.Shape(tensor.shape), const_value=stored)
    value.meta["origin"] = origin
    return value


def tensor_of(value: Value | None) -> Tensor | None:
    """The values of an initialiser. None for anything that is computed or fed."""
    if value is None or (stored := value.const_value) is None:
        return None
    if isinstance(stored, _Lazy):
        return stored.tensor
    dtype = dtype_of(value)
    return Tensor(tuple(stored.shape.numpy()), dtype, lambda: np.asarray(stored.numpy(), dtype))
