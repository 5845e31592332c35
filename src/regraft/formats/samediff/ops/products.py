"""Matrix products, dense layers and attention."""

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.ops.arguments import argument, result_dtype
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops import dense
from regraft.ops.layout import CHANNELS_FIRST, CHANNELS_LAST
from regraft.ops.shapes import move_axis, reshape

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
