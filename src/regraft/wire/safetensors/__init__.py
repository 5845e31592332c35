"""safetensors: eight bytes of length, a JSON header, then raw little-endian values. It has no checksums."""
