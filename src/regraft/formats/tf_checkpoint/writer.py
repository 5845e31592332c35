"""Write a V2 checkpoint with one data file, and the state file that lets TensorFlow find it from its folder."""

import os
from collections.abc import Iterator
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
from regraft.formats.tf_checkpoint.locating import STATE_FILE, locate, named_in_state
from regraft.formats.tf_checkpoint.strings import encode_strings
from regraft.wire.crc32c import extend, masked
from regraft.wire.scanner import encode_varint
from regraft.wire.table import write_table
from regraft.wire.tf_tensor import encode_shape, number_of
from regraft.wire.writing import raw_bytes

_HEADER = bytes([v2.SHARD_COUNT, 1, v2.VERSION, 2, 0x08, 1])  # One shard, little-endian, from producer 1.
_LAST_SAVED_TYPE = 25  # TensorFlow has numbers for more types than it can restore.


def holds(dtype: DType) -> bool:
    number = number_of(dtype)
    return number is not None and number <= _LAST_SAVED_TYPE


def write(weights: Weights, stage: Stage) -> list[str]:
    tensors = {name: tensor for name, tensor in weights.items() if name != objects.GRAPH_KEY}
    if reserved := [name for name in tensors if name[:1] in "\0"]:
        raise RegraftError(f"a checkpoint cannot hold the name {reserved[0]!r}", "give it another with --rename")
    notes = _add_object_graph(tensors)
    prefix = stage.target.name
    with (
        progress.task("writing", weights.nbytes) as advance,
        stage.path(f"{prefix}.index").open("wb") as index,
        stage.path(f"{prefix}.data-00000-of-00001").open("wb", buffering=CHUNK_BYTES // 4) as data,
    ):
        write_table(index, _records(tensors, data, advance))
    return notes + _write_state(stage)


def _add_object_graph(tensors: dict[str, Tensor]) -> list[str]:
    if not any(name.endswith(objects.VARIABLE_SUFFIX) for name in tensors):
        return []
    outside = [name for name in tensors if objects.ATTRIBUTES not in name]
    graph = objects.object_graph(sorted(tensors.keys() - outside))
    tensors[objects.GRAPH_KEY] = Tensor.of(np.array(graph, STRING))
    listed = ", ".join(some(outside, 5))
    return [f"Checkpoint.restore will not see names without {objects.VARIABLE_SUFFIX}: {listed}"] if outside else []


def _records(tensors: dict[str, Tensor], data: BinaryIO, advance: progress.Advance) -> Iterator[tuple[bytes, bytes]]:
    """Write each tensor's values, and yield its record for the index."""
    yield b"", _HEADER
    offset = 0
    for name in sorted(tensors):  # UTF-8 sorts as its code points do.
        tensor = tensors[name]
        size, crc = _write_values(tensor, data, advance)
        shape = encode_shape(tensor.shape)
        head = bytes([v2.TYPE, number_of(tensor.dtype) or 0, v2.SHAPE]) + encode_varint(len(shape)) + shape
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


def _write_state(stage: Stage) -> list[str]:
    """A state file is kept if it leads to the input, since the folder would otherwise come to mean another model."""
    state = stage.target.with_name(STATE_FILE)
    if state == stage.target or (state.exists() and (named_in_state(state) is None or _leads_to_input(state, stage))):
        return [f"no state file was written, since {state} is in use: name the new checkpoint by its prefix"]
    quoted = "".join(
        chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in os.fsencode(stage.target.name)
    )
    text = f'model_checkpoint_path: "{quoted}"\nall_model_checkpoint_paths: "{quoted}"\n'
    stage.path(STATE_FILE).write_bytes(text.encode())
    return []


def _leads_to_input(state: Path, stage: Stage) -> bool:
    return any(
        source.exists() and source.parent.samefile(state.parent) and _is_named(source, state) for source in stage.inputs
    )


def _is_named(source: Path, state: Path) -> bool:
    try:
        return locate(source).prefix.name == locate(state).prefix.name
    except RegraftError:
        return False
