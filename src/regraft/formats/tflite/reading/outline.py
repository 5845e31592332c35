"""A TFLite model's operators, signatures and metadata, for `diff`."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

from regraft.core.dtypes import dtype_name
from regraft.core.extras import brief
from regraft.core.outline import LayerOutline, Outline, unused_name
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text
from regraft.formats.tflite.network import Operator, Subgraph, TensorInfo, TfliteNetwork
from regraft.wire.fingerprints import tensor_text


def outline(source: Source) -> Outline:
    network = source.network
    assert isinstance(network, TfliteNetwork)
    layers: Outline = {}
    for name, layer in [*_layers(network), *_signatures(network), *_attachments(network, source.files[0])]:
        layers[unused_name(name, layers)] = layer
    return layers


def _layers(network: TfliteNetwork) -> Iterator[tuple[str, LayerOutline]]:
    for index, subgraph in enumerate(network.subgraphs):
        prefix = f"subgraph {index}/" if index else ""
        yield f"subgraph {index}", LayerOutline("subgraph", *_ends(subgraph))
        for tensor in subgraph.tensors:
            if tensor in subgraph.inputs or tensor.is_variable:
                kind = "variable" if tensor.is_variable else "input"
                yield prefix + tensor.name, LayerOutline(kind, attributes={"type": _type(tensor)})
        for op in subgraph.operators:
            yield prefix + (op.outputs[0].name if op.outputs else op.type), _operator(op)


def _ends(subgraph: Subgraph) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return tuple(x.name for x in subgraph.inputs), tuple(x.name for x in subgraph.outputs)


def _operator(op: Operator) -> LayerOutline:
    texts = {name: tensor_text(x) if isinstance(x, Tensor) else brief(repr(x)) for name, x in op.options.items()}
    texts["types"] = brief("; ".join(map(_type, (*op.outputs, *op.intermediates))))
    return LayerOutline(
        op.type, tuple(x.name if x else "" for x in op.inputs), tuple(x.name for x in op.outputs), texts
    )


def _type(tensor: TensorInfo) -> str:
    kind = "handle" if tensor.dtype is None else dtype_name(tensor.dtype)
    grid = repr(tensor.grid) if tensor.grid and tensor.grid.per_channel else str(tensor.grid or kind)
    return brief(f"{shape_text(tensor.shape or tensor.allocated)} of {grid}")


def _signatures(network: TfliteNetwork) -> Iterator[tuple[str, LayerOutline]]:
    for name, signature in network.signatures.items():
        inputs, outputs = (
            tuple(f"{key}={x.name}" for key, x in s.items()) for s in (signature.inputs, signature.outputs)
        )
        subgraph = {"subgraph": str(network.subgraphs.index(signature.subgraph))}
        yield f"signature {name}", LayerOutline("signature", inputs, outputs, subgraph)


def _attachments(network: TfliteNetwork, path: Path) -> Iterator[tuple[str, LayerOutline]]:
    """Labels and other files are a zip archive at the model's end."""
    texts = {name: tensor_text(data) for name, data in network.metadata.items()}
    try:
        with zipfile.ZipFile(path) as archive:
            texts |= {x.filename: f"{x.file_size:,} bytes with CRC {x.CRC:08x}" for x in archive.infolist()}
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        pass  # most models have none
    yield "metadata", LayerOutline("metadata", attributes=texts)
