"""TensorFlow's element types, shapes and `TensorProto`, which graphs and checkpoints share.

A `TensorProto` holds raw bytes or a list of values. A short list is filled up with its last value, and an empty one
with zeros, so a few bytes may declare terabytes: nothing is expanded until it is read. 16-bit floats are listed as
the integers that have their bits. A quantised type reads as the plain integers that it stores.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np

from regraft.core.dtypes import STRING, Array, DType, dtype_name, dtype_named
from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.core.tensor import CHUNK_BYTES, Tensor
from regraft.core.text import shape_text
from regraft.wire.proto_scanner import BYTES, VARINT, Buffer, Field, encode_varint, fields, split_strings, varint
from regraft.wire.stored_tensors import InFile, InMemory, Region, checked_shape, packed

# number: TensorFlow's name, NumPy's name, and the field of TensorProto that lists such values.
_TYPES = {
    0: ("invalid", None, 0),
    1: ("float", "float32", 5),
    2: ("double", "float64", 6),
    3: ("int32", "int32", 7),
    4: ("uint8", "uint8", 7),
    5: ("int16", "int16", 7),
    6: ("int8", "int8", 7),
    7: ("string", "string", 8),
    8: ("complex64", "complex64", 9),
    9: ("int64", "int64", 10),
    10: ("bool", "bool", 11),
    17: ("uint16", "uint16", 7),
    11: ("qint8", "int8", 7),
    12: ("quint8", "uint8", 7),
    13: ("qint32", "int32", 7),
    14: ("bfloat16", "bfloat16", 13),
    15: ("qint16", "int16", 7),
    16: ("quint16", "uint16", 7),
    18: ("complex128", "complex128", 12),
    19: ("half", "float16", 13),
    20: ("resource", None, 0),
    21: ("variant", None, 0),
    22: ("uint32", "uint32", 16),
    23: ("uint64", "uint64", 17),
    24: ("float8_e5m2", "float8_e5m2", 18),
    25: ("float8_e4m3fn", "float8_e4m3fn", 18),
    26: ("float8_e4m3fnuz", "float8_e4m3fnuz", 18),
    27: ("float8_e4m3b11fnuz", "float8_e4m3b11fnuz", 18),
    28: ("float8_e5m2fnuz", "float8_e5m2fnuz", 18),
    29: ("int4", "int4", 7),
    30: ("uint4", "uint4", 7),
    31: ("int2", "int2", 7),
    32: ("uint2", "uint2", 7),
    33: ("float4_e2m1fn", "float4_e2m1fn", 18),
}
_REFERENCE = 100  # A TensorFlow 1 variable has its value's type plus this.
_CONTENT, _HALVES = 4, 13
_VARINT_LISTS = (7, 10, 11, 13, 16, 17)
_LEFT_IN_FILE_FROM = 4096

# The same messages for `wire.proto_schema`, to add to a table that must parse the text format.
TABLE = (
    "enum DataType\n"
    + "".join(f"{number} DT_{name.upper()}\n" for number, (name, _, _) in _TYPES.items())
    + "".join(f"{number + _REFERENCE} DT_{name.upper()}_REF\n" for number, (name, _, _) in _TYPES.items() if number)
    + """
message TensorShapeProto
  2 dim TensorShapeProto.Dim[]
  3 unknown_rank bool
message TensorShapeProto.Dim
  1 size int64
  2 name string
message TensorProto
  1 dtype DataType
  2 tensor_shape TensorShapeProto
  3 version_number int32
  4 tensor_content bytes
  5 float_val float[] packed
  6 double_val double[] packed
  7 int_val int32[] packed
  8 string_val bytes[]
  9 scomplex_val float[] packed
  10 int64_val int64[] packed
  11 bool_val bool[] packed
  12 dcomplex_val double[] packed
  13 half_val int32[] packed
  16 uint32_val uint32[] packed
  17 uint64_val uint64[] packed
  18 float8_val bytes
"""
)


def dtype_of_enum(name: str) -> DType | str:
    """From a name such as `DT_FLOAT`. A type that NumPy lacks stays a name."""
    own = name.removeprefix("DT_").lower()
    dtype = known_dtype(next((number for number, entry in _TYPES.items() if entry[0] == own), 0))
    return own if dtype is None else dtype


def type_name(number: int) -> str:
    """TensorFlow's own word for a type, for messages."""
    return _row(number)[0]


@cache
def known_dtype(number: int) -> DType | None:
    """None for a type that holds no plain values: a resource, a variant, or one newer than this table."""
    name = _row(number)[1]
    return None if name is None else dtype_named(name)


def dtype_of(number: int) -> DType:
    dtype = known_dtype(number)
    if dtype is None:
        raise RegraftError(f"a tensor of TensorFlow's type {type_name(number)} holds no plain values")
    return dtype


@cache
def number_of(dtype: DType) -> int | None:
    return next((number for number, (_, name, _) in _TYPES.items() if name == dtype_name(dtype)), None)


def decode_shape(buffer: Buffer, start: int = 0, end: int | None = None) -> Shape | None:
    """A `TensorShapeProto`. None is an unknown rank, or in a shape an unknown size."""
    sizes: list[int | None] = []
    for field in fields(buffer, start, end):
        if field.number == 3 and varint(buffer, field.start)[0]:
            return None
        if field.number == 2:
            given = [varint(buffer, f.start)[0] for f in fields(buffer, field.start, field.end) if f.number == 1]
            size = given[-1] if given else 0
            sizes.append(size if size < 1 << 63 else None)
    return tuple(sizes)


