"""Dense layers, attention, normalisation, activations that work along an axis, and the layers of a detector."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.ops.arguments import argument, result_dtype
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops import dense, detection, normalisation, quantisation
from regraft.ops.layout import CHANNELS_FIRST, CHANNELS_LAST
from regraft.ops.operands import ranked
from regraft.ops.reductions import moments
from regraft.ops.shapes import full, move_axis, reshape
from regraft.ops.sizes import number

samediff_op.functions({"cross": dense.cross})


def _flipped(g: Builder, x: Value, flip: int) -> Value:
    return move_axis(g, x, -1, -2) if flip and g.rank(x) > 1 else x


@samediff_op("matmul")
def matmul(g: Builder, node: Node, a: Value, b: Value) -> Value:
    a, b = (_flipped(g, g.cast(x, result_dtype(node)), argument(node, "ints", i, 0)) for i, x in enumerate((a, b)))
    y, alpha = _flipped(g, g.op("MatMul", a, b), argument(node, "ints", 2, 0)), argument(node, "floats", 0, 1)
    return y if alpha == 1 else g.op("Mul", y, alpha)


@samediff_op("tensormmul", "tensordot")
def contract(g: Builder, node: Node, a: Value, b: Value) -> Value:
    """Its integers are the number of summed axes and those of `a`, and then the same for `b`."""
    count, *axes = node.attr("ints")
    if len(axes) != 2 * count + 1 or axes[count] != count:
        raise RegraftError(f"its integers {[count, *axes]} do not list {count} axes of each operand")
    return dense.tensordot(g, a, b, axes[:count], axes[count + 1 :])


@samediff_op("dot_product_attention")
def attention(
    g: Builder, node: Node, queries: Value, keys: Value, values: Value, mask: Value | None = None
) -> list[Value]:
    """Features come before time. The second result, if it is asked for, is the weights."""
    scores = dense.matmul(g, keys, queries, transpose_a=True)
    if argument(node, "ints", 0):
        scores = g.op("Div", scores, g.op("Sqrt", g.cast(g.op("Gather", g.op("Shape", keys), -2), g.dtype(keys))))
    if mask is not None:
        mask = g.op("Unsqueeze", g.cast(mask, g.dtype(keys)), [1, 3] if g.rank(keys) == 4 else [2])
        scores = (Term(g, scores) + (Term(g, mask) - 1) * 1e9).value
    weights = g.op("Softmax", scores, axis=-2)
    return [g.op("MatMul", values, weights), weights][: len(node.attr("dtypes"))]


@samediff_op("multi_head_dot_product_attention")
def attention_in_heads(g: Builder, node: Node, *inputs: Value) -> list[Value]:
    """The queries, keys and values, a projection (heads, size, features) of each, one of the result, and a mask."""
    heads = (g.op("Einsum", w, x, equation="hsf,bft->bhst") for x, w in zip(inputs[:3], inputs[3:6], strict=True))
    y, *weights = attention(g, node, *heads, *inputs[7:])
    out = reshape(g, inputs[6], [*g.sizes(inputs[5])[:2], -1])
    return [g.op("Einsum", y, out, equation="bhst,hso->bot"), *weights]


@samediff_op("xw_plus_b", "relu_layer")
def dense_layer(g: Builder, node: Node, x: Value, w: Value, bias: Value) -> Value:
    if any(node.attr("ints")):
        raise RegraftError("transposed operands are not supported")
    y = dense.dense(g, x, w, bias)
    return g.op("Max", y, argument(node, "floats", 0, 0)) if node.op == "relu_layer" else y


@samediff_op("biasadd")
def add_bias(g: Builder, node: Node, x: Value, bias: Value) -> Value:
    layout = CHANNELS_FIRST if argument(node, "bools", 0, False) else CHANNELS_LAST
    return dense.add_bias(g, x, g.op("Reshape", bias, [-1]), layout=layout)


@samediff_op("softmax", "log_softmax")
def softmax(g: Builder, node: Node, x: Value) -> Value:
    return g.op("Softmax" if node.op == "softmax" else "LogSoftmax", x, axis=argument(node, "ints", 0, -1))


@samediff_op("crelu")
def concatenated_relu(g: Builder, node: Node, x: Value) -> Value:
    return g.op("Relu", g.op("Concat", x, g.op("Neg", x), axis=-1))


@samediff_op("prelu")
def parametric_relu(g: Builder, node: Node, x: Value, slopes: Value) -> Value:
    shared = {0, *(axis % g.rank(x) for axis in node.attr("ints"))}
    return g.op("PRelu", x, reshape(g, slopes, [1 if axis in shared else n for axis, n in enumerate(g.sizes(x))]))


@samediff_op("batchnorm")
def batch_norm(g: Builder, node: Node, x: Value, mean: Value, variance: Value, *learnt: Value) -> Value:
    has_scale, has_offset, *axes = node.attr("ints")
    ones, zeros = (full(g, g.op("Shape", mean), value, g.dtype(x)) for value in (1, 0))
    scale, offset = learnt[0] if has_scale else ones, learnt[has_scale] if has_offset else zeros
    epsilon: float = argument(node, "floats", 0)
    if len(axes) > 1:
        return ((Term(g, x) - mean) / (Term(g, variance) + epsilon).op("Sqrt") * scale + offset).value
    axis = (axes[0] if axes else -1) % g.rank(x)
    if axis == 0:
        raise RegraftError("normalising along the first axis is not supported")
    return normalisation.batch_norm(g, x, scale, offset, mean, variance, eps=epsilon, axis=axis)


@samediff_op("fused_batch_norm")
def fused_batch_norm(g: Builder, node: Node, x: Value, scale: Value, offset: Value, *statistics: Value) -> list[Value]:
    """The mean and the variance are results in training mode only."""
    x, axis = ranked(g, x, 4), 1 if argument(node, "ints", 0) else -1
    eps = max(argument(node, "floats", 0, 1e-3), 1.001e-5)
    if argument(node, "ints", 1):
        return normalisation.training_batch_norm(g, x, scale, offset, eps=eps, axis=axis)[:3]
    return [normalisation.batch_norm(g, x, scale, offset, *statistics, eps=eps, axis=axis)]


@samediff_op("lrn")
def local_response(g: Builder, node: Node, x: Value) -> Value:
    bias, alpha, beta = (argument(node, "floats", i) for i in range(3))
    return normalisation.local_response_norm(g, x, radius=argument(node, "ints", 0), bias=bias, alpha=alpha, beta=beta)


@samediff_op("standardize")
def standardise(g: Builder, node: Node, x: Value) -> Value:
    """ND4J adds no epsilon, and gives 0 where all values are equal."""
    mean, variance = moments(g, x, g.constant(node.attr("ints"), np.int64), keep=True)
    return where(Term(g, variance) > 0, (Term(g, x) - mean) / g.op("Sqrt", variance), 0).value


@samediff_op("layer_norm")
def layer_norm(g: Builder, node: Node, x: Value, gain: Value, bias: Value | None = None) -> Value:
    shape = [-1] + [1] * (g.rank(x) - 2 if argument(node, "bools", 0, True) else 0)
    y = g.op("Mul", standardise(g, node, x), g.op("Reshape", gain, shape))
    return y if bias is None else g.op("Add", y, g.op("Reshape", bias, shape))


@samediff_op(*(f"fake_quant_with_min_max_{ends}" for ends in ("args", "vars", "vars_per_channel")))
def fake_quantise(g: Builder, node: Node, x: Value, *ends: Value) -> Value:
    given = ends or (argument(node, "floats", 0, -6.0), argument(node, "floats", 1, 6.0))
    bits, narrow = argument(node, "ints", 0, 8), argument(node, "bools", 0, False)
    return quantisation.fake_quantise(g, x, *given, bits=bits, narrow=narrow)


@samediff_op("crop_and_resize")
def crop_and_resize(g: Builder, node: Node, *inputs: Value) -> Value:
    nearest, fill = bool(argument(node, "ints", 0, 0)), argument(node, "floats", 0, 0.0)
    return detection.crop_and_resize(g, *inputs, nearest=nearest, fill=fill)


@samediff_op("non_max_suppression", "non_max_suppression_v3")
def suppress(g: Builder, node: Node, boxes: Value, scores: Value, *given: Value) -> Value:
    most = number(g, given[0]) if given else argument(node, "ints", 0)
    stored = [g.constant(argument(node, "floats", i, default), np.float32) for i, default in enumerate((0.5, -np.inf))]
    return g.cast(detection.suppress(g, boxes, scores, most, *given[1:], *stored[len(given[1:]) :]), np.int32)
