"""Activations, and the rounding that imitates quantised ones."""

import math

from regraft.core.dataflow import Node
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.ops.arguments import argument, result_dtype, scalar_operand
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops import quantisation
from regraft.ops.activations import ACTIVATIONS, activate
from regraft.ops.shapes import reshape

samediff_op.formulas(
    {
        "hardtanh": lambda x: x.op("Clip", -1, 1),
        "hard_sigmoid": lambda x: x.op("HardSigmoid", alpha=0.2, beta=0.5),
        "rectified_tanh": lambda x: x.op("Tanh").op("Relu"),
        "logsigmoid": ACTIVATIONS["log_sigmoid"],
        "gelu": lambda x: x * (1.702 * x).op("Sigmoid"),
        # ND4J cubes 0.044715 along with x, which the paper's formula does not.
        "precise_gelu": lambda x: x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + (0.044715 * x).op("Pow", 3))).op("Tanh")),
    }
)


@samediff_op("mish", "selu", "sigmoid", "softplus", "softsign", "swish", "tanh")
def activation(g: Builder, node: Node, x: Value) -> Value:
    return activate(g, g.cast(x, result_dtype(node)), node.op)


@samediff_op("relu", "relu6")
def relu(g: Builder, node: Node, x: Value, given: Value | None = None) -> Value:
    low = scalar_operand(g, node, x, given)
    if node.op == "relu6":
        return g.op("Clip", x, low, 6)
    return g.op("Relu", x) if g.known(low) == 0 else g.op("Max", x, low)


@samediff_op("leakyrelu")
def leaky_relu(g: Builder, node: Node, x: Value, given: Value | None = None) -> Value:
    return g.op("LeakyRelu", x, alpha=g.require(scalar_operand(g, node, x, given), "the slope").item())


@samediff_op("elu")
def elu(g: Builder, node: Node, x: Value) -> Value:
    return g.op("Elu", x, alpha=argument(node, "floats", 0, 1.0))


@samediff_op("thresholdedrelu")
def thresholded_relu(g: Builder, node: Node, x: Value) -> Value:
    return g.op("ThresholdedRelu", x, alpha=argument(node, "floats", 0, 0.0))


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


@samediff_op(*(f"fake_quant_with_min_max_{ends}" for ends in ("args", "vars", "vars_per_channel")))
def fake_quantise(g: Builder, node: Node, x: Value, *ends: Value) -> Value:
    given = ends or (argument(node, "floats", 0, -6.0), argument(node, "floats", 1, 6.0))
    bits, narrow = argument(node, "ints", 0, 8), argument(node, "bools", 0, False)
    return quantisation.fake_quantise(g, x, *given, bits=bits, narrow=narrow)
