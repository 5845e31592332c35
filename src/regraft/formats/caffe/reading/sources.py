"""Make a Source of each kind of Caffe file, and of a prototxt together with its weights."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from regraft.core.errors import AGAIN, RegraftError, nearest, some
from regraft.core.source import Selection, Source
from regraft.core.tensor import Tensor
from regraft.core.weights import Weights
from regraft.formats.caffe.reading import binary, blobs, legacy, network
from regraft.formats.caffe.reading.network import CaffeLayer, Net
from regraft.formats.caffe.reading.settings import Settings
from regraft.wire import proto_text
from regraft.wire.proto_text import Fields

_FORMAT, _MEAN = "caffe", "caffe-mean"
_NET_FIELDS = ("name", "layer", "layers", "input", "input_dim", "input_shape", "state", "force_backward", "debug_info")


def mean(path: Path) -> Source:
    return Source(_MEAN, (path,), Weights({"mean": binary.read_blob(path)}))


def caffemodel(path: Path, selection: Selection) -> Source:
    fields = binary.read_net(path)
    if not fields.get("layer") and not fields.get("layers"):
        raise RegraftError("it holds no layers: it is truncated, or not a caffemodel", AGAIN)
    layers = blobs.attach(network.saved_layers(legacy.current_layers(fields), selection), {})
    source = Source(_FORMAT, (path,), _weights(layers), facts=_facts(fields))
    if not any(layer.tops for layer in layers):
        return replace(source, no_network=("it holds weights, but no graph", "give its .prototxt as well"))
    if _was_saved_in_training(layers) and (selection.phase or "").upper() != "TRAIN":
        reason = "its own graph is the one for training, which normalises by each batch"
        return replace(source, no_network=(reason, "give the deploy prototxt as well, or add --phase train"))
    return replace(source, network=Net(tuple(layers), binary=True, has_weights=True))


def prototxt(path: Path, selection: Selection) -> Source:
    fields = proto_text.parse(path.read_bytes())
    _check_outline(fields)
    every_layer = legacy.current_layers(fields)
    layers = network.chosen_layers(every_layer, Settings.of("NetParameter", fields).state, selection)

    def with_weights(stored: blobs.Stored | None, unused: Mapping[str, Tensor]) -> Source:
        attached = blobs.attach(layers, stored or {})
        net = Net(tuple(attached), binary=False, has_weights=stored is not None, unused=unused, declared=every_layer)
        notes = () if stored is None else _notes(attached, stored, unused)
        return Source(_FORMAT, (path,), _weights(attached), net, facts=_facts(fields), notes=notes)

    def join(weights: Source) -> Source:
        stored = _by_layer(weights)
        names = (str(name) for layer in every_layer for name in layer.get("name", ()))
        used = {tensor for name in names for tensor in stored.get(name, {}).values()}
        own = (item for item in weights.weights.items() if not item[0].startswith("diff/"))
        joined = with_weights(stored, {name: tensor for name, tensor in own if tensor not in used})
        if weights.weights and not joined.weights:
            raise RegraftError(
                f"{weights.files[0]}: none of its weights belongs to a layer of {path.name}",
                f"it holds {', '.join(some(weights.weights, 4))}",
            )
        return joined

    return replace(with_weights(None, {}), join=join)


def _check_outline(fields: Fields) -> None:
    if "base_lr" in fields or "net" in fields or "train_net" in fields:
        raise RegraftError("these are a solver's settings, not a network", "give the prototxt that has the layers")
    for name, values in fields.items():
        # Forks add options for memory and precision here. But a misspelt `layer` must not vanish.
        if name not in _NET_FIELDS and any(isinstance(value, dict) and "type" in value for value in values):
            raise RegraftError(f"the block {name} is unknown", nearest(name, _NET_FIELDS))
    if not fields.get("layer") and not fields.get("layers"):
        raise RegraftError("it defines no layers")


def _by_layer(source: Source) -> blobs.Stored:
    if source.format == _MEAN:
        raise RegraftError(f"{source.files[0]}: this is a mean image, not weights", "pass it as --mean FILE")
    hdf5 = all(re.fullmatch(r"(data|diff)/.+/\d+", name) for name in source.weights) and source.format != _FORMAT
    pattern = re.compile(("data/" if hdf5 else "") + r"(.*)/(\d{1,3})", re.DOTALL)
    stored: dict[str, dict[int, Tensor]] = {}
    for name, tensor in source.weights.items():
        if found := pattern.fullmatch(name):
            stored.setdefault(found[1], {})[int(found[2])] = tensor
    return stored


def _weights(layers: Sequence[CaffeLayer]) -> Weights:
    """Of layers with one name, Caffe loads the last. The earlier ones are kept as `NAME#1`, and so on."""
    holders = [layer for layer in layers if any(blob.tensor for blob in layer.blobs)]
    total, seen = Counter(layer.name for layer in holders), Counter[str]()
    tensors: dict[str, Tensor] = {}
    for layer in holders:
        seen[layer.name] += 1
        name = layer.name if seen[layer.name] == total[layer.name] else f"{layer.name}#{seen[layer.name]}"
        tensors |= {f"{name}/{index}": blob.tensor for index, blob in enumerate(layer.blobs) if blob.tensor}
    return Weights(tensors)


def _facts(fields: Fields) -> dict[str, str]:
    name = Settings.of("NetParameter", fields).name
    return {"name": name} if name else {}


def _was_saved_in_training(layers: Sequence[CaffeLayer]) -> bool:
    norms = (layer.settings for layer in layers if layer.type == "BatchNorm")
    return any(
        s.get("phase", "TRAIN") == "TRAIN" and not s.batch_norm_param.get("use_global_stats", True) for s in norms
    )


def _notes(layers: Sequence[CaffeLayer], stored: blobs.Stored, unused: Mapping[str, Tensor]) -> tuple[str, ...]:
    names = {layer.name for layer in layers}
    of_layers = {tensor for tensors in stored.values() for tensor in tensors.values()}
    left_out = [name for name in stored if name not in names]
    left_out += [name for name, tensor in unused.items() if tensor not in of_layers]
    unstored = [layer for layer in layers if any(blob.tensor is None for blob in layer.blobs)]
    missing = [layer for layer in unstored if any(blob.is_missing for blob in layer.blobs)]
    groups = {
        "stored, but not in the prototxt, and left out": left_out,
        "no weights are stored for": [layer.name for layer in missing],
        "not stored, and run on their fillers": [layer.name for layer in unstored if layer not in missing],
    }
    return tuple(f"{what}: {', '.join(some(found, 5))}" for what, found in groups.items() if found)
