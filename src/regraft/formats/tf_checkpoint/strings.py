"""How a V2 checkpoint stores strings: their lengths as varints, a checksum of the lengths, then their bytes.

Both checksums take the lengths as 32-bit numbers, and not as the varints that are stored.
"""

from collections.abc import Sequence

from regraft.core.errors import RegraftError
from regraft.wire.crc32c import checksum
from regraft.wire.proto_scanner import encode_varint, split_strings


def encode_strings(strings: Sequence[bytes]) -> tuple[bytes, int]:
    """The bytes to store, and the tensor's checksum."""
    fixed = b"".join(len(string).to_bytes(4 if len(string) < 1 << 32 else 8, "little") for string in strings)
    rest = checksum([fixed]).to_bytes(4, "little") + b"".join(strings)
    return b"".join(encode_varint(len(string)) for string in strings) + rest, checksum([fixed, rest])


def decode_strings(data: bytes, count: int, crc: int) -> list[bytes] | None:
    """None if the bytes are damaged."""
    try:
        strings, _ = split_strings(data, count, gap=4)
    except RegraftError:
        return None
    return strings if encode_strings(strings) == (data, crc) else None
