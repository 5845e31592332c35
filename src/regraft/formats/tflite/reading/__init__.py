"""Read `.tflite` files. Opening checks all of their tables, and leaves the constants in the file."""

import mmap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from regraft.core.errors import AGAIN, RegraftError, no_such_signature
from regraft.core.grid import Grid
from regraft.core.source import Selection, Source
from regraft.core.tensor import Tensor
from regraft.core.weights import Weights
from regraft.formats.tflite.network import Signature, TensorInfo, TfliteNetwork
from regraft.formats.tflite.reading.schema import ModelSlot
from regraft.formats.tflite.reading.tables import read_network
from regraft.wire.flatbuffer import Buffer, Malformed

_VERSION = 3


def read(path: Path, selection: Selection) -> Source:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            root = Buffer(data).root()
            if (version := root.number(ModelSlot.VERSION, "I")) != _VERSION:
                raise Malformed(f"its schema has version {version}, and the interpreter reads only {_VERSION}")
            network, description = read_network(root, path), root.text(ModelSlot.DESCRIPTION)
        except Malformed as error:
            raise RegraftError(f"{path}: this TFLite file is truncated or damaged", *error.args, AGAIN) from None
    name, served = _served(network, selection.signature)
    facts = {"description": description, "signature": name, "signatures": ", ".join(network.signatures)}
    facts = {key: text for key, text in (facts | _quantised_ends(served)).items() if text}
    is_quantised = any(x.grid for subgraph in network.subgraphs for x in subgraph.tensors)
    network = replace(network, served=served)
    weights = _weights(network)
    return Source("tflite", (path,), weights, network, facts=facts, is_quantised=is_quantised, grids=_grids(served))


def _grids(served: Signature | None) -> dict[str, Grid]:
    if served is None:
        return {}
    tensors = {x.name: x for x in served.subgraph.tensors} | dict(served.inputs) | dict(served.outputs)
    return {name: x.grid for name, x in tensors.items() if x.grid and x.grid.dtype.itemsize <= 2}


def _served(network: TfliteNetwork, wanted: str | None) -> tuple[str, Signature | None]:
    """The signature that runs, with its name. In a file that has none, the first subgraph does."""
    signatures = network.signatures
    if wanted is not None and wanted not in signatures:
        raise no_such_signature(wanted, signatures)
    if not signatures:
        main = network.subgraphs[0]
        return "", Signature(main, {x.name: x for x in main.inputs}, {x.name: x for x in main.outputs})
    name = wanted or (next(iter(signatures)) if len(signatures) == 1 else "serving_default")
    return (name, signatures[name]) if name in signatures else ("", None)


def _quantised_ends(served: Signature | None) -> dict[str, str]:
    ends = {"input": served.inputs, "output": served.outputs} if served else {}
    return {f"{kind} {name}": str(x.grid) for kind, named in ends.items() for name, x in named.items() if x.grid}


def _weights(network: TfliteNetwork) -> Weights:
    """The constants in the order in which they are used. Quantised ones are followed by what gives them meaning."""
    used = (x for subgraph in network.subgraphs for op in subgraph.operators for x in op.inputs if x is not None)
    tensors = dict.fromkeys([*used, *(x for subgraph in network.subgraphs for x in subgraph.tensors)])
    names = {x.name for x in tensors if x.values is not None}
    return Weights(dict(entry for x in tensors for entry in _stored(x, names)))


def _stored(tensor: TensorInfo, taken: set[str]) -> Iterator[tuple[str, Tensor]]:
    if tensor.values is None:
        return
    yield tensor.name, tensor.values
    if tensor.grid is not None:
        scales, zeros = tensor.grid.parameters(tensor.values.ndim)
        exact_zeros = np.array(tensor.grid.zero_points, np.int64).reshape(zeros.shape)
        for part, values in (("scale", scales), ("zero_point", exact_zeros)):
            name = f"{tensor.name}/{part}"
            while name in taken:
                name += "_"
            yield name, Tensor.of(values)
