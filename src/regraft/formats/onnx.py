"""Read ONNX files without importing ONNX: initialisers are lazy weights, and the graph stays bytes until used.

External data must lie in the model's folder or below it. That is judged by the path as it is written, so a folder of
symbolic links opens.
"""

import math
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import ClassVar

import numpy as np

from regraft.core.dtypes import Array, dtype_named
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.source import Probe, Selection, Source
from regraft.core.tensor import Tensor
from regraft.core.text import counted
from regraft.core.weights import Weights
from regraft.wire.scanner import BYTES, VARINT, Buffer, Field, encode_field, fields, mapped, varint
from regraft.wire.shards import check_part, stays_inside

_PRODUCER, _GRAPH, _METADATA = 2, 7, 14  # ModelProto
_NODE, _INITIALIZER, _SPARSE = 1, 5, 15  # GraphProto
_OP_TYPE = 4  # NodeProto
_DIMS, _TYPE, _FLOATS, _NAME, _RAW, _DOUBLES, _EXTERNAL, _LOCATION = 1, 2, 4, 8, 9, 10, 13, 14  # TensorProto
_LISTS = (4, 5, 6, 7, 10, 11)

_TYPES = (
    "- float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64 complex128 "
    "bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn float8_e8m0fnu"
).split()
_NOTED_BYTES = 1024  # a smaller constant is a shape or a setting
_PACKED = ("uint4", "int4", "float4_e2m1fn")


@dataclass(frozen=True)
class OnnxNetwork:
    """`skeleton` is the ModelProto, with initialisers that have a name, a type and sizes, but no values."""

    framework: ClassVar[str] = "onnx"
    skeleton: bytes


def matches(probe: Probe) -> bool:
    """A model starts with its small IR version. A SavedModel starts with a 1 too, which no ONNX in use has."""
    head = probe.head
    return len(head) > 2 and head[0] == 0x08 and 3 <= head[1] < 64 and head[2] in b"\x12\x1a\x22\x28\x32\x3a\x42\x72"


def read(path: Path, selection: Selection) -> Source:
    tensors: dict[str, Tensor] = {}
    files, facts, parts, unlisted = {path: None}, {}, [], 0
    with mapped(path) as buffer:
        top = list(fields(buffer))
        if not any((field.number, field.kind) == (_GRAPH, BYTES) for field in top):
            raise RegraftError("the file is truncated: it has no graph", AGAIN)
        for field in top:
            if (field.number, field.kind) == (_GRAPH, BYTES):
                parts.append(encode_field(_GRAPH, _read_graph(path, buffer, field, tensors, files)))
                unlisted += sum(_is_unlisted(buffer, part) for part in fields(buffer, field.start, field.end))
                continue
            parts.append(buffer[field.head : field.end])
            if (field.number, field.kind) == (_PRODUCER, BYTES):
                facts["producer"] = _text(buffer, field)
            elif (field.number, field.kind) == (_METADATA, BYTES):
                facts.update([_entry(buffer, field)])
    note = f"not listed among its weights: {counted(unlisted, 'tensor')} in Constant nodes or in sparse form"
    notes = (note,) if unlisted else ()
    return Source("onnx", tuple(files), Weights(tensors), OnnxNetwork(b"".join(parts)), facts=facts, notes=notes)


def _is_unlisted(buffer: Buffer, part: Field) -> bool:
    """Whether a part of a graph may be a weight, though it is no plain initialiser."""
    if (part.number, part.kind) != (_NODE, BYTES) or part.end - part.start < _NOTED_BYTES:
        return part.number == _SPARSE
    return any(f.number == _OP_TYPE and _text(buffer, f) == "Constant" for f in fields(buffer, part.start, part.end))


def _read_graph(path: Path, buffer: Buffer, graph: Field, tensors: dict[str, Tensor], files: dict[Path, None]) -> bytes:
    parts = []
    for field in fields(buffer, graph.start, graph.end):
        if (field.number, field.kind) != (_INITIALIZER, BYTES):
            parts.append(buffer[field.head : field.end])
            continue
        inner = list(fields(buffer, field.start, field.end))
        name = next((_text(buffer, part) for part in reversed(inner) if (part.number, part.kind) == (_NAME, BYTES)), "")
        try:
            if name in tensors:
                raise RegraftError("two initialisers have this name")
            tensors[name] = _tensor(path, buffer, field, inner, files)
        except RegraftError as error:
            raise error.within(name) from None
        header = (buffer[part.head : part.end] for part in inner if part.number in (_DIMS, _TYPE, _NAME))
        parts.append(encode_field(_INITIALIZER, b"".join(header)))
    return b"".join(parts)


def _tensor(path: Path, buffer: Buffer, whole: Field, inner: list[Field], files: dict[Path, None]) -> Tensor:
    shape = tuple(size for part in inner if part.number == _DIMS for size in _numbers(buffer, part))
    numbers = {part.number: varint(buffer, part.start)[0] for part in inner if part.kind == VARINT}
    code, count = numbers.get(_TYPE, 0), math.prod(shape)
    if not 0 < code < len(_TYPES):
        raise RegraftError(f"its element type, {code}, is unknown")
    if len(shape) > 64 or math.prod(size or 1 for size in shape) >= 1 << 56:
        raise RegraftError(f"its shape, {shape[:64]}, is impossible")
    dtype, packed = dtype_named(_TYPES[code]), _TYPES[code] in _PACKED
    size = (count + 1) // 2 if packed else count * dtype.itemsize
    payloads = [part for part in inner if part.number in (_RAW, *_LISTS)]
    floats = {"float32": _FLOATS, "float64": _DOUBLES}.get(dtype.name)
    if numbers.get(_LOCATION):
        entries = dict(_entry(buffer, part) for part in inner if part.number == _EXTERNAL)
        path, offset, held = _external(path, entries, size)
        files[path] = None
    elif len(payloads) == 1 and payloads[0].kind == BYTES and payloads[0].number in (_RAW, floats) and code != 8:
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
        raise RegraftError(f"{path}: the initialiser at byte {whole.head:,} is damaged", str(error)) from None


def _numbers(buffer: Buffer, field: Field) -> list[int]:
    found, at = [], field.start
    while at < field.end:
        number, at = varint(buffer, at)
        found.append(number)
    return found


def _entry(buffer: Buffer, field: Field) -> tuple[str, str]:
    texts = {part.number: _text(buffer, part) for part in fields(buffer, field.start, field.end)}
    return texts.get(1, ""), texts.get(2, "")


def _text(buffer: Buffer, field: Field) -> str:
    return buffer[field.start : field.end].decode(errors="backslashreplace")
