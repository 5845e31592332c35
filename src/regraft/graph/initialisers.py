"""Initialisers hold lazy tensors, so that a graph can be built, checked and written with its weights left on disk."""

import re

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import STRING, Array, is_float
from regraft.core.tensor import Tensor
from regraft.core.transforms import Unary
from regraft.graph.common import Origin, Role, Value, dtype_of, is_read, onnx_type, origin_of

_NOT_TRAINED = re.compile(
    r"(moving|running)_(mean|var|variance)$|(mean|variance)/EMA$"
    r"|(^|[/.])((img|image|pixel|rgb|input)_)?(means?|std|anchors|priors|inv_freq)(_\d+)?$"
    r"|(^|/)(sub|mul|div|truediv)(_\d+)?/[xy]$",  # TensorFlow's name for the list in `image - [123, 117, 104]`
    re.IGNORECASE,
)


def role_by_name(name: str) -> Role:
    """For an array of floats in a frozen graph, which no longer says what was trained."""
    return "statistic" if _NOT_TRAINED.search(name) else "parameter"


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


def weight(tensor: Tensor, name: str, role: Role = "parameter", *steps: Unary) -> Value:
    """A tensor of the source, under its name there. It is read only if its values are asked for.

    `steps` are arithmetic that the lowering has already done to it.
    """
    return initialiser(tensor, Origin(name, role, tensor.shape, steps))


def copy_of(value: Value) -> Value | None:
    """The same initialiser, for another graph. None if it is no initialiser."""
    return None if (tensor := tensor_of(value)) is None else initialiser(tensor, origin_of(value))


def drop_unread_initialisers(graph: ir.Graph) -> None:
    for name in [name for name, value in graph.initializers.items() if not is_read(value)]:
        del graph.initializers[name]


def is_trained(value: Value) -> bool:
    return origin_of(value).role == "parameter" and is_float(dtype_of(value))


def tensor_of(value: Value | None) -> Tensor | None:
    """The values of an initialiser. None for anything that is computed or fed."""
    if value is None or (stored := value.const_value) is None:
        return None
    if isinstance(stored, _Lazy):
        return stored.tensor
    dtype = dtype_of(value)
    return Tensor(tuple(stored.shape.numpy()), dtype, lambda: np.asarray(stored.numpy(), dtype))


def array_of(value: Value | None) -> Array | None:
    tensor = tensor_of(value)
    return None if tensor is None else tensor.numpy()
