"""Dense layers, and layers that combine or reduce blobs."""

import numpy as np

from regraft.core.request import known_count
from regraft.core.text import shape_text
from regraft.formats.caffe import caffe_layer
from regraft.formats.caffe.lowering.flow import FLOAT
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.ops.axes import aligned, require, require_equal, reshape
from regraft.formats.caffe.reading.settings import Settings
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.dense import flat_dense
from regraft.ops.elementwise import fold
from regraft.ops.indexing import gather
from regraft.ops.operands import axis_of
from regraft.ops.shapes import flatten

_REDUCTIONS = {"SUM": "ReduceSum", "MEAN": "ReduceMean", "ASUM": "ReduceL1", "SUMSQ": "ReduceSumSquare"}


@caffe_layer("InnerProduct")
def inner_product(g: Builder, layer: LayerNode, x: Value) -> Value:
    p = layer.inner_product_param
    axis = axis_of(g, x, p.axis)
    shape = (p.num_output, known_count(g.shape(x)[axis:]))
    weight = layer.blob(0, shape[::-1] if p.transpose else shape)
    bias = layer.blob(1, (p.num_output,)) if p.bias_term else None
    return flat_dense(g, x, weight, bias, axis=axis, outputs_first=not p.transpose)


@caffe_layer("Embed")
def embed(g: Builder, layer: LayerNode, x: Value) -> Value:
    p = layer.embed_param
    y = gather(g, layer.blob(0, (p.input_dim, p.num_output)), x)
    return g.op("Add", y, layer.blob(1, (p.num_output,))) if p.bias_term else y


@caffe_layer("Scale")
def scale(g: Builder, layer: LayerNode, x: Value, given: Value | None = None) -> Value:
    p = layer.scale_param
    factor = given or layer.blob(0, _span(g, x, p))
    y = g.op("Mul", x, aligned(g, factor, x, p.axis))
    if not p.bias_term:
        return y
    return g.op("Add", y, aligned(g, layer.blob(0 if given else 1, g.shape(factor)), x, p.axis))


@caffe_layer("Bias")
def bias(g: Builder, layer: LayerNode, x: Value, given: Value | None = None) -> Value:
    p = layer.bias_param
    return g.op("Add", x, aligned(g, given or layer.blob(0, _span(g, x, p)), x, p.axis))


def _span(g: Builder, x: Value, p: Settings) -> tuple[int | None, ...]:
    rest = g.shape(x)[axis_of(g, x, p.axis) :]
    require(-1 <= p.num_axes <= len(rest), f"num_axes: {p.num_axes} does not fit {shape_text(g.shape(x))}")
    return rest if p.num_axes == -1 else rest[: p.num_axes]


@caffe_layer("Axpy")
def axpy(g: Builder, layer: LayerNode, a: Value, x: Value, y: Value) -> Value:
    """SENet's: one factor for each channel of each sample."""
    require_equal(g.shape(x), g.shape(y))
    return g.op("Add", g.op("Mul", aligned(g, flatten(g, a), x, 0), x), y)


@caffe_layer("Eltwise")
def eltwise(g: Builder, layer: LayerNode, first: Value, second: Value, *others: Value) -> Value:
    p, terms = layer.eltwise_param, [first, second, *others]
    for term in terms:
        require_equal(g.shape(first), g.shape(term))
    require(len(p.coeff) in (0, len(terms)), "it needs one coeff for each bottom, or none")
    require(not p.coeff or p.operation != "PROD", "a product takes no coeff")
    if p.coeff and p.operation == "SUM":
        terms = [x if coeff == 1 else g.op("Mul", x, coeff) for x, coeff in zip(terms, p.coeff, strict=True)]
    return fold(g, {"SUM": "add", "PROD": "mul", "MAX": "maximum"}[p.operation], terms)


@caffe_layer("Reduction")
def reduction(g: Builder, layer: LayerNode, x: Value) -> Value:
    p = layer.reduction_param
    y = g.op(_REDUCTIONS[p.operation], x, list(range(axis_of(g, x, p.axis), g.rank(x))), keepdims=0)
    return y if p.coeff == 1 else g.op("Mul", y, p.coeff)


@caffe_layer("Softmax")
def softmax(g: Builder, layer: LayerNode, x: Value) -> Value:
    return g.op("Softmax", x, axis=axis_of(g, x, layer.softmax_param.axis))


@caffe_layer("ArgMax")
def argmax(g: Builder, layer: LayerNode, x: Value) -> Value:
    p = layer.argmax_param
    if "axis" in p:
        values, indices = _largest(g, x, axis_of(g, x, p.axis), p.top_k)
        return values if p.out_max_val else indices
    values, indices = _largest(g, flatten(g, x), 1, p.top_k)
    y = g.op("Concat", indices, values, axis=1) if p.out_max_val else indices
    return reshape(g, y, [0, 1 + p.out_max_val, p.top_k, *[1] * (g.rank(x) - 3)])


def _largest(g: Builder, x: Value, axis: int, k: int) -> tuple[Value, Value]:
    """Of equal values Caffe puts the last first, and ONNX the first, so the axis is searched backwards."""
    require(1 <= k <= (g.shape(x)[axis] or k), f"top_k: {k} does not fit {shape_text(g.shape(x))}")
    backwards = g.op("Slice", x, [-1], [np.iinfo(np.int64).min], [axis], [-1])
    if k == 1:
        values, places = g.op("ReduceMax", x, [axis]), g.op("ArgMax", backwards, axis=axis)
    else:
        values, places = g.ops("TopK", 2, backwards, [k], axis=axis)
    return values, g.cast(g.op("Sub", g.op("Sub", g.size(x, axis), 1), places), FLOAT)
