"""Write ONNX, streaming each weight from its file. A model past protobuf's 2 GB gets them in `NAME.onnx.data`."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import onnx

from regraft.core import progress
from regraft.core.staging import Stage
from regraft.core.tensor import Tensor
from regraft.emit import Export, Written, require_ranks
from regraft.graph.gaps import close_gaps
from regraft.graph.serialising import refer, skeleton
from regraft.wire.scanner import field_head

MESSAGE_BYTES = 2**31 - 2**20
PAGE_BYTES = 1 << 16  # external data at such offsets can be mapped into memory on every system
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9

Stored = Sequence[tuple[onnx.TensorProto, Tensor]]


def write(export: Export, stage: Stage) -> Written:
    graph = close_gaps(export.graph({}))
    require_ranks(graph, "ONNX")
    notes = [
        f"the rank of {name} depends on the run: ONNX Runtime accepts that, and ONNX's checker does not"
        for name, port in graph.outputs.items()
        if port.shape is None
    ]
    origin = export.origin()
    graph.model.producer_name, graph.model.producer_version = "regraft", origin["regraft"]
    graph.model.metadata_props.update(origin)
    model, stored = skeleton(graph)
    for name, default in graph.defaults.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(default.numpy(), name))
    total = sum(tensor.nbytes for _, tensor in stored)
    with progress.task("writing", total) as advance:
        if model.ByteSize() + total + sum(header.ByteSize() + 16 for header, _ in stored) > MESSAGE_BYTES:
            name = f"{stage.target.name}.data"
            with stage.path(name).open("wb") as file:
                _write_external(file, name, model, stored, advance)
            notes.append(f"the weights are in {name}, which must stay beside the model")
            stored = []
        with stage.path().open("wb") as file:
            _write_model(file, model, stored, advance)
    return Written(graph, len(graph.model.graph.initializers), notes)


def _write_external(
    file: BinaryIO, name: str, model: onnx.ModelProto, stored: Stored, advance: progress.Advance
) -> None:
    for header, tensor in stored:
        file.write(bytes(-file.tell() % (PAGE_BYTES if tensor.nbytes >= 16 * PAGE_BYTES else 64)))
        model.graph.initializer.append(refer(header, name, file.tell(), tensor.nbytes))
        _write_values(file, tensor, advance)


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
