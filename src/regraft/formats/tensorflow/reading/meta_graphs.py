"""What a SavedModel, a Hub module or a meta graph says about its graph: which one serves, and how it is loaded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.dtypes import STRING
from regraft.core.errors import RegraftError, one_of, some
from regraft.core.tensor import Tensor
from regraft.formats.tensorflow.reading.binary import Decoder
from regraft.formats.tensorflow.reading.network import Signature, TensorFlowNetwork, parse_ref
from regraft.formats.tensorflow.reading.object_graph import ObjectGraph
from regraft.formats.tensorflow.reading.signatures import chosen_signature
from regraft.wire.proto_message import Message

_INIT_SIGNATURE = "__saved_model_init_op"
_INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op", "table_initializer")


def serving(metas: Sequence[Message], wanted: Sequence[str]) -> tuple[Message, tuple[str, ...]]:
    """The meta graph with the tags `wanted`, or else the one for inference. That of a Hub module has no tags.

    If the tags do not tell, the first stands in so that the weights can be read, and a refusal comes with it.
    """
    tags = [set(meta.message(1).texts(4)) for meta in metas]
    choices = some(" ".join(f"--stage {tag}" for tag in sorted(own)) or "no --stage" for own in tags)
    if not metas:
        raise RegraftError("the SavedModel holds no graph")
    if wanted and set(wanted) not in tags:
        raise RegraftError(f"no meta graph is tagged {', '.join(wanted)}", one_of(choices))
    serves = [own for own in tags if "serve" in own]
    for fitting in (set(wanted) or {"serve"}, set(), *(serves if len(serves) == 1 else ())):
        if fitting in tags:
            return metas[tags.index(fitting)], ()
    return metas[0], () if len(metas) == 1 else ("no meta graph is tagged serve and nothing else", one_of(choices))


def loaded(
    decoder: Decoder, meta: Message, folder: Path, wanted: str | None
) -> tuple[TensorFlowNetwork, dict[str, str]]:
    """The network as TensorFlow's loader leaves it, with the signature `wanted`, and the facts for `inspect`."""
    network = decoder.meta_graph(meta)
    collections = {entry.text(1): entry.message(2) for entry in meta.messages(4)}
    packed = collections.get("saved_model_assets", Message(b"")).message(5).messages(1)
    assets = list(meta.messages(6)) or [one.message(2 if one.parts(2) else 3) for one in packed]  # 3: see `text.py`
    paths = [(parse_ref(asset.message(1).text(1)).node, _asset_path(folder, asset.text(2))) for asset in assets]
    network = replace(network, init=_init(network.signatures, collections), assets=dict(paths))
    if network.restore is None and "variables" in collections:
        restores = {node.name: node for node in _partition_restores(collections["variables"])}
        network = replace(network, nodes={**restores, **network.nodes})
    objects = ObjectGraph(meta.message(7), network, [name for name, _ in paths])
    network, facts = chosen_signature(network, objects, wanted, hub="serve" not in meta.message(1).texts(4))
    return network, {"tensorflow": meta.message(1).text(5), **facts}


def _init(signatures: Mapping[str, Signature], collections: Mapping[str, Message]) -> tuple[str, ...]:
    if _INIT_SIGNATURE in signatures:
        return tuple(ref.node for ref in signatures[_INIT_SIGNATURE].outputs.values())
    listed = next((collections[name] for name in _INIT_COLLECTIONS if name in collections), Message(b""))
    return tuple(parse_ref(name).node for name in listed.message(1).texts(1))


def _asset_path(folder: Path, name: str) -> Path:
    """TensorFlow stores base names. Any other could lead out of the model's folder."""
    if name != PurePosixPath(name.replace("\\", "/").replace(":", "/")).name or name == ".." or "\0" in name:
        raise RegraftError(f"the asset {name} does not lie in the model's assets folder")
    return folder / "assets" / name


def _partition_restores(variables: Message) -> Iterator[Node]:
    """A Hub module has no saver. These are the ops with which one would give each partition its slice of a tensor."""
    for variable in variables.message(2).messages(1):
        name, part = parse_ref(variable.text(1)).node, variable.message(4)
        if key := part.text(1):
            extents = ":".join(f"{at},{count}" for at, count in zip(part.integers(3), part.integers(4), strict=False))
            words = {"file": "", "key": key, "slice": " ".join([*map(str, part.integers(2)), extents])}
            operands = {f"{name}/restore/{role}": word for role, word in words.items()}
            for operand, word in operands.items():
                yield Node(operand, "Const", attrs={"value": Tensor.of(np.array([word.encode()], STRING))})
            yield Node(f"{name}/restore/read", "RestoreV2", tuple(map(Ref, operands)))
            yield Node(f"{name}/restore", "Assign", (Ref(name), Ref(f"{name}/restore/read")))
