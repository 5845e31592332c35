"""Write a V2 checkpoint with one data file, and the state file that lets TensorFlow find it from its folder."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from regraft.core import progress
from regraft.core.dtypes import STRING, DType
from regraft.core.errors import RegraftError, some
from regraft.core.staging import Stage
from regraft.core.tensor import CHUNK_BYTES, Tensor
from regraft.core.weights import Weights
from regraft.formats.tf_checkpoint import objects, v2
from regraft.formats.tf_checkpoint.extras import FORMAT, Objects, Opaque
from regraft.formats.tf_checkpoint.state_file import write_state
from regraft.formats.tf_checkpoint.strings import encode_strings
from regraft.wire.crc32c import extend, masked
from regraft.wire.proto_scanner import encode_varint
from regraft.wire.sorted_table import write_table
from regraft.wire.stored_tensors import chunks_of
from regraft.wire.streaming import raw_bytes
from regraft.wire.tf_tensor import encode_shape, number_of

_HEADER = bytes([v2.SHARD_COUNT, 1, v2.VERSION, 2, 0x08, 1])  # One shard, little-endian, from producer 1.
_DATA = ".data-00000-of-00001"
_LAST_SAVED_TYPE = 25  # TensorFlow has numbers for more types than it can restore.


def holds(dtype: DType) -> bool:
    number = number_of(dtype)
    return number is not None and number <= _LAST_SAVED_TYPE


def write(weights: Weights, stage: Stage) -> list[str]:
    tensors = {name: tensor for name, tensor in weights.items() if name != objects.GRAPH_KEY}
    if reserved := [name for name in tensors if name[:1] in "\0"]:
        raise RegraftError(f"a checkpoint cannot hold the name {reserved[0]!r}", "give it another with --rename")
    own = weights.extras_of(Objects, FORMAT) or Objects()
    entries: dict[str, Tensor | Opaque] = {**own.bookkeeping, **own.opaque, **tensors}
    entries.pop(objects.GRAPH_KEY, None)
    if _is_object_based(tensors, own):
        entries[objects.GRAPH_KEY] = _object_graph(own, entries)
    prefix = stage.target.name
    _clear_prefix(stage)
    with (
        progress.task("writing", weights.nbytes) as advance,
        stage.path(f"{prefix}.index").open("wb") as index,
        stage.path(f"{prefix}{_DATA}").open("wb", buffering=CHUNK_BYTES // 4) as data,
    ):
        write_table(index, _records(entries, data, advance))
    return _unseen_notes(tensors, own) + write_state(stage)


def _clear_prefix(stage: Stage) -> None:
    """A file that has the prefix for its name would be read in place of the checkpoint."""
    target = stage.target
    if target.exists():
        raise RegraftError(
            f"{target}: this file would be loaded in place of the new TensorFlow checkpoint",
            "move it away, choose another name, or add --to torch to replace it with a PyTorch file",
        )
    if Path(f"{target}.index").is_file():
        for file in target.parent.iterdir():
            is_shard = re.fullmatch(rf"{re.escape(target.name)}\.data-\d{{5}}-of-\d{{5}}", file.name)
            if is_shard and not file.name.endswith(_DATA):
                stage.remove(file.name)


def _is_object_based(tensors: Mapping[str, Tensor], own: Objects) -> bool:
    """Once every name has been changed to a plain one, TensorFlow restores by name."""
    has_graph = objects.GRAPH_KEY in own.bookkeeping
    return any(
        name.endswith(objects.VARIABLE_SUFFIX)
        or (has_graph and (objects.ATTRIBUTES in name or own.origins.get(name, name) == name))
        for name in tensors
    )


def _object_graph(own: Objects, keys: Iterable[str]) -> Tensor:
    graph = own.graph()
    graph.rekey({key: own.origins.get(key, key) for key in keys})
    return Tensor.of(np.array(graph.encoded(), STRING))


def _unseen_notes(tensors: Mapping[str, Tensor], own: Objects) -> list[str]:
    unknown = [name for name in tensors if objects.GRAPH_KEY not in own.bookkeeping or not own.origins.get(name, name)]
    outside = [name for name in unknown if objects.ATTRIBUTES not in name]
    if not outside or not _is_object_based(tensors, own):
        return []
    return [f"Checkpoint.restore will not see names without {objects.VARIABLE_SUFFIX}: {', '.join(some(outside, 5))}"]


def _records(
    entries: Mapping[str, Tensor | Opaque], data: BinaryIO, advance: progress.Advance
) -> Iterator[tuple[bytes, bytes]]:
    """Write each entry's values, and yield its record for the index."""
    yield b"", _HEADER
    offset = 0
    for name in sorted(entries):  # UTF-8 sorts as its code points do.
        entry = entries[name]
        if isinstance(entry, Opaque):
            data.writelines(chunks_of(entry.data))
            kind, shape, size, crc = entry.type, entry.shape, entry.data.size, entry.checksum
        else:
            kind, shape = number_of(entry.dtype) or 0, encode_shape(entry.shape)
            size, crc = _write_values(entry, data, advance)
        head = bytes([v2.TYPE]) + encode_varint(kind) + bytes([v2.SHAPE]) + encode_varint(len(shape)) + shape
        place = bytes([v2.OFFSET]) + encode_varint(offset) + bytes([v2.SIZE]) + encode_varint(size)
        yield name.encode(), head + place + bytes([v2.CHECKSUM]) + crc.to_bytes(4, "little")
        offset += size


def _write_values(tensor: Tensor, data: BinaryIO, advance: progress.Advance) -> tuple[int, int]:
    if tensor.dtype == STRING:
        encoded, crc = encode_strings(tensor.numpy().ravel().tolist())
        return data.write(encoded), crc
    crc = 0
    for chunk in raw_bytes(tensor, advance):
        crc = extend(crc, np.frombuffer(chunk, np.uint8))
        data.write(chunk)
    return tensor.nbytes, masked(crc)
