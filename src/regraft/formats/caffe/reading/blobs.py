"""Give each layer its blobs, as Caffe does: by the layer's name, then through shared parameters, then from fillers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from regraft.core.errors import RegraftError, within
from regraft.core.tensor import Tensor
from regraft.formats.caffe.reading.network import Blob, CaffeLayer
from regraft.formats.caffe.reading.settings import Settings

Stored = Mapping[str, Mapping[int, Tensor]]  # by layer name and index, in the order of the file

CONVOLUTIONS = ("Convolution", "Deconvolution", "DepthwiseConvolution", "ConvolutionDepthwise")


class _Slot(NamedTuple):
    """A blob that a layer needs. Old files pad every shape to four axes, and `rank` is how many it really has."""

    rank: int = 4
    filler: Settings | None = None


def attach(layers: Sequence[CaffeLayer], stored: Stored) -> list[CaffeLayer]:
    """Stored blobs replace those that a layer has in its own definition."""
    slots = [_slots(layer) for layer in layers]
    # Names repeat, and the first layer of a name takes its blobs.
    takers = {layer.name: layer for layer in reversed(layers)}
    takers |= {layer.name: layer for layer, needs in zip(layers[::-1], slots[::-1], strict=True) if needs}
    shared = _shared_tensors(takers, stored)
    loose = {spec.name for layer in layers for spec in _specs(layer) if spec.name and spec.share_mode == "PERMISSIVE"}
    owners: dict[str, Blob] = {}
    attached = []
    for layer, needs in zip(layers, slots, strict=True):
        tensors = {index: blob.tensor for index, blob in enumerate(layer.blobs)}
        tensors |= stored.get(layer.name, {}) if takers[layer.name] is layer else {}
        keys = dict(enumerate(spec.name for spec in _specs(layer)))
        blobs = []
        for index in range(max(len(needs), max(tensors, default=-1) + 1)):
            key, slot = keys.get(index, ""), needs[index] if index < len(needs) else _Slot()
            tensor = shared.get(key, tensors.get(index))
            # Caffe fails on a layer that is stored with too few blobs, and so no filler stands in for the rest.
            filler = None if tensors else slot.filler
            blob = Blob(f"{layer.name}/{index}", tensor and _unpadded(tensor, slot.rank), filler, key in loose)
            blobs.append(owners.setdefault(key, blob) if key else blob)
        attached.append(replace(layer, blobs=tuple(blobs)))
    return attached


def _shared_tensors(takers: Mapping[str, CaffeLayer], stored: Stored) -> dict[str, Tensor]:
    """The stored blobs that have a name, under which layers share them. The last in the file counts."""
    specs = ((stored[name], *pair) for name in stored if name in takers for pair in enumerate(_specs(takers[name])))
    return {spec.name: blobs[index] for blobs, index, spec in specs if spec.name and index in blobs}


def is_affine_norm(settings: Settings) -> bool:
    """NVCaffe's BatchNorm may hold its own scale and bias."""
    p = settings.batch_norm_param
    return bool(p.scale_bias or "scale_filler" in p or "bias_filler" in p)


def _specs(layer: CaffeLayer) -> list[Settings]:
    with within(f"layer {layer.name}"):
        return layer.settings.all("param")


def _unpadded(tensor: Tensor, rank: int) -> Tensor:
    if tensor.ndim == 4 and 0 <= rank < 4 and set(tensor.shape[: 4 - rank]) == {1}:
        return tensor.reshape(tensor.shape[4 - rank :])
    return tensor


def _slots(layer: CaffeLayer) -> list[_Slot]:
    try:
        return _declared_slots(layer, layer.settings)
    except RegraftError:  # a setting is malformed, which is reported if the layer is run
        return []


def _declared_slots(layer: CaffeLayer, settings: Settings) -> list[_Slot]:
    learned = len(layer.bottoms) == 1  # Scale and Bias can take a second bottom in place of a blob
    match layer.type:
        case kind if kind in CONVOLUTIONS:
            return _weight_and_bias(settings.convolution_param, 4)
        case "InnerProduct":
            return _weight_and_bias(settings.inner_product_param, 2)
        case "Embed":
            return _weight_and_bias(settings.embed_param, 2)
        case "BatchNorm":
            unread = not settings.batch_norm_param.get("use_global_stats", layer.phase == "TEST")
            return [_Slot(1)] * 5 if is_affine_norm(settings) else [_Slot(1, _constant(0) if unread else None)] * 3
        case "Scale":
            p = settings.scale_param
            rank = p.num_axes if learned else -1
            return [_Slot(rank, p.get("filler", _constant(1)))] * learned + [_Slot(rank, p.bias_filler)] * p.bias_term
        case "Bias":
            return [_Slot(settings.bias_param.num_axes, settings.bias_param.filler)] * learned
        case "PReLU":
            p = settings.prelu_param
            return [_Slot(0 if p.channel_shared else 1, p.get("filler", _constant(0.25)))]
        case "Normalize":
            p = settings.norm_param
            return [_Slot(0 if p.channel_shared else 1, p.get("scale_filler", _constant(1)))]
        case "Parameter":
            return [_Slot(len(settings.parameter_param.shape.dim))]
        case "BN":
            return [_Slot()] * 2
        case "LSTM" | "RNN":
            return _recurrent_slots(layer, settings.recurrent_param)
    return []


def _weight_and_bias(p: Settings, rank: int) -> list[_Slot]:
    return [_Slot(rank, p.get("weight_filler"))] + [_Slot(1, p.bias_filler)] * bool(p.bias_term)


def _recurrent_slots(layer: CaffeLayer, p: Settings) -> list[_Slot]:
    weight, bias = _Slot(2, p.get("weight_filler")), _Slot(1, p.bias_filler)
    states = p.expose_hidden * (2 if layer.type == "LSTM" else 1)
    static = len(layer.bottoms) > 2 + states
    return [weight, bias] + [weight] * (1 + static) + [weight, bias] * (layer.type == "RNN")


def _constant(value: float) -> Settings:
    return Settings.of("FillerParameter", {"value": [value]})
