"""Activations, as ops of their own and fused into others, and normalisation."""

from collections.abc import Callable

from regraft.core.dataflow import Node
from regraft.formats.tflite import tflite_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger
from regraft.ops.activations import ACTIVATIONS, gelu
from regraft.ops.normalisation import local_response_norm

FUSED: dict[str, Callable[[Term], Term]] = {
    "NONE": lambda x: x,
    "RELU": ACTIVATIONS["relu"],
    "RELU6": ACTIVATIONS["relu6"],
    "RELU_N1_TO_1": lambda x: x.op("Clip", -1, 1),
    "TANH": ACTIVATIONS["tanh"],
}

tflite_op.formulas({name: formula for name, formula in FUSED.items() if name != "NONE"})
tflite_op.formulas(
    {
        "ELU": ACTIVATIONS["elu"],
        "HARD_SWISH": lambda x: x.op("HardSwish"),
        "LOG_SOFTMAX": lambda x: x.op("LogSoftmax"),
        "LOGISTIC": ACTIVATIONS["sigmoid"],
        "PRELU": lambda x, slope: x.op("PRelu", slope),
        "RELU_0_TO_1": lambda x: x.op("Clip", 0, 1),
    }
)


def clamped(g: Builder, node: Node, y: Value) -> Value:
    """`y` under the node's fused activation. Only recurrent ops may have one that is not a clamp."""
    return FUSED[node.choice("fused_activation_function", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")](Term(g, y)).value


@tflite_op("LEAKY_RELU")
def leaky_relu(g: Builder, node: Node, x: Value) -> Value:
    return g.op("LeakyRelu", x, alpha=float(node.attr("alpha")))


@tflite_op("GELU")
def gaussian_unit(g: Builder, node: Node, x: Value) -> Value:
    return gelu(Term(g, x), node.attr("approximate")).value


@tflite_op("SOFTMAX")
def softmax(g: Builder, node: Node, x: Value) -> Value:
    beta = node.attr("beta")
    return g.op("Softmax", x if beta == 1 else g.op("Mul", x, beta))


@tflite_op("L2_NORMALIZATION")
def l2_normalisation(g: Builder, node: Node, x: Value) -> Value:
    node.choice("fused_activation_function", "NONE")
    length = (Term(g, x) * x).op("ReduceSum", [-1]).op("Sqrt")
    return (Term(g, x) / larger(length, 1e-6)).value


@tflite_op("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalisation(g: Builder, node: Node, x: Value) -> Value:
    bias, alpha, beta = (float(node.attr(name)) for name in ("bias", "alpha", "beta"))
    return local_response_norm(g, x, radius=node.attr("radius"), bias=bias, alpha=alpha, beta=beta)
