"""A graph as a protocol buffer that leaves its big initialisers out, for whoever will stream or map them."""

import numpy as np
import onnx
import onnx_ir as ir

from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.graph.common import Graph
from regraft.graph.initialisers import tensor_of

INLINE_BYTES = 1024  # shape inference reads small tensors, so they must be in the message itself
INLINE_SIZES = 1 << 16  # it also reads lists of sizes, which in an unrolled network have an entry for each step


def skeleton(graph: Graph) -> tuple[onnx.ModelProto, list[tuple[onnx.TensorProto, Tensor]]]:
    """The model without those initialisers, and for each a header (name, type, sizes) with its values."""
    main = graph.model.graph
    apart = {
        value: tensor
        for value in main.initializers.values()
        if (tensor := tensor_of(value)) is not None and _is_big(tensor) and _is_plain(value)
    }
    kept = {value: value.const_value for value in apart}
    try:
        for value, tensor in apart.items():
            value.const_value = ir.Tensor(np.empty(0, tensor.dtype))
        model = _serialised(graph.model)
    finally:
        for value, stored in kept.items():
            value.const_value = stored
    tensors = {value.name: tensor for value, tensor in apart.items()}
    headers = [
        (onnx.TensorProto(name=stub.name, data_type=stub.data_type, dims=tensor.shape), tensor)
        for stub in model.graph.initializer
        if (tensor := tensors.get(stub.name)) is not None
    ]
    for field, left_out in ((model.graph.initializer, tensors), (model.graph.value_info, main.initializers)):
        for index in reversed(range(len(field))):
            if field[index].name in left_out:
                del field[index]
    return model, headers


def without_weights(graph: Graph) -> onnx.ModelProto:
    """The model for shape inference, in which the big initialisers, and those that may be fed, are inputs."""
    proto, stored = skeleton(graph)
    unknown = {h.name: onnx.helper.make_tensor_value_info(h.name, h.data_type, h.dims) for h, _ in stored}
    unknown |= {value.name or "": ir.serde.serialize_value(value) for value in graph.overridable}
    proto.graph.input.extend(unknown.values())
    return proto


def _serialised(model: ir.Model) -> onnx.ModelProto:
    """Small initialisers are read here, and onnx-ir wraps the refusal of a damaged one in errors of its own."""
    try:
        return ir.serde.serialize_model(model)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while isinstance(cause, ir.serde.SerdeError) and cause.__cause__ is not None:
            cause = cause.__cause__
        if isinstance(cause, RegraftError):
            raise cause from None
        raise


def refer(header: onnx.TensorProto, location: str, offset: int, length: int) -> onnx.TensorProto:
    """Mark a header's values as external data."""
    header.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        header.external_data.add(key=key, value=str(value))
    return header


def _is_big(tensor: Tensor) -> bool:
    may_be_sizes = tensor.ndim == 1 and tensor.dtype == np.int64 and tensor.size <= INLINE_SIZES
    return tensor.nbytes > INLINE_BYTES and not may_be_sizes


def _is_plain(value: ir.Value) -> bool:
    """Strings and packed 4-bit numbers are not stored as NumPy holds them."""
    return value.dtype is not None and value.dtype != ir.DataType.STRING and value.dtype.bitwidth >= 8