def full_shape(buffer: Buffer, start: int = 0, end: int | None = None) -> tuple[int, ...]:
    """The shape of a stored tensor, in which nothing may be unknown."""
    shape = decode_shape(buffer, start, end)
    if shape is None or None in shape:
        raise RegraftError(f"a stored tensor has the incomplete shape {shape_text(shape)}")
    return checked_shape(shape)


def encode_shape(shape: Sequence[int]) -> bytes:
    sizes = (b"\x08" + encode_varint(size) if size else b"" for size in shape)
    return b"".join(b"\x12" + encode_varint(len(size)) + size for size in sizes)


def decode_tensor(buffer: Buffer, start: int = 0, end: int | None = None, path: Path | None = None) -> Tensor:
    """A `TensorProto`. The result keeps nothing of `buffer`.

    Give `path` when `buffer` is that whole file: large values then stay in it until they are read.
    """
    parts = list(fields(buffer, start, end))
    number = next((varint(buffer, part.start)[0] for part in parts if part.number == 1), 0)
    shape = next((full_shape(buffer, part.start, part.end) for part in parts if part.number == 2), ())
    return decode_values(buffer, parts, number, shape, path)


def decode_values(
    buffer: Buffer,
    parts: Sequence[Field],
    number: int,
    shape: tuple[int, ...],
    path: Path | None = None,
    *,
    fill: bool = True,
) -> Tensor:
    """The values among a `TensorProto`'s fields, under a type and shape. Without `fill`, a short list is refused."""
    dtype, count, listed = dtype_of(number), math.prod(shape), _row(number)[2]
    content = [part for part in parts if part.number == _CONTENT and part.end > part.start][-1:]
    items = content or [part for part in parts if part.number == listed]
    values: Callable[[], Iterable[Array]]
    if dtype == STRING:
        strings = [buffer[item.start : item.end] for item in items]
        values = partial(iter, [np.array(_split_strings(strings[0], count) if content else strings, STRING)])
    elif content or listed not in _VARINT_LISTS:
        size = sum(item.end - item.start for item in items)
        if size % dtype.itemsize or (content and size != count * dtype.itemsize):
            raise RegraftError(f"a {dtype_name(dtype)} tensor of shape {shape_text(shape)} holds {size:,} bytes")
        values = packed(_payload(buffer, items, path), 0, (size // dtype.itemsize,), dtype).chunks
    else:
        if any(item.kind not in (VARINT, BYTES) for item in items):
            raise RegraftError(f"the values of a {dtype_name(dtype)} tensor are damaged")
        values = partial(_integers, _payload(buffer, items, path), dtype, listed == _HALVES)
    return Tensor(shape, dtype, stream=lambda: _fitted(values(), count, dtype, fill))


def _row(number: int) -> tuple[str, str | None, int]:
    return _TYPES.get(number - _REFERENCE if number > _REFERENCE else number, (f"number {number}", None, 0))


def _payload(buffer: Buffer, items: Sequence[Field], path: Path | None) -> Region:
    if path is not None and len(items) == 1 and items[0].end - items[0].start >= _LEFT_IN_FILE_FROM:
        return InFile(path, items[0].start, items[0].end - items[0].start)
    return InMemory(b"".join(buffer[item.start : item.end] for item in items))


def _integers(payload: Region, dtype: DType, as_bits: bool) -> Iterator[Array]:
    rest = np.empty(0, np.uint8)
    for chunk in payload.read(0, payload.size):
        numbers, rest = _varints(np.concatenate([rest, chunk]))
        yield numbers.astype(np.uint16).view(dtype) if as_bits else numbers.view(np.int64).astype(dtype)
    if rest.size:
        raise RegraftError("a tensor's list of values ends in the middle of a number")


def _varints(data: Array) -> tuple[Array, Array]:
    """The complete numbers, and the bytes that are left over."""
    ends = np.flatnonzero(data < 0x80)
    lengths = np.diff(ends, prepend=-1)
    rest = data[ends[-1] + 1 :] if ends.size else data
    longest = max(int(lengths.max(initial=0)), rest.size)
    if longest > 10:
        raise RegraftError("a tensor's list of values is damaged")
    numbers = data[ends].astype(np.uint64)
    for back in range(1, longest):
        longer = lengths > back
        numbers[longer] = numbers[longer] << np.uint64(7) | data[ends[longer] - back] & 0x7F
    return numbers, rest


def _split_strings(content: bytes, count: int) -> list[bytes]:
    strings, end = split_strings(content, count)
    if end != len(content):
        raise RegraftError("the lengths of a tensor's strings do not add up to its size")
    return strings


def _fitted(chunks: Iterable[Array], count: int, dtype: DType, fill: bool) -> Iterator[Array]:
    last = np.array([b""], STRING) if dtype == STRING else np.zeros(1, dtype)
    seen = 0
    for chunk in chunks:
        if chunk.size and seen < count:
            last = chunk[-1:]
            yield chunk[: count - seen]
        seen += chunk.size
    if not fill and seen != count:
        raise RegraftError(f"{seen:,} values are stored where the shape needs {count:,}")
    step = CHUNK_BYTES // dtype.itemsize
    for at in range(seen, count, step):
        yield np.repeat(last, min(step, count - at))
