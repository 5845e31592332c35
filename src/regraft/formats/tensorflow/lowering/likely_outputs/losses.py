"""Find the nodes of a training graph that score its network: the loss, the metrics and the statistics.

Nothing marks where a network ends and its loss begins. What needs the labels is plainly loss. But not every input that
reaches no layer is a label, an autoencoder has no labels at all, and a loss may first filter both things that it
compares.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.traversal import reach
from regraft.formats.tensorflow.lowering.likely_outputs.flow import LOSS_OP, OF_SHAPE, Flow, has_own_name
from regraft.formats.tensorflow.lowering.likely_outputs.trained_layers import Layers

_REDUCTIONS = frozenset(["All", "Any", "Max", "Mean", "Min", "Prod", "Sum"])
_SUMS = frozenset(["Add", "AddN", "AddV2"])
_DIFFERENCES = frozenset(["SquaredDifference", "Sub"])
_METRICS = frozenset(["Equal", "InTopK", "InTopKV2", "NotEqual"])
_FINISHING = _SUMS | {"Cast", "ClipByValue", "Identity", "Maximum", "Minimum", "Relu", "Reshape", "Sigmoid", "Tanh"}


class Losses:
    """`computed` are the nodes that come of the network's layers, and `data` those that come of the inputs alone."""

    def __init__(self, flow: Flow, layers: Layers) -> None:
        self._flow, self._nodes, self._layers = flow, flow.nodes, layers
        self._inner = reach(layers.network, flow.before)
        self.computed = flow.downstream(layers.network)
        arrays = (ref.node for ref in (*flow.graph.inputs, *flow.fed) if flow.graph.likely_type(ref).shape != ())
        self._data = {x for x in flow.downstream(x for x in arrays if x in self._nodes) if x not in self.computed}

    @cached_property
    def minimised(self) -> Collection[str]:
        """All that a loss is computed from. Without gradients, only TensorFlow's ops for losses show that."""
        losses = (name for name, node in self._nodes.items() if LOSS_OP.fullmatch(node.op))
        return self._flow.upstream(self._layers.differentiated or losses)

    @cached_property
    def scalars(self) -> set[str]:
        """The single numbers that sum up what the network gives for a whole batch."""
        found: set[str] = set()
        for name, operands in self._flow.operands.items():
            if name in self.computed and name not in self._inner:
                arrays = [x for x in operands if x not in found and (x in self.computed or x in self._data)]
                if self._reduces_all(self._nodes[name]) or (not arrays and not found.isdisjoint(operands)):
                    found.add(name)
        return found

    def _reduces_all(self, node: Node) -> bool:
        """Axes that the author gave are named `reduction_indices`. Without them, TensorFlow lists every axis."""
        if node.op not in _REDUCTIONS or len(node.inputs) != 2 or node.inputs[1].node not in self._nodes:
            return node.op == "L2Loss"
        axes = self._nodes[node.inputs[1].node]
        if axes.op != "Const" or axes.name.endswith("reduction_indices"):
            return axes.op == "Range"
        value = axes.attrs.get("value")
        return value is not None and value.size <= 8 and np.array_equal(value, np.arange(value.size))

    @cached_property
    def _scored(self) -> Collection[str]:
        """All that a loss or a metric is computed from."""
        metrics = (name for name, node in self._nodes.items() if node.op in _METRICS or LOSS_OP.fullmatch(node.op))
        return self._flow.upstream([*self.minimised, *self.scalars, *metrics])

    @cached_property
    def _meetings(self) -> dict[str, None]:
        """The nodes after the network's layers that read both its results and data, on the way to a score."""
        tail = (name for name in self.computed if name in self._scored and name not in self._inner)
        return dict.fromkeys(name for name in tail if not self._data.isdisjoint(self._flow.operands[name]))

    @cached_property
    def joins(self) -> set[str]:
        """The meetings that make the prediction, as a residual network adds its input, and which are compared later."""
        compared = (name for name in self._meetings if self._nodes[name].op not in _SUMS)
        before_any = self._flow.upstream(x for name in compared for x in self._flow.operands[name])
        differences = (name for name in self._meetings if self._nodes[name].op in _DIFFERENCES)
        just_before = reach(
            (x for name in differences for x in self._flow.operands[name]),
            lambda name: self._flow.operands[name] if self._nodes[name].op in _FINISHING else (),
        )
        ops = dict.fromkeys(_SUMS, before_any) | dict.fromkeys(["Mul", "Sub"], just_before)
        return {name for name in self._meetings if name in ops.get(self._nodes[name].op, ())}

    @cached_property
    def comparisons(self) -> list[str]:
        return [name for name in self._meetings if name not in self.joins]

    @cached_property
    def labelled(self) -> Collection[str]:
        """All that needs a label or a critic. A label is an input that is compared, and that reaches no layer."""
        before = reach(self.comparisons, lambda name: (x for x in self._flow.operands[name] if x in self._data))
        readers = (self._readers(ref) for ref in self._spare_inputs)
        labels = (name for names in readers if not before.keys().isdisjoint(names) for name in names)
        return self._flow.after([*labels, *self._layers.critics])

    @cached_property
    def _spare_inputs(self) -> list[Ref]:
        inputs = (ref for ref in self._flow.graph.inputs if self._flow.graph.likely_type(ref).shape != ())
        return [ref for ref in inputs if self._inner.keys().isdisjoint(self._readers(ref))]

    def _readers(self, ref: Ref) -> list[str]:
        return [node.name for node, _ in self._flow.graph.users.get(ref, ()) if node.op not in OF_SHAPE]

    @cached_property
    def of_spare_inputs(self) -> Collection[str]:
        """All that needs an input which reaches no layer."""
        return self._flow.downstream(name for ref in self._spare_inputs for name in self._readers(ref))

    def with_mirrored_steps(self, scores: Iterable[str]) -> set[str]:
        """Also the steps that both sides of a comparison go through, such as a blur or a pretrained network."""
        found = set(scores)
        pairs = [pair for name in self._meetings if name in found for pair in self._sides(self._flow.operands[name])]
        critics = self._layers.copies([name for name in self._layers.critics if name in found])
        pairs += [pair for group in critics for pair in self._sides(group)]
        for pair in pairs:
            steps = reach([pair], self._earlier_pairs)
            alike = [ours for ours, theirs in steps if self._are_alike(ours, theirs)]
            # If the other side is a twin of the network, as a teacher is, then all its steps are alike.
            if not any(self._is_the_networks(name) for name in alike):
                found.update(alike)
        return found

    def _sides(self, names: Collection[str]) -> Iterator[tuple[str, str]]:
        return itertools.product((x for x in names if x in self.computed), (x for x in names if x in self._data))

    def _is_the_networks(self, name: str) -> bool:
        return name not in self.labelled and (name in self._inner or self._layers.reads_trained_variable(name))

    def _are_alike(self, ours: str, theirs: str) -> bool:
        a, b = self._nodes[ours], self._nodes[theirs]
        named_apart = has_own_name(a) and not has_own_name(b)
        operands = zip(self._flow.operands[ours], self._flow.operands[theirs], strict=False)
        fit = all((x in self.computed or x in self._data) == (y in self._data) for x, y in operands)
        return a.op == b.op and len(a.inputs) == len(b.inputs) and fit and not named_apart and ours not in self.joins

    def _earlier_pairs(self, pair: tuple[str, str]) -> list[tuple[str, str]]:
        if not self._are_alike(*pair) or self._is_the_networks(pair[0]):
            return []
        operands = zip(*(self._flow.operands[name] for name in pair), strict=False)
        return [(ours, theirs) for ours, theirs in operands if ours in self.computed]
