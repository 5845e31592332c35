"""Dense layers, embeddings, masking, and the layers that act only in training."""

import math

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.reading.values import dtype_of
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.dense import dense, einsum
from regraft.ops.indexing import gather
from regraft.ops.reductions import reduce
from regraft.ops.shapes import reshape

# Keras merges LoRA into the kernel that it saves, and a quantised layer is refused by its dtype.
keras_layer.ignore("lora_rank|lora_alpha|quantization_config|gptq_unpacked_column_size")


@keras_layer("InputLayer")
def nested_input(g: Builder, layer: LayerCall, x: Value) -> Value:
    """In tf.keras a nested model casts what it is given, and adds or drops a last axis of size 1."""
    shape = layer.config.get("batch_input_shape") or layer.config.get("batch_shape")
    if not shape or "name" not in layer.config or not layer.version.since(2):
        return x
    y = g.cast(x, dtype_of(layer.config.get("dtype")))
    if x.shape is not None and g.rank(x) == len(shape) + 1 and g.shape(x)[-1] == 1:
        y = g.op("Squeeze", y, [-1])
    elif x.shape is not None and g.rank(x) == len(shape) - 1 and shape[-1] == 1:
        y = g.op("Unsqueeze", y, [-1])
    return y if y is not x and layer.version.is_tf else x


def _channels(g: Builder, x: Value) -> int | None:
    return None if x.shape is None else g.shape(x)[-1]


@keras_layer("Dense")
def dense_layer(g: Builder, layer: LayerCall, x: Value) -> Value:
    units = layer.attr("units")
    kernel, bias = layer.weight("kernel", (_channels(g, x), units)), layer.bias((units,))
    return layer.activate(dense(g, layer.cast(x), kernel, bias))


@keras_layer("TernaryDense")
def ternary_dense(g: Builder, layer: LayerCall, x: Value) -> Value:
    units, threshold = layer.attr("units"), layer.attr("threshold", None)
    kernel, bias = Term(g, layer.weight("kernel", (_channels(g, x), units))), layer.bias((units,))
    scale = abs(kernel).op("ReduceMean", keepdims=0)
    signs = where(abs(kernel) > (scale * 0.5 if threshold is None else threshold), kernel.op("Sign"), 0)
    return layer.activate(dense(g, layer.cast(x), (signs * scale if threshold is None else signs).value, bias))


@keras_layer("EinsumDense")
def einsum_dense(g: Builder, layer: LayerCall, x: Value) -> Value:
    """The bias is stored with the axes that make it broadcast."""
    layer.ignore("output_shape", "bias_axes")
    y = einsum(g, layer.attr("equation"), layer.cast(x), layer.weight("kernel"))
    return layer.activate(g.op("Add", y, layer.weight("bias")) if layer.has("bias") else y)


@keras_layer("MaxoutDense")
def maxout_dense(g: Builder, layer: LayerCall, x: Value) -> Value:
    pieces, units = layer.attr("nb_feature"), layer.attr("units")
    kernel = g.transpose(layer.weight("kernel", (pieces, _channels(g, x), units)), [1, 0, 2])
    bias = layer.bias((pieces, units))
    y = dense(g, x, g.op("Flatten", kernel), None if bias is None else g.op("Reshape", bias, [-1]))
    return reduce(g, "max", reshape(g, y, [g.size(y, 0), pieces, units]), [1])


@keras_layer("Highway")
def highway(g: Builder, layer: LayerCall, x: Value) -> Value:
    layer.ignore("transform_bias")  # only the carry's first bias
    square = (_channels(g, x),) * 2
    gate = Term(g, dense(g, x, layer.weight("carry_kernel", square), layer.optional("carry_bias"))).op("Sigmoid")
    return (gate * layer.activate(dense(g, x, layer.weight("kernel", square), layer.bias())) + (1 - gate) * x).value


@keras_layer("RandomFourierFeatures")
def random_fourier_features(g: Builder, layer: LayerCall, x: Value) -> Value:
    layer.ignore("scale")  # only the first value of kernel_scale
    kernel = Term(g, layer.weight("unscaled_kernel", (_channels(g, x), layer.attr("output_dim"))))
    return g.op("Cos", dense(g, x, (kernel / layer.weight("kernel_scale", (1,))).value, layer.weight("phase")))


