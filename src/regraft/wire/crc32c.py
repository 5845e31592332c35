"""CRC-32C as TensorFlow's files store it: rotated and offset, so that a checksum of checksums stays useful."""

from collections.abc import Iterable
from typing import Any

from google_crc32c import extend

__all__ = ["checksum", "extend", "masked"]


def masked(crc: int) -> int:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def checksum(parts: Iterable[Any]) -> int:
    """The masked checksum of `bytes` and uint8 arrays. Older releases of the library take no memoryview."""
    crc = 0
    for part in parts:
        crc = extend(crc, part)
    return masked(crc)
