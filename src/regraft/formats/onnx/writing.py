"""Write ONNX, streaming each weight from its file. A model past protobuf's 2 GB gets them in `NAME.onnx.data`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir

from regraft.core import progress
from regraft.core.errors import RegraftError
from regraft.core.source import Selection
from regraft.core.staging import Stage
from regraft.core.tensor import Tensor
from regraft.formats.onnx import reading as reader
from regraft.graph.export import Export, Written
from regraft.graph.model_proto import refer, skeleton
from regraft.wire.proto_scanner import field_head

MESSAGE_BYTES = 2**31 - 2**20
PAGE_BYTES = 1 << 16  # external data at such offsets can be mapped into memory on every system
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9

Stored = Sequence[tuple[onnx.TensorProto, Tensor]]


def write(export: Export, stage: Stage) -> Written:
    graph = export.graph({})
    notes = [
        f"the rank of {name} depends on the run: ONNX Runtime accepts that, and ONNX's checker does not"
        for name, spec in graph.outputs.items()
        if spec.shape is None
    ]
    origin = export.origin()
    graph.model.producer_name, graph.model.producer_version = "regraft", origin["regraft"]
    graph.model.metadata_props.update(origin)
    model, stored = skeleton(graph)
    model.graph.input.extend(map(ir.serde.serialize_value, graph.overridable))
    for name, default in graph.defaults.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(default.numpy(), name))
    total = sum(tensor.nbytes for _, tensor in stored)
    data = stage.target.with_name(_data_name(stage.target))
    with progress.task("writing", total) as advance:
        if model.ByteSize() + total + sum(header.ByteSize() + 16 for header, _ in stored) > MESSAGE_BYTES:
            with stage.path(data.name, ours=lambda old: _was_written_for(old, stage.target)).open("wb") as file:
                model.graph.initializer.extend(_write_external(file, data.name, stored, advance))
            notes.append(f"the weights are in {data.name}, which must stay beside the model")
            stored = []
        elif _was_written_for(data, stage.target) and not any(map(data.samefile, filter(Path.exists, stage.inputs))):
            stage.remove(data.name)
        with stage.path().open("wb") as file:
            _write_model(file, model, stored, advance)
    return Written(graph, len(graph.model.graph.initializers), notes)


def _data_name(target: Path) -> str:
    """The model spells this name in UTF-8, which its own name need not be."""
    return f"{os.fsencode(target.name).decode(errors='replace')}.data"


def _was_written_for(data: Path, target: Path) -> bool:
    """Whether `target` is a model that regraft wrote, whose weights fill `data` to its end."""
    if not data.is_file() or not target.is_file():
        return False
    try:
        old = reader.read(target, Selection())
    except (RegraftError, ValueError):  # It is not a model, or it is empty.
        return False
    if old.facts.get("producer") != "regraft" or data not in old.files:
        return False
    stored = onnx.ModelProto.FromString(target.read_bytes()).graph.initializer
    places = (onnx.external_data_helper.ExternalDataInfo(tensor) for tensor in stored if tensor.external_data)
    return data.stat().st_size in {(place.offset or 0) + (place.length or 0) for place in places}


def _write_external(file: BinaryIO, name: str, stored: Stored, advance: progress.Advance) -> list[onnx.TensorProto]:
    """Returns the headers, which then refer to the file."""
    for header, tensor in stored:
        file.write(bytes(-file.tell() % (PAGE_BYTES if tensor.nbytes >= 16 * PAGE_BYTES else 64)))
        refer(header, name, file.tell(), tensor.nbytes)
        _write_values(file, tensor, advance)
    return [header for header, _ in stored]


def _write_model(file: BinaryIO, model: onnx.ModelProto, stored: Stored, advance: progress.Advance) -> None:
    """Every length is known beforehand, so the message can be written in one pass."""
    body = model.graph.SerializeToString(deterministic=True)
    model.ClearField("graph")
    heads = []
    for header, tensor in stored:
        head = header.SerializeToString() + field_head(_RAW_DATA, tensor.nbytes)
        heads.append(field_head(_INITIALIZER, len(head) + tensor.nbytes) + head)
    length = len(body) + sum(map(len, heads)) + sum(tensor.nbytes for _, tensor in stored)
    file.write(model.SerializeToString(deterministic=True) + field_head(_GRAPH, length) + body)
    for head, (_, tensor) in zip(heads, stored, strict=True):
        file.write(head)
        _write_values(file, tensor, advance)


def _write_values(file: BinaryIO, tensor: Tensor, advance: progress.Advance) -> None:
    for chunk in tensor.chunks():
        file.write(chunk.view(np.uint8).data)
        advance(chunk.nbytes)
