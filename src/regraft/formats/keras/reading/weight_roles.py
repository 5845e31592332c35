"""The weights that each of Keras's layers has, by role, in the order in which it stores them."""

import re
from collections.abc import Callable

from regraft.formats.keras.reading.network import Layer, Version

BELONG_TOGETHER = "check that the config and the weights belong together"

# The roles that training does not change. A layer stores them after the others.
STATISTICS = frozenset(
    "moving_mean moving_variance moving_stddev renorm_mean renorm_mean_weight renorm_stddev renorm_stddev_weight "
    "mean variance count vector_u unscaled_kernel phase".split()
)

# The layers that change images only in training.
AUGMENTATIONS = (
    *"AugMix CutMix Equalization MixUp Mosaic RandAugment Solarization".split(),
    *(f"Random{name}" for name in "Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing".split()),
    *(f"Random{name}" for name in "Flip GaussianBlur Grayscale Height Hue Invert Perspective Posterization".split()),
    *(f"Random{name}" for name in "Rotation Saturation Sharpness Shear Translation Width Zoom".split()),
)

_WITHOUT_WEIGHTS = re.compile(
    r"InputLayer|Lambda|Masking|Identity|Activation|ActivityRegularization|\w*(Dropout|Pooling|Padding|Cropping)(\dD)?"
    r"|GaussianNoise|UpSampling\dD|Flatten|Reshape|Permute|RepeatVector|(Leaky|Thresholded)?ReLU|ELU|Softmax|Merge"
    r"|Add|Subtract|Multiply|Average|Maximum|Minimum|Concatenate|Dot|UnitNormalization|AddLoss|AddMetric|Rescaling"
    rf"|Resizing|(Center|Random)Crop|AutoContrast|{'|'.join(AUGMENTATIONS)}"
    r"|CategoryEncoding|MelSpectrogram|CustomScaleLayer|StochasticDepth"
    r"|Functional|Model|Sequential|Bidirectional|TimeDistributed|RNN|StackedRNNCells"
)


def roles(layer: Layer, version: Version) -> list[str] | None:
    """Its own, without those of the layers that it wraps. None if only its code could tell."""
    if layer.is_custom:
        return None
    if layer.is_function or _WITHOUT_WEIGHTS.fullmatch(layer.op):
        return []
    return next((listed(layer, version) for pattern, listed in _ROLES if re.fullmatch(pattern, layer.op)), None)


def _if(layer: Layer, setting: str, *names: str, default: bool = True) -> list[str]:
    return list(names) if layer.config.get(setting, default) else []


def _bias(layer: Layer) -> list[str]:
    return _if(layer, "use_bias", "bias")


def _affine(layer: Layer, version: Version) -> list[str]:
    if layer.config.get("rms_scaling"):
        return ["gamma"]
    return _if(layer, "scale", "gamma") + _if(layer, "center", "beta")


def _batch_norm(layer: Layer, version: Version) -> list[str]:
    renorm = ["moving_stddev", "renorm_mean", "renorm_stddev"]
    return [*_affine(layer, version), "moving_mean", "moving_variance", *_if(layer, "renorm", *renorm, default=False)]


def _recurrent(layer: Layer, version: Version) -> list[str]:
    """Keras 1 has three weights for each gate, unless it was told to pack them."""
    whole = ["kernel", "recurrent_kernel", *_bias(layer)]
    if not version.old_weights or layer.config.get("consume_less") == "gpu" or "SimpleRNN" in layer.op:
        return whole
    return [f"{gate}/{role}" for gate in ("zrn" if "GRU" in layer.op else "igfo") for role in whole]


def _heads(layer: Layer, version: Version) -> list[str]:
    parts = ["query", "key", *_if(layer, "use_gate", "gate", default=False), "value", "output"]
    return [f"{part}/{role}" for part in parts for role in ("kernel", *_bias(layer))]


def _attention(layer: Layer, version: Version) -> list[str]:
    concat = ["concat_score_weight"] if layer.config.get("score_mode") == "concat" else []
    return _if(layer, "use_scale", "scale", default=layer.op == "AdditiveAttention") + concat


def _fourier_kernels(layer: Layer, version: Version) -> list[str]:
    parts = ["real", "imag"]
    return [f"{part}_kernel" for part in parts if layer.config.get("mode") not in parts or layer.config["mode"] == part]


def _fixed(*names: str) -> Callable[[Layer, Version], list[str]]:
    return lambda layer, version: list(names)


def _with_bias(*names: str) -> Callable[[Layer, Version], list[str]]:
    return lambda layer, version: [*names, *_bias(layer)]


_ROLES: tuple[tuple[str, Callable[[Layer, Version], list[str]]], ...] = (
    (r"(Maxout|Ternary)?Dense|Conv\dD(Transpose)?|LocallyConnected\dD", _with_bias("kernel")),
    (r"DepthwiseConv\dD", _with_bias("depthwise_kernel")),
    (r"SeparableConv\dD", _with_bias("depthwise_kernel", "pointwise_kernel")),
    ("BatchNormalization", _batch_norm),
    ("(Layer|Group)Normalization", _affine),
    (r"(CuDNN)?(LSTM|GRU|SimpleRNN)(Cell)?|ConvLSTM\dD", _recurrent),
    ("MultiHeadAttention|GroupedQueryAttention", _heads),
    ("(Additive)?Attention", _attention),
    ("EinsumDense", lambda layer, _: ["kernel", *_if(layer, "bias_axes", "bias", default=False)]),
    ("Highway", lambda layer, _: ["kernel", "carry_kernel", *_if(layer, "use_bias", "bias", "carry_bias")]),
    ("Embedding", _fixed("embeddings")),
    ("ReversibleEmbedding", lambda layer, _: ["embeddings", "reverse"][: 1 if layer.config["tie_weights"] else 2]),
    ("Normalization", lambda layer, _: ["mean", "variance", "count"] if layer.config.get("mean") is None else []),
    ("RMSNormalization", _fixed("scale")),
    ("SpectralNormalization", _fixed("vector_u")),
    ("STFTSpectrogram", _fourier_kernels),
    ("LayerScale", _fixed("gamma")),
    ("PReLU", _fixed("alpha")),
    ("ParametricSoftplus", _fixed("alphas", "betas")),
    ("SReLU", _fixed("t_left", "a_left", "t_right", "a_right")),
    ("RandomFourierFeatures", _fixed("kernel_scale", "unscaled_kernel", "phase")),
)


def own_names(tensors: list[str]) -> dict[str, str]:
    """Roles for a layer whose class is unknown: the last part of each name, or else its position."""
    short = [re.sub(r":\d+$", "", name).rpartition("/")[2] for name in tensors]
    return dict(zip(short if len(set(short)) == len(short) else map(str, range(len(short))), tensors, strict=True))
