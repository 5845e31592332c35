"""Tell the layers of a training graph's network from those that only serve its loss.

A layer is a convolution or a product with weights. The optimisers show which belong to the network: it is what they
train, less any critic, such as a GAN's discriminator. A filter or a pretrained network in the loss is not trained.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from regraft.core.traversal import reach
from regraft.formats.tensorflow.lowering.likely_outputs.flow import Flow
from regraft.formats.tensorflow.lowering.state import variable_op

WEIGHTED = re.compile(r"Conv\dD.*|Conv|Depthwise.*|.*MatMul.*|Einsum|.*LSTM.*|GRU.*|Cudnn.*|_Fused.*")

_SIMPLE_LAYER = re.compile(r"Mul|(Resource)?Gather(V2)?")
_UNREPEATABLE = re.compile(r"Random.*|TruncatedNormal|Multinomial|(Eager)?PyFunc.*")
_UPDATE = re.compile(r".*Apply[A-Z].*|Assign.*|(Resource)?Scatter(Add|Sub|Update)")
_GRADIENT_OF = re.compile(r"(?P<scope>(?:.*?/)?gradients(?:_\d+)?/)(?:gradients/)?(?P<op>.+?)_grad(?:_\d+)?/")


class Needs(NamedTuple):
    """What a node is computed from: the variables of its layers, and the graph's inputs."""

    variables: set[str]
    inputs: set[str]


class Layers:
    """`weights` has every layer, with the variables that its weights are made of: none, if they are constants."""

    def __init__(self, flow: Flow) -> None:
        self._flow, self._nodes = flow, flow.nodes
        random = (name for name, node in flow.nodes.items() if _UNREPEATABLE.fullmatch(node.op))
        self.varying = flow.after([*flow.sources, *random])
        self.weights = self._found(WEIGHTED) or {n: own for n, own in self._found(_SIMPLE_LAYER).items() if own}

    def _found(self, ops: re.Pattern[str]) -> dict[str, frozenset[str]]:
        flow, found = self._flow, {}
        for name, node in self._nodes.items():
            if ops.fullmatch(node.op) and name in self.varying and name not in flow.chores:
                operands = (flow.tracer.original(ref).node for ref in node.inputs)
                if fixed := [x for x in operands if x in self._nodes and x not in self.varying]:
                    found[name] = frozenset(x for x in flow.upstream(fixed) if variable_op(self._nodes[x]))
        return found

    @cached_property
    def _gradients(self) -> dict[str, dict[str, str]]:
        """For each loss, its gradients' nodes and the ops that they differentiate. The first such op names the loss."""
        losses: dict[str, str] = {}
        gradients: dict[str, dict[str, str]] = defaultdict(dict)
        for name in self._nodes:
            if (found := _GRADIENT_OF.match(name)) and found["op"] in self._nodes:
                gradients[losses.setdefault(found["scope"], found["op"])][name] = found["op"]
        return gradients

    @cached_property
    def differentiated(self) -> set[str]:
        return {op for gradients in self._gradients.values() for op in gradients.values()}

    @cached_property
    def _trained_by(self) -> dict[str, set[str]]:
        """For each loss, the variables that its gradients update."""
        return {loss: self._updated(self._flow.after(gradients)) for loss, gradients in self._gradients.items()}

    def _updated(self, names: Collection[str]) -> set[str]:
        updates = (node for name in names if _UPDATE.fullmatch((node := self._nodes[name]).op) and node.inputs)
        return {self._flow.tracer.source(node.inputs[0]).node for node in updates}

    @cached_property
    def trained_variables(self) -> set[str]:
        """Where no optimiser updates a layer, any variable may have been trained."""
        applied = self._updated([name for name, node in self._nodes.items() if "Apply" in node.op])
        trained = applied.union(*self._trained_by.values())
        if any(own & trained for own in self.weights.values()):
            return trained
        return {name for name, node in self._nodes.items() if variable_op(node)}

    @cached_property
    def critics(self) -> list[str]:
        """The layers that one loss trains, and that another only passes through on its way to the layers before."""
        variables = {variable for part in self._critical_parts() for variable in part}
        return [name for name, own in self.weights.items() if own & variables]

    def _critical_parts(self) -> Iterator[set[str]]:
        parts = list(self._trained_by.values())
        for loss, variables in self._trained_by.items():
            passed = {x for op in self._gradients[loss].values() for x in self.weights.get(op, ())}
            for part in parts:
                if part & passed and not part & variables and self._comes_last(part):
                    yield part

    def _comes_last(self, part: set[str]) -> bool:
        """Each generator of a CycleGAN also judges the other, but a critic feeds no layer but its own."""
        later = self._flow.downstream(name for name, own in self.weights.items() if own & part)
        others = self.trained_variables - part
        return not any(own & others for name, own in self.weights.items() if name in later)

    @cached_property
    def network(self) -> list[str]:
        """In a frozen graph, every layer."""
        critics = set(self.critics)
        trained = [name for name, own in self.weights.items() if own & self.trained_variables and name not in critics]
        return trained or list(self.weights)

    @cached_property
    def last(self) -> list[str]:
        """The network's layers that feed no other."""
        inner = self._flow.upstream(x for name in self.network for x in self._flow.operands[name])
        return [name for name in self.network if name not in inner]

    def reads_trained_variable(self, name: str) -> bool:
        return any(self._flow.tracer.original(ref).node in self.trained_variables for ref in self._nodes[name].inputs)

    def copies(self, names: Collection[str]) -> list[list[str]]:
        """Those of these layers that share their variables with another, in groups."""
        groups = defaultdict(list)
        for name in names:
            groups[self.weights[name]].append(name)
        return [group for own, group in groups.items() if own and len(group) > 1]

    def needs(self, name: str) -> Needs:
        upstream = reach([name], self._flow.before)
        inputs = {str(ref) for x in upstream for ref in self._nodes[x].inputs if ref in self._flow.graph.inputs}
        return Needs({variable for x in upstream for variable in self.weights.get(x, ())}, inputs)
