"""ONNX's tensors, dense and sparse, as lazy ones.

External data must lie in the model's folder or below it. That is judged by the path as it is written, so a folder of
symbolic links opens.
"""

import math
from pathlib import Path, PureWindowsPath

import numpy as np

from regraft.core.dtypes import STRING, Array, dtype_named
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.core.text import bytes_text
from regraft.wire.proto_message import Message
from regraft.wire.proto_scanner import BYTES, Field, encode_field, encode_varint, mapped
from regraft.wire.shards import check_part, stays_inside

MOST_SPARSE_BYTES = 1 << 31  # of all the sparse tensors in a file, once they are dense

_DIMS, _TYPE, _FLOATS, _NAME, _RAW, _DOUBLES, _DOC, _EXTERNAL, _LOCATION = 1, 2, 4, 8, 9, 10, 12, 13, 14  # TensorProto
_LISTS = (4, 5, 6, 7, 10, 11)
_SPARSE_VALUES, _SPARSE_INDICES, _SPARSE_DIMS = 1, 2, 3  # SparseTensorProto

_TYPES = (
    "- float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64 complex128 "
    "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn float8_e8m0fnu"
).split()
_PACKED = ("uint4", "int4", "float4_e2m1fn")


class TensorReader:
    """Reads the tensors of one model. `files` gathers those that hold their values."""

    def __init__(self, path: Path) -> None:
        self.path, self.files = path, {path: None}
        self._sparse_bytes = 0

    def dense(self, proto: Message) -> Tensor:
        path, whole, shape, code = self.path, proto.whole, _shape(proto, _DIMS), proto.integer(_TYPE)
        if not 0 < code < len(_TYPES):
            raise RegraftError(f"its element type, {code}, is unknown")
        dtype, packed, count = dtype_named(_TYPES[code]), _TYPES[code] in _PACKED, math.prod(shape)
        size = (count + 1) // 2 if packed else count * dtype.itemsize
        payloads = [part for part in proto.fields if part.number in (_RAW, *_LISTS)]
        plain = () if dtype == STRING else (_RAW, {"float32": _FLOATS, "float64": _DOUBLES}.get(dtype.name))
        if is_external(proto):
            path, offset, held = _external(path, proto.entries(_EXTERNAL), size)
            self.files[path] = None
        elif len(payloads) == 1 and payloads[0].kind == BYTES and payloads[0].number in plain:
            offset, held = payloads[0].start, payloads[0].end - payloads[0].start
        elif count > 2 * (whole.end - whole.start):
            raise RegraftError(f"it claims {count:,} values, more than the file holds")
        else:
            return Tensor(shape, dtype, lambda: _from_lists(path, whole))
        if held != size:
            raise RegraftError(
                f"it needs {size:,} bytes, and {path.name} holds {held:,} for it", "the file may be truncated"
            )
        if not packed:
            return Tensor.in_file(path, offset, shape, dtype)
        pairs = Tensor.in_file(path, offset, (size,), np.dtype(np.uint8))
        return Tensor(shape, dtype, lambda: _unpack(pairs.numpy())[:count].view(dtype).reshape(shape))

    def sparse(self, proto: Message) -> Tensor:
        """The dense tensor that it stands for. Each value has one index into the flat tensor, or one for each axis."""
        path, shape = self.path, _shape(proto, _SPARSE_DIMS)
        values, indices = (self.dense(proto.message(part)) for part in (_SPARSE_VALUES, _SPARSE_INDICES))
        layouts = ((values.size,), (values.size, len(shape)))
        if values.ndim != 1 or indices.dtype.kind != "i" or indices.shape not in layouts:
            raise RegraftError("its indices do not fit its values")
        self._sparse_bytes += math.prod(shape) * values.dtype.itemsize
        if self._sparse_bytes > MOST_SPARSE_BYTES:
            raise RegraftError(f"the file's sparse tensors stand for more than {bytes_text(MOST_SPARSE_BYTES)}")
        return Tensor(shape, values.dtype, lambda: _scattered(path, shape, values.numpy(), indices.numpy()))


def name_of(proto: Message, sparse: bool = False) -> bytes:
    return (proto.message(_SPARSE_VALUES) if sparse else proto).payload(_NAME)


def is_external(proto: Message) -> bool:
    return bool(proto.integer(_LOCATION))


def stub(name: bytes, tensor: Tensor, weight_name: str) -> bytes:
    """A TensorProto with no values. Its doc string says which of the model's weights it is."""
    code = _TYPES.index("string" if tensor.dtype == STRING else tensor.dtype.name)
    numbers = [*((_DIMS, size) for size in tensor.shape), (_TYPE, code)]
    head = b"".join(encode_varint(field << 3) + encode_varint(number) for field, number in numbers)
    return head + encode_field(_NAME, name) + encode_field(_DOC, weight_name.encode())


def _shape(proto: Message, field: int) -> tuple[int, ...]:
    shape = tuple(proto.integers(field))
    if len(shape) > 64 or math.prod(size or 1 for size in shape) >= 1 << 56:
        raise RegraftError(f"its shape, {shape[:64]}, is impossible")
    return shape


def _scattered(path: Path, shape: tuple[int, ...], values: Array, indices: Array) -> Array:
    dense = np.full(shape, b"", STRING) if values.dtype == STRING else np.zeros(shape, values.dtype)
    try:
        places = np.ravel_multi_index(tuple(np.atleast_2d(indices.T)), shape if indices.ndim == 2 else (dense.size,))
    except (ValueError, TypeError):
        raise RegraftError(f"{path}: a sparse tensor has an index outside its shape, {shape}") from None
    dense.flat[places] = values
    return dense


def _unpack(pairs: Array) -> Array:
    return np.stack([pairs & 0x0F, pairs >> 4], axis=1).ravel()


def _external(model: Path, entries: dict[str, str], size: int) -> tuple[Path, int, int]:
    location = entries.get("location", "")
    if not stays_inside(location):
        raise RegraftError(f"its data is said to be in {location!r}, which is outside the model's folder")
    path = model.parent.joinpath(*PureWindowsPath(location).parts)
    check_part(path, f"it holds weights of {model.name}")
    offset, length = entries.get("offset") or "0", entries.get("length") or str(size)
    if not all(text.isdecimal() and len(text) < 20 for text in (offset, length)):
        raise RegraftError(f"its place in {location} is damaged")
    return path, int(offset), max(0, min(int(length), path.stat().st_size - int(offset)))


def _from_lists(path: Path, whole: Field) -> Array:
    """Typed lists are rare and small, and each dtype has its own rules, so ONNX itself decodes them."""
    import onnx
    from google.protobuf.message import DecodeError

    with mapped(path) as buffer:
        message = buffer[whole.start : whole.end]
    try:
        proto = onnx.TensorProto.FromString(message)
        if proto.data_type == onnx.TensorProto.STRING:
            return np.array(list(proto.string_data), object).reshape(proto.dims)
        return onnx.numpy_helper.to_array(proto)
    except (DecodeError, ValueError) as error:
        raise RegraftError(f"{path}: the tensor at byte {whole.head:,} is damaged", str(error)) from None