@keras_layer("Embedding")
def embedding(g: Builder, layer: LayerCall, x: Value) -> Value:
    layer.ignore("mask_zero", "dropout")
    layer.choice("sparse", False)
    table = layer.weight("embeddings", (layer.attr("input_dim"), layer.attr("output_dim")))
    indices = x if g.dtype(x) in (np.int32, np.int64) else g.cast(x, np.int32)
    if layer.version.since(3):  # a negative index counts from the end
        return g.op("Gather", table, indices)
    return gather(g, table, indices)


@keras_layer("ReversibleEmbedding")
def reversible_embedding(g: Builder, layer: LayerCall, x: Value, reverse: bool = False) -> Value:
    layer.ignore("tie_weights", "mask_zero", "output_dim", "reverse_dtype")
    cap = layer.attr("logit_soft_cap", None)
    if not reverse:
        return embedding(g, layer, x)
    layer.choice("reverse_dtype", None, "float32")
    kernel = layer.weight("reverse") if layer.has("reverse") else g.transpose(layer.weight("embeddings"), [1, 0])
    logits = Term(g, dense(g, x, kernel))
    return (logits if cap is None else (logits / cap).op("Tanh") * cap).value


@keras_layer("Embedding.compute_mask", "ReversibleEmbedding.compute_mask")
def embedding_mask(g: Builder, layer: LayerCall, x: Value) -> Value:
    return (Term(g, x) != 0).value


@keras_layer("Masking.compute_mask")
def masking_mask(g: Builder, layer: LayerCall, x: Value) -> Value:
    return reduce(g, "any", (Term(g, x) != layer.attr("mask_value", 0)).value, [-1])


@keras_layer("Masking")
def masking(g: Builder, layer: LayerCall, x: Value) -> Value:
    if layer.attr("mask_value", 0) == 0:
        return x
    return where(Term(g, masking_mask(g, layer, x)).op("Unsqueeze", [-1]), x, 0).value


@keras_layer("Identity", "ActivityRegularization")
def identity(g: Builder, layer: LayerCall, x: Value) -> Value:
    layer.ignore("l1", "l2")
    return x


def _rate(layer: LayerCall) -> float:
    rate = float(layer.attr("rate"))
    if not 0 <= rate <= 1:
        raise RegraftError(f"rate={rate} is not from 0 to 1")
    return rate


@keras_layer("Dropout", "SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D")
def dropout(g: Builder, layer: LayerCall, x: Value) -> Value:
    """A call with `training=True` stays random, as Monte Carlo dropout needs."""
    rate, shape = _rate(layer), layer.attr("noise_shape", None)
    layer.ignore("data_format")
    if not layer.training or not 0 < rate < 1:
        return g.op("Dropout", x, rate) if layer.op == "Dropout" and not shape and 0 < rate < 1 else x
    if layer.op != "Dropout":
        channels = layer.layout.reorder(range(g.rank(x)))[1]
        shape = [None if axis in (0, channels) else 1 for axis in range(g.rank(x))]
    sizes = [own if size is None else size for own, size in zip(g.sizes(x), shape or g.shape(x), strict=True)]
    draws = Term(g, g.op("RandomUniformLike", g.op("Expand", g.constant(0.0), g.ints(sizes))))
    return where(draws >= rate, Term(g, x) / (1 - rate), 0).value


@keras_layer("GaussianNoise")
def gaussian_noise(g: Builder, layer: LayerCall, x: Value) -> Value:
    spread = float(layer.attr("stddev"))
    return g.op("Add", x, g.op("RandomNormalLike", x, scale=spread)) if layer.training and spread else x


@keras_layer("GaussianDropout")
def gaussian_dropout(g: Builder, layer: LayerCall, x: Value) -> Value:
    if not layer.training or not 0 < (rate := _rate(layer)) < 1:
        layer.ignore("rate")
        return x
    return g.op("Mul", x, g.op("RandomNormalLike", x, mean=1.0, scale=math.sqrt(rate / (1 - rate))))


@keras_layer("AlphaDropout")
def alpha_dropout(g: Builder, layer: LayerCall, x: Value) -> Value:
    layer.ignore("noise_shape")
    layer.refuse_training("rate")
    return x


@keras_layer("SpectralNormalization")
def spectral_normalization(g: Builder, layer: LayerCall, x: Value) -> Value:
    """At inference the front end puts the inner layer in its place, since the stored kernel is normalised already."""
    raise RegraftError("it is called with training=True, and would change its kernel at each call")
