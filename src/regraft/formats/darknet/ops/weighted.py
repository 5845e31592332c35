"""Layers with weights. Their default activation is the logistic, and their biases follow any BatchNorm."""

from collections.abc import Callable

import numpy as np

from regraft.formats.darknet import darknet_layer
from regraft.formats.darknet.layers import STATISTICS, Layer
from regraft.formats.darknet.ops.activations import activate
from regraft.formats.darknet.ops.spatial import blurred
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.convolution import convolve, convolve_locally, convolve_transposed
from regraft.ops.dense import flat_dense
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.normalisation import batch_norm
from regraft.ops.shapes import unsqueeze


@darknet_layer("batchnorm")
def normalise(g: Builder, layer: Layer, x: Value) -> Value:
    scales, mean, variance = (layer.weights[key] for key in STATISTICS)
    biases = layer.weights.get("biases") or g.constant(np.zeros(layer.stored["scales"], np.float32))
    return batch_norm(g, x, scales, biases, mean, variance, eps=1e-5, axis=1)


def _biased(g: Builder, layer: Layer, product: Callable[[Value | None], Value]) -> Value:
    return normalise(g, layer, product(None)) if "scales" in layer.weights else product(layer.weights["biases"])


@darknet_layer("convolutional")
def convolutional(g: Builder, layer: Layer, x: Value) -> Value:
    (window, blur), kernel = layer.windows(), layer.weights["weights"]
    groups = layer.sources[0].channels // layer.stored["weights"][1]
    if layer.integer("xnor"):
        size = abs(Term(g, kernel)).op("ReduceMean", [1, 2, 3])
        kernel, x = where(Term(g, kernel) > 0, size, -size).value, where(Term(g, x) > 0, g.constant(1.0), -1).value

    def product(bias: Value | None) -> Value:
        return convolve(g, x, kernel, bias, window=window, layout=CHANNELS_FIRST, kernel_layout="oihw", groups=groups)

    return blurred(g, activate(g, layer, _biased(g, layer, product), "logistic"), blur)


@darknet_layer("deconvolutional")
def deconvolutional(g: Builder, layer: Layer, x: Value) -> Value:
    (window, _), kernel = layer.windows(), layer.weights["weights"]

    def product(bias: Value | None) -> Value:
        return convolve_transposed(g, x, kernel, bias, window=window, layout=CHANNELS_FIRST, kernel_layout="iohw")

    return activate(g, layer, _biased(g, layer, product), "logistic")


@darknet_layer("connected")
def connected(g: Builder, layer: Layer, x: Value) -> Value:
    y = _biased(g, layer, lambda bias: flat_dense(g, x, layer.weights["weights"], bias))
    return unsqueeze(g, activate(g, layer, y, "logistic"), [2, 3])


@darknet_layer("local")
def local(g: Builder, layer: Layer, x: Value) -> Value:
    y = convolve_locally(g, x, layer.weights["weights"], window=layer.windows()[0])
    return activate(g, layer, g.op("Add", y, layer.weights["biases"]), "logistic")


@darknet_layer("implicit")
def implicit(g: Builder, layer: Layer, x: Value) -> Value:
    """Its input gives only the size of the batch."""
    return g.op("Expand", layer.weights["weights"], g.ints([g.size(x, 0), *layer.shape]))
