"""Read a caffemodel or a binaryproto into plain fields, leaving the blobs' values in the file.

Forks reuse field numbers, so only Caffe 1.0's are given names. Any other appears as `number N`, which matters only
if the file's own graph is run.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from regraft.core.dtypes import DType
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.tensor import Tensor
from regraft.core.text import counted, shape_text
from regraft.formats.caffe.reading.schema import stock
from regraft.formats.caffe.reading.settings import Settings
from regraft.wire import proto_scanner
from regraft.wire.proto_message import text_of
from regraft.wire.proto_scanner import BYTES, Buffer, Field
from regraft.wire.proto_text import Fields, Word, is_repeated
from regraft.wire.stored_tensors import checked_shape

_LAYER_MESSAGES = ("LayerParameter", "V1LayerParameter", "V0LayerParameter")
_LEGACY_SIZES = ("num", "channels", "height", "width")
_VALUE_TYPES: dict[int, DType] = {5: np.dtype("<f4"), 8: np.dtype("<f8")}  # data and double_data
_GRADIENTS = (6, 9, 13)
_RAW_TYPE, _RAW = 10, 12  # NVCaffe's, which OpenCV's half-precision models use too
_RAW_TYPES: dict[int, DType] = {0: np.dtype("<f8"), 1: np.dtype("<f4"), 2: np.dtype("<f2")}
_MAX_AXES = 32


def read_net(path: Path) -> Fields:
    """Each layer's `blobs` are lazy tensors."""
    with proto_scanner.mapped(path) as buffer:
        return _message(path, buffer, 0, len(buffer), stock()["NetParameter"].DESCRIPTOR)


def read_blob(path: Path) -> Tensor:
    with proto_scanner.mapped(path) as buffer:
        return _blob(path, buffer, 0, len(buffer))


def blob_in_memory(blob: Settings) -> Tensor:
    values = np.array(blob.double_data, np.float64) if "double_data" in blob else np.array(blob.data, np.float32)
    return Tensor.of(values.reshape(_shape(blob, values.size)))


def _message(path: Path, buffer: Buffer, start: int, end: int, descriptor: Any) -> Fields:
    """A network or a layer. Layers and blobs are scanned, and protobuf parses each small field that is left."""
    fields: Fields = {}
    for found in proto_scanner.fields(buffer, start, end):
        declared = descriptor.fields_by_number.get(found.number)
        inner = declared.message_type if declared and found.kind == BYTES else None
        part: Fields
        if inner and inner.name in _LAYER_MESSAGES:
            part = {declared.name: [_message(path, buffer, found.start, found.end, inner)]}
        elif inner and inner.name == "BlobProto":
            part = {declared.name: [_blob(path, buffer, found.start, found.end)]}
        else:
            part = _small_field(buffer, found, descriptor)
        for name, values in part.items():
            fields.setdefault(name, []).extend(values)
    return fields


def _small_field(buffer: Buffer, found: Field, descriptor: Descriptor) -> Fields:
    try:
        return _plain(stock()[descriptor.name].FromString(buffer[found.head : found.end]))
    except DecodeError:
        return {f"number {found.number}": [Word("?")]}


def _plain(message: Any) -> Fields:
    unknown: Any = UnknownFieldSet(message)
    fields: Fields = {f"number {field.field_number}": [Word("?")] for field in unknown}
    for field, value in message.ListFields():
        values = list(value) if is_repeated(field) else [value]
        if field.message_type:
            values = [_plain(inner) for inner in values]
        elif field.enum_type:
            values = [Word(field.enum_type.values_by_number[number].name) for number in values]
        fields[field.name] = [text_of(item) if isinstance(item, bytes) else item for item in values]
    return fields


def _blob(path: Path, buffer: Buffer, start: int, end: int) -> Tensor:
    header: list[bytes] = []
    payload: Field | None = None
    types = dict(_VALUE_TYPES)
    for found in proto_scanner.fields(buffer, start, end):
        if found.number == _RAW_TYPE and (code := proto_scanner.varint(buffer, found.start)[0]) in _RAW_TYPES:
            types[_RAW] = _RAW_TYPES[code]
        elif found.number not in (*types, *_GRADIENTS):
            header.append(buffer[found.head : found.end])
        elif found.kind != BYTES or (payload and found.number in types):
            return _scattered_blob(buffer[start:end])
        elif found.number in types:
            payload = found
    if payload is None:
        return _scattered_blob(b"".join(header))
    dtype = types[payload.number]
    sizes = Settings.of("BlobProto", _plain(_parse_blob(b"".join(header))))
    return Tensor.in_file(path, payload.start, _shape(sizes, (payload.end - payload.start) // dtype.itemsize), dtype)


def _scattered_blob(data: bytes) -> Tensor:
    """Values that are not one packed run, as some other writers leave them, are read at once."""
    blob = _parse_blob(data)
    values = np.array(blob.double_data, np.float64) if blob.double_data else np.array(blob.data, np.float32)
    for name in ("data", "diff", "double_data", "double_diff"):
        blob.ClearField(name)
    return Tensor.of(values.reshape(_shape(Settings.of("BlobProto", _plain(blob)), values.size)))


def _parse_blob(data: bytes) -> Any:
    try:
        return stock()["BlobProto"].FromString(data)
    except DecodeError:
        raise RegraftError("a blob is damaged", AGAIN) from None


def _shape(blob: Settings, count: int) -> tuple[int, ...]:
    legacy = any(name in blob for name in _LEGACY_SIZES)
    shape = tuple(getattr(blob, name) for name in _LEGACY_SIZES) if legacy else tuple(blob.shape.dim)
    if len(shape) > _MAX_AXES or any(size < 0 for size in shape) or math.prod(shape) != count:
        raise RegraftError(
            f"a blob of shape {shape_text(shape[:_MAX_AXES])} holds {counted(count, 'value')}",
            "the file is damaged, or comes from a fork that packs its weights in another way",
        )
    return checked_shape(shape)
