"""Losses of classifiers."""

from regraft.formats.torch_source.syntax import Expr, F
from regraft.formats.torch_source.translator import Translator, translates
from regraft.graph.common import Value


@translates("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
def loss(
    t: Translator,
    x: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Expr]:
    function = F.cross_entropy if t.node.op_type == "SoftmaxCrossEntropyLoss" else F.nll_loss
    weight = None if weights is None else t(weights).detach()
    total = function(t(x), t(labels).long(), weight=weight, ignore_index=ignore_index, reduction=reduction)
    return [total, F.log_softmax(t(x), dim=1)]
