"""Layers that work on each value alone."""

import math

import numpy as np

from regraft.formats.caffe import caffe_layer
from regraft.formats.caffe.lowering.flow import FLOAT
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.ops.axes import aligned, require
from regraft.formats.caffe.reading.settings import Settings
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.activations import activate
from regraft.ops.operands import axis_of

_PLAIN = {"AbsVal": "Abs", "BNLL": "Softplus", "Sigmoid": "Sigmoid", "TanH": "Tanh"}


@caffe_layer(*_PLAIN)
def plain(g: Builder, layer: LayerNode, x: Value) -> Value:
    return g.op(_PLAIN[layer.type], x)


@caffe_layer("ReLU")
def relu(g: Builder, layer: LayerNode, x: Value) -> Value:
    slope = layer.relu_param.negative_slope
    return g.op("LeakyRelu", x, alpha=slope) if slope else g.op("Relu", x)


@caffe_layer("ReLU6")
def relu6(g: Builder, layer: LayerNode, x: Value) -> Value:
    slopes = layer.relu6_param.negative_slope, layer.relu_param.negative_slope
    require(not any(slopes), "forks do not agree on what a negative_slope does here")
    return activate(g, x, "relu6")


@caffe_layer("PReLU")
def prelu(g: Builder, layer: LayerNode, x: Value) -> Value:
    channels = g.shape(x)[axis_of(g, x, 1)]
    slope = layer.blob(0, () if layer.prelu_param.channel_shared else (channels,))
    return g.op("PRelu", x, aligned(g, slope, x, 1))


@caffe_layer("ELU")
def elu(g: Builder, layer: LayerNode, x: Value) -> Value:
    return g.op("Elu", x, alpha=layer.elu_param.alpha)


@caffe_layer("Clip")
def clip(g: Builder, layer: LayerNode, x: Value) -> Value:
    p = layer.clip_param
    require("min" in p and "max" in p and p.min <= p.max, "clip_param needs a min, and a max that is no smaller")
    return g.op("Clip", x, p.min, p.max)


@caffe_layer("Swish")
def swish(g: Builder, layer: LayerNode, x: Value) -> Value:
    return g.op("Mul", x, g.op("Sigmoid", _affine(g, x, layer.swish_param.beta, 0)))


@caffe_layer("Threshold")
def threshold(g: Builder, layer: LayerNode, x: Value) -> Value:
    return g.cast(g.op("Greater", x, layer.threshold_param.threshold), FLOAT)


@caffe_layer("Dropout")
def dropout(g: Builder, layer: LayerNode, x: Value) -> Value:
    ratio = layer.dropout_param.dropout_ratio
    require(0 <= ratio < 1, "dropout_ratio must be at least 0 and less than 1")
    require(layer.phase == "TEST" or not ratio, "it is random in the train phase: fetch a blob before it, or use test")
    y = g.op("Dropout", x, ratio)
    return y if layer.dropout_param.scale_train else _affine(g, y, 1 - ratio, 0)  # as in Fast R-CNN


@caffe_layer("Power")
def power(g: Builder, layer: LayerNode, x: Value) -> Value:
    p = layer.power_param
    y = _affine(g, x, p.scale, p.shift)
    return y if p.power == 1 else g.op("Pow", y, np.array(p.power, FLOAT))


@caffe_layer("Exp")
def exp(g: Builder, layer: LayerNode, x: Value) -> Value:
    p = layer.exp_param
    log_base = _log_base(p)
    return g.op("Exp", _affine(g, x, p.scale * log_base, p.shift * log_base))


@caffe_layer("Log")
def log(g: Builder, layer: LayerNode, x: Value) -> Value:
    p = layer.log_param
    require(p.base != 1, "the base cannot be 1")
    return _affine(g, g.op("Log", _affine(g, x, p.scale, p.shift)), 1 / _log_base(p), 0)


def _log_base(p: Settings) -> float:
    require(p.base == -1 or p.base > 0, "the base must be positive, or -1 for e")
    return 1 if p.base == -1 else math.log(p.base)


def _affine(g: Builder, x: Value, scale: float, shift: float) -> Value:
    y = x if scale == 1 else g.op("Mul", x, scale)
    return g.op("Add", y, shift) if shift else y
