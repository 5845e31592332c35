"""Read TensorFlow graphs: a GraphDef, a MetaGraphDef or a SavedModel, each as binary or as text.

A frozen graph's weights are its constants. Any other graph is joined with a checkpoint, which a SavedModel and a meta
graph find by themselves. Which tensor goes into which variable is the lowering's business, since it takes following the
graph's own restore ops.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from regraft.core.dtypes import STRING
from regraft.core.errors import AGAIN, RegraftError, nearest, some
from regraft.core.source import Probe, Selection, Source
from regraft.core.tensor import Tensor
from regraft.core.text import bytes_text, shape_text
from regraft.core.weights import Weights
from regraft.formats.tf_graph.decoding import Decoder, Message
from regraft.formats.tf_graph.network import FILL_LIMIT, FILLED, VARIABLES, Network, Signature
from regraft.formats.tf_graph.recognition import GRAPH, META_GRAPH, SAVED_MODEL, binary_kind, text_kind
from regraft.wire.scanner import mapped

_FORMATS = {GRAPH: "tf-graph", META_GRAPH: "tf-meta-graph", SAVED_MODEL: "tf-saved-model"}
_DEFAULT_SIGNATURE = "serving_default"


def matches(probe: Probe) -> bool:
    return _main_file(probe.path) != probe.path or _kind(probe) is not None


def read(path: Path, selection: Selection) -> Source:
    path = _main_file(path)
    probe = Probe(path)
    kind = _kind(probe)
    if kind is None:
        raise RegraftError(f"{path}: not a SavedModel, or a damaged one", AGAIN)
    if text_kind(probe.head):
        from regraft.formats.tf_graph.text import as_binary

        encoded = as_binary(path, kind)
        decoder = Decoder(lambda: nullcontext(encoded), None)
    else:
        decoder = Decoder(partial(mapped, path), path)
    with decoder.reopen() as buffer:
        network, facts = _decode(decoder, Message(buffer), kind, selection.signature)
    if not network.nodes:
        raise RegraftError(f"{path}: the graph has no nodes")
    source = Source(_FORMATS[kind], (path,), _constants(network), network, facts=facts)
    return replace(source, join=partial(_joined, source, network), companion=_checkpoint_beside(path, kind))


def _main_file(path: Path) -> Path:
    inside = (path / name for name in ("saved_model.pb", "saved_model.pbtxt"))
    return next((file for file in inside if file.is_file()), path) if path.is_dir() else path


def _kind(probe: Probe) -> str | None:
    if not probe.head:
        return None
    named = SAVED_MODEL if probe.path.name == "saved_model.pb" else META_GRAPH if probe.suffix == ".meta" else None
    return text_kind(probe.head) or binary_kind(probe.path) or named


def _decode(decoder: Decoder, top: Message, kind: str, wanted: str | None) -> tuple[Network, dict[str, str]]:
    if kind == GRAPH:
        _choose({}, wanted)
        return decoder.graph(top), {}
    meta = top if kind == META_GRAPH else _serving(list(top.messages(2)))
    network, signatures = decoder.meta_graph(meta)
    signatures = {name: signature for name, signature in sorted(signatures.items()) if not name.startswith("__")}
    chosen = _choose(signatures, wanted)
    facts = {"tensorflow": meta.message(1).text(5), "signature": chosen, "signatures": ", ".join(signatures)}
    return replace(network, signature=signatures.get(chosen)), {key: fact for key, fact in facts.items() if fact}


def _serving(metas: list[Message]) -> Message:
    tags = [meta.message(1).texts(4) for meta in metas]
    serving = [(len(own), index) for index, own in enumerate(tags) if "serve" in own or len(metas) == 1]
    if not serving:
        raise RegraftError("no meta graph is tagged serve", *some(f"one is tagged {', '.join(own)}" for own in tags))
    return metas[min(serving)[1]]


def _choose(signatures: Mapping[str, Signature], wanted: str | None) -> str:
    """With several signatures and no default, the first is taken. Its name is among the facts."""
    if wanted is None:
        return _DEFAULT_SIGNATURE if _DEFAULT_SIGNATURE in signatures else next(iter(signatures), "")
    if wanted not in signatures:
        there = f"it has {', '.join(some(signatures))}" if signatures else "it has none: leave out --signature"
        raise RegraftError(f"the model has no signature {wanted}", there, nearest(wanted, signatures))
    return wanted


def _constants(network: Network) -> Weights:
    tensors = {}
    too_much = sum(node.attrs.get(FILLED, 0) for node in network.nodes.values()) > FILL_LIMIT
    for name, node in network.nodes.items():
        tensor = node.attrs.get("value")
        if node.op == "Const" and isinstance(tensor, Tensor) and tensor.dtype != STRING:
            hollow = too_much and FILLED in node.attrs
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


def _joined(source: Source, network: Network, stored: Source) -> Source:
    if stored.network is not None:
        raise RegraftError(f"{source.files[0]} and {stored.files[0]} are two models", "give one at a time")
    if source.format == _FORMATS[GRAPH] and not any(node.op in VARIABLES for node in network.nodes.values()):
        raise RegraftError(
            f"{source.files[0]}: the graph is frozen, so {stored.files[0]} would not be used", "give the graph alone"
        )
    joined = replace(network, checkpoint=stored.weights)
    return replace(source, weights=stored.weights, network=joined, notes=source.notes + stored.notes)
