"""safetensors: eight bytes of length, a JSON header, then raw little-endian values. It has no checksums."""

from regraft.formats.safetensors.reader import matches, read
from regraft.formats.safetensors.writer import holds, write

__all__ = ["holds", "matches", "read", "write"]
