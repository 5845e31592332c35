"""Bring the forms of 2013 (V0) and 2014 (V1), and inputs declared outside any layer, up to the current one."""

from regraft.core.errors import RegraftError
from regraft.formats.caffe.reading.schema import STOCK_TYPES
from regraft.formats.caffe.reading.settings import Settings
from regraft.wire.proto_text import Fields, Word

_TYPES = {name.upper(): name for name in (*STOCK_TYPES, "Interp", "Normalize", "ROIPooling", "Upsample")} | {
    "SOFTMAXLOSS": "SoftmaxWithLoss",
    "CONV": "Convolution",
    "POOL": "Pooling",
    "IMAGES": "ImageData",
}

# A V0 layer has its settings directly in it. This is the block that each type has for them now.
_V0_BLOCKS = {
    "conv": "convolution_param",
    "im2col": "convolution_param",
    "innerproduct": "inner_product_param",
    "pool": "pooling_param",
    "dropout": "dropout_param",
    "lrn": "lrn_param",
    "concat": "concat_param",
    "data": "data_param",
    "hdf5_data": "hdf5_data_param",
    "images": "image_data_param",
    "window_data": "window_data_param",
    "infogain_loss": "infogain_loss_param",
}
_V0_NAMES = {"biasterm": "bias_term", "kernelsize": "kernel_size", "batchsize": "batch_size", "cropsize": "crop_size"}
_TRAINING_ONLY = ("blobs_lr", "weight_decay", "blob_share_mode")


def current_layers(net: Fields) -> list[Fields]:
    """The network's layers, each with the fields of a LayerParameter."""
    if net.get("layer") and net.get("layers"):
        raise RegraftError("it has both `layer` and the older `layers`, and their order is lost", "use only `layer`")
    old = _fold_padding([_from_v1(layer) for layer in _blocks(net, "layers")])
    return _input_layers(Settings.of("NetParameter", net)) + old + _blocks(net, "layer")


def _blocks(fields: Fields, name: str) -> list[Fields]:
    blocks = fields.get(name, [])
    if not all(isinstance(block, dict) for block in blocks):
        raise RegraftError(f"{name} must be a block")
    return blocks


def _input_layers(net: Settings) -> list[Fields]:
    names, sizes = net.input, net.input_dim
    shapes = [shape.dim for shape in net.input_shape] or [sizes[at : at + 4] for at in range(0, len(sizes), 4)]
    if shapes and (len(shapes) != len(names) or len(sizes) % 4):
        raise RegraftError("each `input` needs one `input_shape`, or four `input_dim`")
    settings = {"shape": [{"dim": shape} for shape in shapes]}
    return [{"name": ["input"], "type": ["Input"], "top": names, "input_param": [settings]}] if names else []


def _from_v1(old: Fields) -> Fields:
    layer = {name: values for name, values in old.items() if name not in (*_TRAINING_ONLY, "layer")}
    modes = old.get("blob_share_mode", [])
    layer["param"] = [
        spec if isinstance(spec, dict) else {"name": [spec], "share_mode": modes[index : index + 1]}
        for index, spec in enumerate(old.get("param", []))
    ]
    for inner in _blocks(old, "layer"):
        layer |= _from_v0(inner)
    if any(isinstance(kind, Word) and kind.isdigit() for kind in layer.get("type", [])):
        layer["type"] = [Settings.of("V1LayerParameter", layer).type]
    layer["type"] = [_TYPES.get(str(kind).replace("_", "").upper(), kind) for kind in layer.get("type", [])]
    if layer["type"] == ["Crop"] and "crop_param" not in layer:
        layer["type"] = ["CROP"]  # FCN's own fork, which works its offsets out from the layers before it
    return layer


def _from_v0(old: Fields) -> Fields:
    layer = {name: old[name] for name in ("name", "type", "blobs") if name in old}
    settings = {_V0_NAMES.get(name, name): old[name] for name in old if name not in (*layer, *_TRAINING_ONLY)}
    block = _V0_BLOCKS.get(Settings.of("V0LayerParameter", old).type)
    return layer | ({block: [settings]} if block else settings)


def _fold_padding(layers: list[Fields]) -> list[Fields]:
    """V0 pads in a layer of its own, which Caffe turns into the `pad` of the convolution or pooling that follows."""
    kept = []
    paddings: dict[str, Fields] = {}
    for layer in layers:
        tops = Settings.of("LayerParameter", layer).top
        if layer["type"] == ["padding"]:
            paddings |= dict.fromkeys(tops, layer)
            continue
        for padding in filter(None, map(paddings.get, Settings.of("LayerParameter", layer).bottom)):
            blocks = _blocks(layer, "convolution_param") or _blocks(layer, "pooling_param")
            if not blocks or len(layer["bottom"]) != 1:
                raise RegraftError("a padding layer can only be followed by a convolution or a pooling")
            blocks[0]["pad"], layer["bottom"] = padding.get("pad", []), padding.get("bottom", [])
        for top in tops:
            paddings.pop(top, None)
        kept.append(layer)
    return kept
