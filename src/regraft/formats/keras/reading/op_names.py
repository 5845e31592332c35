"""The name under which a node is lowered: a layer's class, or the function that the node only names."""

import re

from regraft.formats.keras.reading.network import Json, Release, Version, leaves

_ALIASES = {
    "BatchNormalizationV1": "BatchNormalization",
    "BatchNormalizationV2": "BatchNormalization",
    "SyncBatchNormalization": "BatchNormalization",
    "Custom>CustomScaleLayer": "CustomScaleLayer",
    "GroupQueryAttention": "GroupedQueryAttention",
    "UnifiedGRU": "GRU",
    "UnifiedLSTM": "LSTM",
}
# Users had written classes with these names before tf.keras had its own.
_SINCE = {
    "AdditiveAttention": (2, 2),
    "Attention": (2, 2),
    "LayerNormalization": (2, 2),
    "EinsumDense": (2, 4),
    "MultiHeadAttention": (2, 4),
    "Normalization": (2, 2),
    "Rescaling": (2, 2),
    "Resizing": (2, 2),
    "UnitNormalization": (2, 9),
    "GroupNormalization": (2, 11),
    "Identity": (2, 12),
    "SpectralNormalization": (2, 13),
    "GroupedQueryAttention": (3, 0),
    "RMSNormalization": (3, 9),
    **dict.fromkeys("CategoryEncoding CenterCrop Discretization IntegerLookup StringLookup".split(), (2, 2)),
    **dict.fromkeys("RandomContrast RandomCrop RandomFlip RandomFourierFeatures RandomHeight".split(), (2, 2)),
    **dict.fromkeys("RandomRotation RandomTranslation RandomWidth RandomZoom".split(), (2, 2)),
    "RandomBrightness": (2, 9),
}
_ONLY_IN_KERAS_3 = re.compile(
    r"Adaptive(Average|Max)Pooling\dD|AugMix|AutoContrast|CutMix|Equalization|MixUp|Mosaic|RandAugment|Solarization"
    r"|(Mel|STFT)Spectrogram|ReversibleEmbedding|TernaryDense|Random(Color(Degeneration|Jitter)|ElasticTransform"
    r"|Erasing|GaussianBlur|Grayscale|Hue|Invert|Perspective|Posterization|Saturation|Sharpness|Shear)"
)
# Keras does not export the classes of `keras.applications`, and users write their own under the same names. Where a
# file names no modules, they are known by what those networks call the layer, or a layer that it reads.
_IN_APPLICATIONS = {
    "CustomScaleLayer": re.compile(r"block(35|17|8)_\d+_conv"),
    "LayerScale": re.compile(r".+_stage_\d+_block_\d+_layer_scale"),
    "StochasticDepth": re.compile(r".+_stage_\d+_block_\d+_stochastic_depth"),
}
_ONLY_IN_KERAS_1 = frozenset(["Highway", "MaxoutDense", "ParametricSoftplus", "SReLU", "Merge"])


def function_name(entry: dict[str, Json], version: Version) -> str | None:
    """None for a layer."""
    class_name, config, module = entry["class_name"], entry["config"], entry.get("module") or ""
    match class_name:
        case "TFOpLambda" | "SlicingOpLambda":
            return f"tf.{config['function']}"
        case "TensorFlowOpLayer":
            return f"TensorFlowOpLayer.{config['node_def']['op']}"
        case "InstanceMethod" | "InstanceProperty":
            return f"tf.Tensor.{config['attr_name']}"
        case "ClassMethod":
            return f"tf.{config['cls_symbol']}.{config['method_name']}"
    if module.startswith(("keras.src.activations", "keras.activations")):
        return f"keras.activations.{class_name}"
    # An `.h5` names no modules, but there an operation is not trainable, as every layer is.
    unmarked = version.since(3) and "module" not in entry and "trainable" not in config and "layers" not in config
    is_operation = module.startswith(("keras.src.ops", "keras.ops")) or (unmarked and class_name != "InputLayer")
    return f"keras.ops.{class_name}" if is_operation else None


def layer_name(class_name: str) -> str:
    return _ALIASES.get(class_name, class_name)


def is_custom(entry: dict[str, Json], op: str, version: Version) -> bool:
    """Whether the class is the user's, even if Keras has one of that name. In doubt, it is."""
    if "module" in entry:
        return not is_keras_module(entry["module"])
    if op in _IN_APPLICATIONS:
        names = leaves([entry["config"].get("name"), entry.get("inbound_nodes")], str)
        return not any(map(_IN_APPLICATIONS[op].fullmatch, names))
    return not all(_has_class(release, op) for release in version.releases)


def _has_class(release: Release, op: str) -> bool:
    if _ONLY_IN_KERAS_3.fullmatch(op):
        return release.keras >= (3,)
    if op in _ONLY_IN_KERAS_1:
        return not release.tensorflow and release.keras < (2, 2)
    return op not in _SINCE or bool(release.tensorflow and release.keras >= _SINCE[op])


def is_keras_module(module: object) -> bool:
    return f"{module}.".startswith(("keras.", "tf_keras.", "tensorflow."))
