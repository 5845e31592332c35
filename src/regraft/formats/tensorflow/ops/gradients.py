"""The gradients of element-wise ops. Those of other families are beside their ops."""

from regraft.core.dataflow import Node
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.reductions import total

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772

tensorflow_op.formulas(
    {
        "EluGrad": lambda dy, y: where(y < 0, dy * (y + 1), dy),
        "InvGrad": lambda y, dy: -dy * y * y,
        "ReciprocalGrad": lambda y, dy: -dy * y * y,
        "Relu6Grad": lambda dy, x: dy * ((x > 0) & (x < 6)).like(dy),
        "ReluGrad": lambda dy, x: dy * (x > 0).like(dy),
        "RsqrtGrad": lambda y, dy: dy * -0.5 * y * y * y,
        "SeluGrad": lambda dy, y: dy * where(y < 0, y + _SELU_SCALE * _SELU_ALPHA, _SELU_SCALE),
        "SigmoidGrad": lambda y, dy: dy * y * (1 - y),
        "SoftplusGrad": lambda dy, x: dy / ((-x).op("Exp") + 1),
        "SoftsignGrad": lambda dy, x: dy / ((abs(x) + 1) * (abs(x) + 1)),
        "SqrtGrad": lambda y, dy: dy * 0.5 / y,
        "TanhGrad": lambda y, dy: dy * (1 - y * y),
    }
)


@tensorflow_op("LeakyReluGrad")
def leaky_relu_gradient(g: Builder, node: Node, dy: Value, x: Value) -> Value:
    return where(Term(g, x) > 0, dy, g.op("Mul", dy, node.attr("alpha", 0.2))).value


@tensorflow_op("BiasAddGrad")
def bias_gradient(g: Builder, node: Node, dy: Value) -> Value:
    channels = 1 if node.choice("data_format", "NHWC", "NCHW") == "NCHW" else g.rank(dy) - 1
    return total(g, dy, [axis for axis in range(g.rank(dy)) if axis != channels])
