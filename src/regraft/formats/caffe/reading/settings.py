"""A block of settings, such as `convolution_param { ... }`, from a text or a binary file.

protobuf's own messages would reject or drop the fields that a fork has added. Here they are kept: a built-in layer
refuses them, and a plugin reads them like any other.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from regraft.core.errors import RegraftError, nearest
from regraft.formats.caffe.reading.schema import extended
from regraft.wire.proto_text import BOOLEANS, Fields, Word, integer, is_repeated, number_for, real

# These hold nothing that changes what a layer computes from stored weights.
_IDLE = re.compile(r"engine|param|blobs|\w*filler|save_output_param|transform_param")


class Settings:
    """Fields are attributes, with Caffe's defaults. A repeated field is a list, and an enum is its name.

    A field that the schema lacks has the type that it is written in, and is a list only if it is written twice.
    """

    def __init__(self, fields: Fields, descriptor: Descriptor | None = None) -> None:
        self._fields, self._descriptor = fields, descriptor
        self._declared = {} if descriptor is None else descriptor.fields_by_name
        self._read: set[str] = set()
        self._path = ""

    def noting(self, read: set[str], path: str = "") -> "Settings":
        """The same settings, which note in `read` each value that is asked for, as in `pooling_param.stride`."""
        copy = Settings(self._fields, self._descriptor)
        copy._read, copy._path = read, path
        return copy

    def changed(self) -> dict[str, object]:
        """The values that differ from their defaults, under the names that `noting` uses."""
        found: dict[str, object] = {}
        for name in (name for name in self if not _IDLE.fullmatch(name)):
            for value in self.all(name):
                if isinstance(value, Settings):
                    found |= {f"{name}.{path}": inner for path, inner in value.changed().items()}
                elif name not in self._declared or value != _default(self._declared[name]):
                    found[name] = value
        return found

    @classmethod
    def of(cls, message: str, fields: Fields) -> "Settings":
        return cls(fields, extended()[message].DESCRIPTOR)

    def __contains__(self, name: str) -> bool:
        """Whether the file gives this field."""
        return bool(self._fields.get(name))

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._fields if name in self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        values, field = self.all(name), self._declared.get(name)
        if field is None and not values:
            raise RegraftError(f"{name} is not given", nearest(name, self))
        if field is None:
            return values if len(values) > 1 else values[0]
        if is_repeated(field):
            return values
        if any(other != self._fields[name][0] for other in self._fields.get(name, ())):
            raise RegraftError(f"{name} is given {len(values)} times")
        return values[0] if values else _default(field)

    def get(self, name: str, default: Any = None) -> Any:
        """The field if the file gives it, or else `default`."""
        return getattr(self, name) if name in self else default

    def all(self, name: str) -> list[Any]:
        """Every value that the file gives, as a list."""
        field = self._declared.get(name)
        values = [_as_written(raw) if field is None else _typed(raw, field) for raw in self._fields.get(name, ())]
        if values and not isinstance(values[0], Settings):
            self._read.add(self._path + name)
        return [x.noting(self._read, f"{self._path}{name}.") if isinstance(x, Settings) else x for x in values]

    def oddities(self) -> list[str]:
        """What the schema does not allow, here and in the blocks within."""
        found = []
        for name in self:
            if _IDLE.fullmatch(name):
                continue
            if name not in self._declared:
                found.append(f"the field {name} is unknown")
                continue
            try:
                getattr(self, name)
            except RegraftError as error:
                found.append(str(error))
                continue
            blocks = (value for value in self.all(name) if isinstance(value, Settings))
            found += [f"in {name}, {oddity}" for block in blocks for oddity in block.oddities()]
        return found


def _default(field: FieldDescriptor) -> object:
    if field.message_type:
        return Settings({}, field.message_type)
    return field.enum_type.values_by_number[field.default_value].name if field.enum_type else field.default_value


def _typed(raw: object, field: FieldDescriptor) -> object:
    if isinstance(raw, dict) != bool(field.message_type):
        raise RegraftError(f"{field.name} must be {'a block' if field.message_type else 'a value, not a block'}")
    if isinstance(raw, dict):
        return Settings(raw, field.message_type)
    try:
        return _scalar(str(raw), field)
    except (KeyError, ValueError):
        raise RegraftError(f"{field.name} cannot be {raw}") from None


def _scalar(text: str, field: FieldDescriptor) -> object:
    if field.type in (field.TYPE_STRING, field.TYPE_BYTES):
        return text
    number = number_for(field, text)
    if field.enum_type:
        return field.enum_type.values_by_number[int(number)].name
    if isinstance(number, float):
        with np.errstate(over="ignore"):
            return float(np.float32(number))
    if not (0 if field.type == field.TYPE_UINT32 else -(1 << 31)) <= number < 1 << 31:
        raise ValueError(text)
    return number


def _as_written(raw: object) -> object:
    if isinstance(raw, dict):
        return Settings(raw)
    if not isinstance(raw, Word):
        return raw
    for parse in (integer, real):
        try:
            return parse(raw)
        except ValueError:
            continue
    return BOOLEANS.get(raw, str(raw))
