"""`--fold`: do beforehand what can be done beforehand, and drop what does nothing at inference.

Results change only by rounding. Folded weights are lazy, so they are computed while they are written, one at a time.
Quantised tensors and their scales stay as they are.
"""

from dataclasses import replace

from regraft.graph.common import Graph, Hints, layer_of
from regraft.graph.passes.folding import activations, constants, idle_ops, reshapes
from regraft.graph.passes.folding.duplicates import merge_duplicates
from regraft.graph.passes.folding.scales import scale_rules
from regraft.graph.passes.fusion import fuse
from regraft.graph.passes.rewriting import rewrite

_CHECKS_OF_BAD_VALUES = Hints(keeps_nan=False, skips_nan=False, refuses_negative=False)


def fold(graph: Graph, *, forwards: bool = True) -> None:
    """Without `forwards`, a scale in front of a layer stays there, so that the layer's input keeps its range."""
    _drop_checks(graph)
    rules = [constants.precomputed, *idle_ops.RULES, *scale_rules(forwards), *activations.RULES, *reshapes.RULES]
    rewrite(graph, rules)
    fuse(graph)
    while merge_duplicates(graph) | rewrite(graph, rules):
        fuse(graph)


def _drop_checks(graph: Graph) -> None:
    """The workarounds then add no nodes for a NaN or a negative index, and none to a sigmoid that is a gate."""
    for node in graph.model.graph.all_nodes():
        if (layer := layer_of(node)).hints or node.op_type == "Sigmoid":
            node.meta["layer"] = replace(layer, hints=layer.hints | _CHECKS_OF_BAD_VALUES | Hints(plain_gate=True))
