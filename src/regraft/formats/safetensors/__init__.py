"""safetensors: eight bytes of length, a JSON header, then raw little-endian values. It has no checksums."""

from regraft.formats.record import Format, Reader, WeightWriter
from regraft.formats.safetensors.reader import matches, read
from regraft.formats.safetensors.writer import holds, write

FORMAT = Format(
    "safetensors",
    reader=Reader(
        "safetensors", matches, read, kernels=None, keeps_order=True, suffixes=(".safetensors",), find_models=None
    ),
    graphs=None,
    writer=WeightWriter(suffixes=(".safetensors",), write=write, holds=holds, write_shards=write),
)
