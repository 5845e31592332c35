"""FlexBuffers: values that describe themselves, with the root at the end. Every offset points backwards."""

import struct

from regraft.wire.flatbuffer import Malformed

Flexible = None | bool | int | float | bytes | list["Flexible"] | dict[str, "Flexible"]

MAX_DEPTH = 32

_NULL, _INT, _UINT, _FLOAT, _KEY, _STRING = range(6)
_MAP, _VECTOR, _BLOB, _BOOL = 9, 10, 25, 26
_INDIRECT = {6: _INT, 7: _UINT, 8: _FLOAT}
_TYPED_VECTORS = {11: _INT, 12: _UINT, 13: _FLOAT, 14: _KEY, 15: _KEY, 36: _BOOL}
_FIXED_VECTORS = {16 + place: (_INT + place % 3, 2 + place // 3) for place in range(9)}  # the type, and the length


def decode(data: bytes) -> Flexible:
    """Strings come back as bytes, since some hold binary data."""
    if len(data) < 3 or data[-1] not in (1, 2, 4, 8):
        raise Malformed("it is not a FlexBuffer")
    return _Decoder(data).value(len(data) - 2 - data[-1], data[-1], data[-2], depth=0)


class _Decoder:
    """Many offsets may point at one long value, so all that is decoded is held to a multiple of the size."""

    def __init__(self, data: bytes) -> None:
        self._data, self._allowance = data, 16 * len(data)

    def value(self, at: int, width: int, packed_type: int, depth: int) -> Flexible:
        """`width` is that of the cell at `at`. The type's lowest bits give the width of what the cell points to."""
        kind, inner = packed_type >> 2, 1 << (packed_type & 3)
        if kind in (_NULL, _INT, _UINT, _FLOAT, _BOOL):
            return self._scalar(at, width, kind)
        target = at - self._unsigned(at, width)
        if kind in _INDIRECT:
            return self._scalar(target, inner, _INDIRECT[kind])
        if kind == _KEY:
            return self._key(target)
        if kind in (_STRING, _BLOB):
            return self._bytes(target, self._unsigned(target - inner, inner))
        if depth >= MAX_DEPTH:
            raise Malformed(f"its values nest more than {MAX_DEPTH} deep")
        items = self._items(target, inner, kind, depth + 1)
        return dict(zip(self._keys(target, inner, len(items)), items, strict=True)) if kind == _MAP else items

    def _items(self, at: int, width: int, kind: int, depth: int) -> list[Flexible]:
        if kind in _FIXED_VECTORS:
            item, count = _FIXED_VECTORS[kind]
            return [self._scalar(at + index * width, width, item) for index in range(count)]
        count = self._unsigned(at - width, width)
        if kind in _TYPED_VECTORS:
            return [self.value(at + index * width, width, _TYPED_VECTORS[kind] << 2, depth) for index in range(count)]
        if kind not in (_MAP, _VECTOR):
            raise Malformed(f"{kind} is not one of FlexBuffers' types")
        types = self._bytes(at + count * width, count)
        return [self.value(at + index * width, width, packed, depth) for index, packed in enumerate(types)]

    def _keys(self, at: int, width: int, count: int) -> list[str]:
        start = at - 3 * width - self._unsigned(at - 3 * width, width)
        step = self._unsigned(at - 2 * width, width)
        cells = (start + index * step for index in range(count))
        return [self._key(cell - self._unsigned(cell, step)).decode(errors="backslashreplace") for cell in cells]

    def _key(self, at: int) -> bytes:
        return self._bytes(at, self._data.find(b"\0", max(at, 0)) - at)

    def _scalar(self, at: int, width: int, kind: int) -> Flexible:
        raw = self._bytes(at, width)
        if kind == _FLOAT:
            if width < 4:
                raise Malformed(f"a float has {width} bytes")
            return float(struct.unpack("<f" if width == 4 else "<d", raw)[0])
        number = int.from_bytes(raw, "little", signed=kind == _INT)
        return None if kind == _NULL else bool(number) if kind == _BOOL else number

    def _unsigned(self, at: int, width: int) -> int:
        return int.from_bytes(self._bytes(at, width), "little")

    def _bytes(self, at: int, size: int) -> bytes:
        self._allowance -= size + 1
        if at < 0 or size < 0 or at + size > len(self._data) or self._allowance < 0:
            raise Malformed("an offset in a FlexBuffer points outside it, or its values overlap")
        return self._data[at : at + size]
