"""The layers that `keras.applications` defines for InceptionResNetV2 and ConvNeXt."""

from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.graph.builder import Builder
from regraft.graph.common import Value


@keras_layer("CustomScaleLayer")
def scaled_residual(g: Builder, layer: LayerCall, xs: list[Value]) -> Value:
    shortcut, residual = xs
    return g.op("Add", shortcut, g.op("Mul", residual, layer.attr("scale")))


@keras_layer("LayerScale")
def layer_scale(g: Builder, layer: LayerCall, x: Value) -> Value:
    layer.ignore("init_values")
    return g.op("Mul", x, layer.weight("gamma", (layer.attr("projection_dim"),)))


@keras_layer("StochasticDepth")
def stochastic_depth(g: Builder, layer: LayerCall, x: Value) -> Value:
    layer.attr("drop_path_rate")  # a class of this name with other settings is not this one
    layer.refuse_training("drop_path_rate")
    return x
