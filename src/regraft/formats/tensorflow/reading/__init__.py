"""Read TensorFlow graphs: a GraphDef, a MetaGraphDef, a SavedModel or a Hub module, each as binary or as text.

A frozen graph's weights are its constants. Any other graph is joined with a checkpoint, which a SavedModel and a meta
graph find by themselves. Which tensor goes into which variable is the lowering's business, since it takes following the
graph's own restore ops.
"""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from regraft.core.dataflow import Node
from regraft.core.dtypes import STRING, is_float
from regraft.core.errors import AGAIN, RegraftError, no_such_signature
from regraft.core.source import Probe, Selection, Source
from regraft.core.tensor import Tensor
from regraft.core.text import bytes_text, shape_text
from regraft.core.weights import Weights
from regraft.formats.tensorflow.reading.binary import Decoder
from regraft.formats.tensorflow.reading.meta_graphs import loaded, serving
from regraft.formats.tensorflow.reading.network import FILL_LIMIT, VARIABLES, TensorFlowNetwork
from regraft.formats.tensorflow.reading.recognition import GRAPH, META_GRAPH, SAVED_MODEL, binary_kind, text_kind
from regraft.wire.proto_message import Message
from regraft.wire.proto_scanner import mapped

_FORMATS = {GRAPH: "tf-graph", META_GRAPH: "tf-meta-graph", SAVED_MODEL: "tf-saved-model"}
_HUB_MARK = "tfhub_module.pb"


def matches(probe: Probe) -> bool:
    return _main_file(probe.path) != probe.path or _kind(probe) is not None


def read(path: Path, selection: Selection) -> Source:
    path = _main_file(path)
    probe = Probe(path)
    kind = _kind(probe)
    if kind is None:
        raise RegraftError(f"{path}: not a SavedModel, or a damaged one", AGAIN)
    if text_kind(probe.head):
        from regraft.formats.tensorflow.reading.text import as_binary

        encoded = as_binary(path, kind)
        decoder = Decoder(lambda: nullcontext(encoded), None)
    else:
        decoder = Decoder(partial(mapped, path), path)
    with decoder.reopen() as buffer:
        network, facts = _decode(decoder, Message(buffer), kind, path.parent, selection)
    if not network.nodes:
        raise RegraftError(f"{path}: the graph has no nodes")
    beside = (*network.assets.values(), *[path.with_name(_HUB_MARK)] * (kind == SAVED_MODEL))
    files = (path, *dict.fromkeys(file for file in beside if file.is_file()))
    checkpoint = _checkpoint_beside(path, kind)
    nodes = network.nodes if checkpoint else {**dict(_weights_in_functions(network)), **network.nodes}
    source = Source(_FORMATS[kind], files, _constants(nodes), network, facts=facts)
    return replace(source, join=partial(_joined, source, network), companion=checkpoint)


def _main_file(path: Path) -> Path:
    folder = path.parent if path.name == _HUB_MARK else path
    inside = (folder / name for name in ("saved_model.pb", "saved_model.pbtxt"))
    return next((file for file in inside if file.is_file()), path) if folder.is_dir() else path


def _kind(probe: Probe) -> str | None:
    if not probe.head:
        return None
    named = SAVED_MODEL if probe.path.name == "saved_model.pb" else META_GRAPH if probe.suffix == ".meta" else None
    return text_kind(probe.head) or binary_kind(probe.path) or named


def _decode(
    decoder: Decoder, top: Message, kind: str, folder: Path, selection: Selection
) -> tuple[TensorFlowNetwork, dict[str, str]]:
    if kind == GRAPH:
        if selection.signature is not None:
            raise no_such_signature(selection.signature, ())
        return decoder.graph(top), {}
    meta, undecided = (top, ()) if kind == META_GRAPH else serving(list(top.messages(2)), selection.stages)
    if undecided:
        return replace(decoder.meta_graph(meta), undecided=undecided, stands_in=True), {}
    network, facts = loaded(decoder, meta, folder, selection.signature)
    return network, {key: fact for key, fact in facts.items() if fact}


def _weights_in_functions(network: TensorFlowNetwork) -> Iterator[tuple[str, Node]]:
    """The arrays of floats. A function's axes and counters are left out, since its name changes with every export."""
    for function_name, function in network.functions.items():
        for name, node in function().nodes.items():
            if isinstance(value := node.attrs.get("value"), Tensor) and value.ndim and is_float(value.dtype):
                yield f"{function_name}/{name}", node


def _constants(nodes: Mapping[str, Node]) -> Weights:
    tensors = {}
    too_much = sum(node.filled_bytes for node in nodes.values()) > FILL_LIMIT
    for name, node in nodes.items():
        tensor = node.attrs.get("value")
        if node.op == "Const" and isinstance(tensor, Tensor) and tensor.dtype != STRING:
            hollow = too_much and node.filled_bytes
            tensors[name] = replace(tensor, stream=partial(_refuse_filling, name, tensor)) if hollow else tensor
    return Weights(tensors)


def _refuse_filling(name: str, tensor: Tensor) -> NoReturn:
    raise RegraftError(
        f"{name}: the constant declares the shape {shape_text(tensor.shape)}, but the file does not hold its values",
        f"at most {bytes_text(FILL_LIMIT)} of constants are filled in from repeated values",
    )


def _checkpoint_beside(path: Path, kind: str) -> Path | None:
    if kind == GRAPH:
        return None
    prefix = path.parent / "variables" / "variables" if kind == SAVED_MODEL else path.with_suffix("")
    beside = [file.name for file in prefix.parent.iterdir() if file != path] if prefix.parent.is_dir() else []
    parts = tuple(prefix.name + ending for ending in (".index", ".data-", "-00000-of-"))
    return prefix if any(name.startswith(parts) or name == prefix.name for name in beside if prefix != path) else None


def _joined(source: Source, network: TensorFlowNetwork, stored: Source) -> Source:
    if stored.network is not None:
        raise RegraftError(f"{source.files[0]} and {stored.files[0]} are two models", "give one at a time")
    if source.format == _FORMATS[GRAPH] and not any(node.op in VARIABLES for node in network.nodes.values()):
        raise RegraftError(
            f"{source.files[0]}: the graph is frozen, so {stored.files[0]} would not be used", "give the graph alone"
        )
    joined = replace(network, checkpoint=stored.weights)
    return replace(source, weights=stored.weights, network=joined, notes=source.notes + stored.notes)
