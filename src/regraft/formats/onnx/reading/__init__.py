"""Read ONNX files without importing ONNX: the weights are lazy, and the graph stays bytes until it is used."""

from dataclasses import dataclass
from pathlib import Path

from regraft.core.errors import AGAIN, RegraftError
from regraft.core.source import Probe, Selection, Source
from regraft.core.weights import Weights
from regraft.formats.onnx.reading.weights import WeightFinder
from regraft.wire.proto_message import Message
from regraft.wire.proto_scanner import encode_field, mapped

_PRODUCER, _GRAPH, _METADATA, _FUNCTION = 2, 7, 14, 25  # ModelProto


@dataclass(frozen=True)
class OnnxNetwork:
    """`skeleton` is the ModelProto. Outside its functions, each initialiser has a name, a type and sizes, and in place
    of its values a doc string that names one of the model's weights.

    `lifted` counts the file's Constant nodes that are initialisers there.
    """

    skeleton: bytes
    lifted: int


def matches(probe: Probe) -> bool:
    """A model starts with its small IR version. A SavedModel starts with a 1 too, which no ONNX in use has."""
    head = probe.head
    return len(head) > 2 and head[0] == 0x08 and 3 <= head[1] < 64 and head[2] in b"\x12\x1a\x22\x28\x32\x3a\x42\x72"


def read(path: Path, selection: Selection) -> Source:
    finder = WeightFinder(path)
    with mapped(path) as buffer:
        model = Message(buffer)
        graphs = {graph.whole: encode_field(_GRAPH, finder.graph(graph)) for graph in model.messages(_GRAPH)}
        if not graphs:
            raise RegraftError("the file is truncated: it has no graph", AGAIN)
        for function in model.messages(_FUNCTION):
            finder.function(function)
        network = OnnxNetwork(model.with_replaced(graphs), finder.lifted)
        producer = {"producer": model.text(_PRODUCER)} if model.parts(_PRODUCER) else {}
        facts = producer | model.entries(_METADATA)
    return Source("onnx", tuple(finder.reader.files), Weights(finder.tensors), network, facts=facts)
