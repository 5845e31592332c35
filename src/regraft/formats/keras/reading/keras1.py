"""Keras 1's classes and settings under the names that Keras 2 gave them."""

import re

from regraft.formats.keras.reading.network import Json, Layer, Output, leaves

_CLASSES = {
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
    "Convolution1D": "Conv1D",
    "Convolution2D": "Conv2D",
    "Convolution3D": "Conv3D",
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
    "TimeDistributedDense": "Dense",
}
_SETTINGS = {
    "atrous_rate": "dilation_rate",
    "bias": "use_bias",
    "border_mode": "padding",
    "dropout_U": "recurrent_dropout",
    "dropout_W": "dropout",
    "filter_length": "kernel_size",
    "inner_activation": "recurrent_activation",
    "length": "size",
    "nb_filter": "filters",
    "p": "rate",
    "pool_length": "pool_size",
    "sigma": "stddev",
    "stride": "strides",
    "subsample": "strides",
    "subsample_length": "strides",
}
_KERNEL_SIZES = (("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3"))
_HAS_LAYOUT = re.compile(r"(ZeroPadding|Cropping|UpSampling|SpatialDropout)[23]D")
_HAS_UNITS = re.compile("Dense|MaxoutDense|LSTM|GRU|SimpleRNN")
_HAS_SETTINGS = re.compile(
    r"\w*(Conv|Pooling|Padding|Cropping|UpSampling|LocallyConnected|Dropout)\w*|Highway|GaussianNoise"
)


def upgraded(class_name: str, old: dict[str, Json]) -> tuple[str, dict[str, Json]]:
    op = _CLASSES.get(class_name, class_name)
    if not _HAS_UNITS.fullmatch(op) and not _HAS_SETTINGS.fullmatch(op):
        return op, old
    config = {_SETTINGS.get(key, key): value for key, value in old.items()}
    if "output_dim" in config:
        config["units"] = config.pop("output_dim")
    if "dim_ordering" in config:
        config["data_format"] = {"th": "channels_first", "tf": "channels_last"}.get(config.pop("dim_ordering"))
    for keys in _KERNEL_SIZES:
        if keys[0] in config:
            config["kernel_size"] = [config.pop(key) for key in keys]
    if op.startswith("ZeroPadding"):
        config["padding"] = _padding(op, config["padding"])
    return op, config


def fill_in_layouts(layer: Layer, around: Json = None) -> None:
    """Until early Keras 2, several layers did not save their layout, which was a setting of the user's machine.

    Such a layer takes that of the layers before it, or else that of the nearest model around it that shows one.
    """
    if _HAS_LAYOUT.fullmatch(layer.op) and not layer.is_custom:
        layer.config.setdefault("data_format", around)
    layouts: dict[str, Json] = {}
    usual = _first_layout(layer) or around
    for child in layer.children:
        read = (layouts.get(x.layer) for call in child.calls for x in leaves(call.args, Output))
        layouts[child.name] = _first_layout(child) or next(filter(None, read), None)
        fill_in_layouts(child, layouts[child.name] or usual)


def _first_layout(layer: Layer) -> Json:
    return next(filter(None, (each.config.get("data_format") for each in layer.walk())), None)


def _padding(op: str, given: Json) -> Json:
    if isinstance(given, dict):
        sides = ("left", "right") if op == "ZeroPadding1D" else ("top", "bottom", "left", "right")
        given = [given.get(f"{side}_pad", 0) for side in sides]
    return [given[:2], given[2:]] if op == "ZeroPadding2D" and len(given) == 4 else given
