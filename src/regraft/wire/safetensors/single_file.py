"""Read and write one safetensors file.

As in the reference library, the tensors must fill the file exactly, with no gap and no overlap. With no checksums,
that is the only evidence of damage. The header keeps the tensors' order. Their values are written widest type first,
so that each is aligned in a memory map.
"""

import json
import math
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from regraft.core import progress
from regraft.core.dtypes import dtype_name, dtype_named
from regraft.core.errors import AGAIN, RegraftError, within
from regraft.core.staging import Stage
from regraft.core.tensor import CHUNK_BYTES, Tensor, located
from regraft.core.text import shape_text
from regraft.core.weights import Weights
from regraft.wire.safetensors.stale_files import remove_older_shards
from regraft.wire.stored_tensors import InFile, checked_shape, packed, unreadable
from regraft.wire.streaming import raw_bytes, write_all

MAX_HEADER_BYTES = 100_000_000  # The reference library refuses more.
METADATA = "__metadata__"

NAMES = {
    "BOOL": "bool",
    "U8": "uint8",
    "I8": "int8",
    "U16": "uint16",
    "I16": "int16",
    "U32": "uint32",
    "I32": "int32",
    "U64": "uint64",
    "I64": "int64",
    "F16": "float16",
    "BF16": "bfloat16",
    "F32": "float32",
    "F64": "float64",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
CODES = {name: code for code, name in NAMES.items()}

# Types of less than a byte, with their bits. They are listed, and not read.
PACKED = {"F4": ("float4_e2m1fn", 4), "F6_E2M3": ("float6_e2m3fn", 6), "F6_E3M2": ("float6_e3m2fn", 6)}


def read_file(path: Path) -> tuple[Weights, dict[str, str]]:
    """Its tensors and its metadata."""
    header, data = _read_header(path)
    metadata = header.pop(METADATA, None) or {}
    if not isinstance(metadata, dict):
        raise RegraftError(f"{path}: the header is damaged: {METADATA} is not a JSON object", AGAIN)
    tensors, ranges = {}, []
    for name, entry in header.items():
        with within(f"{path}: {name}"):
            tensors[name] = _tensor(entry, data, name)
        start, end = entry["data_offsets"]
        ranges.append((start, end, name))
    reached = 0
    for start, end, name in sorted(ranges):
        if start != reached:
            raise RegraftError(f"{path}: the header is damaged: {name} overlaps a tensor, or follows a gap", AGAIN)
        reached = end
    if reached != data.size:
        raise RegraftError(f"{path}: {data.size - reached:,} bytes follow the header's last tensor", AGAIN)
    texts = {key: value if isinstance(value, str) else json.dumps(value) for key, value in metadata.items()}
    return Weights(tensors), texts


def _read_header(path: Path) -> tuple[dict[str, Any], InFile]:
    room = path.stat().st_size - 8
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > min(room, MAX_HEADER_BYTES):
            limit = f"the file has {room + 8:,}" if length > room else f"the limit is {MAX_HEADER_BYTES:,}"
            raise RegraftError(f"{path}: the header claims {length:,} bytes, and {limit}", AGAIN)
        try:
            header = json.loads(file.read(length).decode(), object_pairs_hook=_without_repeats)
            "".join(header.keys()).encode()  # JSON can spell half of a surrogate pair, which no file can hold.
        except (ValueError, RecursionError, AttributeError) as error:
            raise RegraftError(f"{path}: the header is damaged: {error}", AGAIN) from None
    return header, InFile(path, 8 + length, room - length)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found = dict(pairs)
    if len(found) != len(pairs):
        raise ValueError(f"it has {next(key for key, value in pairs if found.pop(key, pairs) is pairs)} twice")
    return found


def _tensor(entry: object, data: InFile, name: str) -> Tensor:
    match entry:
        case {"dtype": str(code), "shape": sizes, "data_offsets": [int(start), int(end)]} if start >= 0:
            shape = checked_shape(sizes)
        case _:
            raise RegraftError("its entry in the header is damaged", AGAIN)
    if code not in NAMES and code not in PACKED:
        raise RegraftError(f"its type {code} is unknown")
    dtype = dtype_named(NAMES.get(code) or PACKED[code][0])
    bits = PACKED[code][1] if code in PACKED else 8 * dtype.itemsize
    if math.prod(shape) * bits != 8 * (end - start):
        raise RegraftError(f"the header gives {end - start:,} bytes to {code} of shape {shape_text(shape)}", AGAIN)
    if code in PACKED:
        return located(unreadable(shape, dtype, f"the packed type {code} is not supported"), f"{data.path}: {name}")
    return packed(data, start, shape, dtype)


def write_unsharded(weights: Weights, metadata: Mapping[str, str], stage: Stage) -> None:
    """Write the stage's target, in place of any shards that an earlier run left under its name."""
    remove_older_shards(stage)
    with progress.task("writing", weights.nbytes) as advance:
        write_file(weights, metadata, stage.path(), advance)


def write_file(
    tensors: Mapping[str, Tensor], metadata: Mapping[str, str], path: Path, advance: progress.Advance
) -> None:
    if METADATA in tensors:
        raise RegraftError(f"safetensors keeps the name {METADATA} for itself", "give it another with --rename")
    order = sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize)
    header = _encoded_header(tensors, order, metadata)
    with path.open("wb", buffering=CHUNK_BYTES // 4) as file:
        file.write(len(header).to_bytes(8, "little") + header)
        write_all(file.write, chain.from_iterable(raw_bytes(tensors[name], advance) for name in order))


def _encoded_header(tensors: Mapping[str, Tensor], order: list[str], metadata: Mapping[str, str]) -> bytes:
    entries: dict[str, object] = {METADATA: dict(metadata)} if metadata else {}
    entries |= dict.fromkeys(tensors)
    end = 0
    for name in order:
        tensor = tensors[name]
        start, end = end, end + tensor.nbytes
        entries[name] = {"dtype": CODES[dtype_name(tensor.dtype)], "shape": tensor.shape, "data_offsets": (start, end)}
    text = json.dumps(entries, ensure_ascii=False, check_circular=False, separators=(",", ":"))
    header = text.encode(errors="backslashreplace")
    if len(header) > MAX_HEADER_BYTES:
        raise RegraftError(f"{len(tensors):,} tensors are too many for one safetensors file", "use --shard-size")
    return header + b" " * (-len(header) % 8)
