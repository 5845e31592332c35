"""Activations, softmaxes, and the layers that only training tells from a copy."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.operators import LOSSES
from regraft.formats.mxnet.ops.settings import dtype_of, flag, integer, need
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.activations import ACTIVATIONS, activate, gelu
from regraft.ops.normalisation import per_channel
from regraft.ops.operands import axis_of
from regraft.ops.shapes import count_to, flatten, reshape, unsqueeze

mxnet_op.formulas({name: ACTIVATIONS[name] for name in ("relu", "sigmoid", "softsign")})
mxnet_op.formulas({f"_npx_{name}": ACTIVATIONS[name] for name in ("relu", "sigmoid")})
mxnet_op.formulas({"LogisticRegressionOutput": ACTIVATIONS["sigmoid"]})

_COPIES = (
    *("_copy", "BlockGrad", "MakeLoss", "make_loss", "cast_storage", "gradientmultiplier"),
    *(LOSSES - {"SoftmaxOutput", "LogisticRegressionOutput"}),
)
mxnet_op.formulas(dict.fromkeys(_COPIES, lambda x: x))
mxnet_op.ignore(
    "grad_scale|ignore_label|use_ignore|normalization|out_grad|smooth_alpha|valid_thresh|margin|use_linear|"
    "regularization_coefficient|sparseness_target|penalty|momentum",
    *LOSSES,
    "MakeLoss",
)
mxnet_op.ignore("stype|scalar|is_int", "cast_storage", "gradientmultiplier")


@mxnet_op("Activation")
def activation(g: Builder, node: Node, x: Value) -> Value:
    name = node.choice("act_type", "relu", "sigmoid", "softrelu", "softsign", "tanh", "mish")
    return activate(g, x, "softplus" if name == "softrelu" else name)


@mxnet_op("LeakyReLU")
def leaky_relu(g: Builder, node: Node, x: Value, slopes: Value | None = None) -> Value:
    kind, slope = node.choice("act_type", "leaky", "elu", "gelu", "prelu", "rrelu", "selu"), node.attr("slope", 0.25)
    middle = (node.attr("lower_bound", 0.125) + node.attr("upper_bound", 0.334)) / 2
    if kind == "prelu":
        if slopes is None:
            raise RegraftError("it has no slopes")
        return g.op("PRelu", x, per_channel(g, slopes, x).value if g.rank(slopes) == 1 else slopes)
    if kind == "gelu":
        return gelu(Term(g, x)).value
    if kind == "selu":
        return activate(g, x, "selu")
    return g.op("Elu" if kind == "elu" else "LeakyRelu", x, alpha=middle if kind == "rrelu" else slope)


@mxnet_op("hard_sigmoid")
def hard_sigmoid(g: Builder, node: Node, x: Value) -> Value:
    return g.op("HardSigmoid", x, alpha=node.attr("alpha", 0.2), beta=node.attr("beta", 0.5))


@mxnet_op("Dropout")
def dropout(g: Builder, node: Node, x: Value) -> Value:
    rate, is_always = node.attr("p", 0.5), node.choice("mode", "training", "always") == "always"
    need(not (is_always and rate), "with mode=always it is random at inference too")
    node.ignore("axes")
    return g.op("Dropout", x, g.constant(rate, np.float32)) if 0 < rate < 1 else x


@mxnet_op("softmax", "softmin", "log_softmax")
def softmax(g: Builder, node: Node, x: Value, lengths: Value | None = None) -> Value:
    axis, temperature = integer(node, "axis", -1), node.attr("temperature", None) or 1
    logits = Term(g, g.cast(x, dtype_of(node, g.dtype(x))))
    logits = -logits if node.op == "softmin" else logits
    logits = logits if temperature == 1 else logits / temperature
    op = "LogSoftmax" if node.op == "log_softmax" else "Softmax"
    need(flag(node, "use_length") == (lengths is not None), "use_length does not fit its inputs")
    if lengths is None:
        return logits.op(op, axis=axis).value
    axis = axis_of(g, x, axis)
    places = Term(g, unsqueeze(g, count_to(g, g.size(x, axis)), range(1, g.rank(x) - axis)))
    inside = places < unsqueeze(g, g.cast(lengths, np.int64), [axis])
    return where(inside, where(inside, logits, -np.inf).op(op, axis=axis), 0).value


@mxnet_op("SoftmaxActivation")
def softmax_activation(g: Builder, node: Node, x: Value) -> Value:
    """Despite its name, the mode `instance` takes only the last axis."""
    return g.op("Softmax", x, axis=1 if node.choice("mode", "instance", "channel") == "channel" else -1)


@mxnet_op("SoftmaxOutput")
def softmax_output(g: Builder, node: Node, x: Value) -> Value:
    by_channel, by_last = flag(node, "multi_output"), flag(node, "preserve_shape")
    if by_channel or by_last or g.rank(x) == 2:
        return g.op("Softmax", x, axis=1 if by_channel else -1)
    return reshape(g, g.op("Softmax", flatten(g, x), axis=1), g.sizes(x))
