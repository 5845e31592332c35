"""Keras's front end. `flow` makes one flat graph of the calls, and `ops` has a function for each class."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from regraft.core.dataflow import Node, Ref
from regraft.core.dtypes import is_float
from regraft.core.errors import some
from regraft.core.request import Blocker, Request, TensorSpec
from regraft.core.source import Source
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.flow import flow_of
from regraft.formats.keras.lowering.layer_call import LayerCall, Shared, activation_op, check_arguments
from regraft.formats.keras.lowering.masks import COMPUTE_MASK
from regraft.formats.keras.lowering.steps import Step
from regraft.formats.keras.reading.network import STATE_THE_VERSION, KerasNetwork, Layer, leaves, mapped
from regraft.formats.keras.reading.values import refusing_odd_configs
from regraft.formats.keras.reading.weight_roles import BELONG_TOGETHER
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.building import OpByOpFrontEnd, results_of
from regraft.lower.dataflow import Pruned
from regraft.lower.dataflow.tensor_lists import Item
from regraft.lower.front_end import Obstacle
from regraft.lower.registry import call, is_built_in, plugin_remedy

_SINCE = {"gelu": (2, 4), "mish": (2, 12)}  # before that, an activation of this name was the user's own
_IN_KERAS_2 = frozenset(
    "elu exponential gelu hard_sigmoid leaky_relu linear log_softmax log_softmax_v2 mish relu relu6 selu sigmoid silu "
    "softmax softmax_v2 softplus softsign swish tanh".split()
)


class KerasFrontEnd(OpByOpFrontEnd):
    registry = keras_layer
    noun = "layer"

    def __init__(self, source: Source, request: Request) -> None:
        super().__init__(source, request)
        assert isinstance(source.network, KerasNetwork)
        self._network = source.network
        self._plugins = {op for op, lowering in self.lowerings.items() if not is_built_in(lowering)}
        with refusing_odd_configs():
            self._flow, self._doubtful = flow_of(source.network, self._plugins)
        self._shared = Shared(source.weights, source.network.version, self.lowerings)
        self.nodes, self.inputs, self.names = self._flow.nodes, self._flow.inputs, self._flow.names

    @classmethod
    def op_names(cls) -> Collection[str]:
        """Without the steps that the front end adds, such as `Embedding.compute_mask`."""
        names = (op for op in super().op_names() if not op.endswith((COMPUTE_MASK, ".fold", ".unfold")))
        return {"TensorFlowOpLayer" if op.startswith("TensorFlowOpLayer.") else op for op in names}

    def op_counts(self) -> Mapping[str, int]:
        return Counter(layer.op for layer in self._network.model.walk() if not layer.graph)

    def find(self, name: str, *, fed: bool) -> Ref | None:
        """How many results a function has is known only once it is built."""
        found = self.names.get(name) or self._flow.second_names.get(name)
        layer, _, slot = name.rpartition(":")
        if found is None and slot.isdecimal() and len(slot) < 9 and layer in self.names:
            return self.names[layer] if not int(slot) else Ref(layer, int(slot)) if layer in self.nodes else None
        return found

    def layer_of(self, node: Node) -> tuple[str, str]:
        return self._flow.steps[node.name].stamp

    def likely_type(self, ref: Ref) -> TensorSpec:
        return self.inputs.get(ref) or self._flow.specs.get(ref, TensorSpec())

    def likely_outputs(self, fed: Collection[Ref]) -> Mapping[str, Ref]:
        return {self.name_of_input(ref): ref for ref in self._flow.outputs}

    def other_blockers(self, pruned: Pruned) -> Iterable[Blocker]:
        if unused := self._network.unused:
            reason = "weights are stored for it, but the config has no such layer"
            yield Blocker("layer", tuple(some(unused, 3)), reason, BELONG_TOGETHER)

    def obstacle(self, node: Node) -> Obstacle | None:
        step = self._flow.steps[node.name]
        if node.op.endswith(COMPUTE_MASK) and node.op not in self.lowerings:
            return Obstacle("only its code could tell what becomes of the mask that it is given", _plugin(node.op))
        if node.name in self._doubtful:
            reason = f"its mask differs between versions, and the file is from {self._network.version}"
            return Obstacle(reason, STATE_THE_VERSION)
        if node.added:
            return None
        layers = [step.layer] if node.op in self._plugins else step.layer.walk()
        return next((found for layer in layers if (found := self._obstacle_of(layer))), None)

    def _obstacle_of(self, layer: Layer) -> Obstacle | None:
        is_plugin = not self._plugins.isdisjoint((layer.name, layer.op))
        if not is_plugin and (layer.op == "Lambda" or layer.config.get("mode_type", "raw") != "raw"):
            return Obstacle("it is Python code, which regraft never runs", _plugin(layer.name))
        if not is_plugin and (layer.is_custom or layer.op not in self.lowerings):
            reason = "its class is not one that regraft knows, and its code is not in the file"
            return Obstacle("this function is not supported" if layer.is_function else reason, self._remedy(layer.op))
        if layer.problem:
            return Obstacle(layer.problem[0], layer.problem[1], avoidable=False)
        keys = () if is_plugin else layer.config.keys() & {"activation", "recurrent_activation"}
        for op in (activation_op(layer.config[key]) for key in keys):
            if op not in self._plugins and not self._is_built_in_activation(op):
                reason = f"its activation {op.partition('.')[2]} is not one of this Keras's own"
                return Obstacle(reason, self._remedy(op))
        return None

    def _remedy(self, op: str) -> str:
        """What regraft has under this name may be meant, if the file does not say which Keras 2 it is from."""
        numbers = {release.keras for release in self._network.version.releases}
        may_be_meant = op in self.lowerings and len(numbers) > 1 and min(numbers) < (3,)
        return f"if it is Keras's own, {STATE_THE_VERSION}; or {_plugin(op)}" if may_be_meant else _plugin(op)

    def _is_built_in_activation(self, op: str) -> bool:
        name = op.partition(".")[2]
        first = _SINCE.get(name, ()) if name in _IN_KERAS_2 else (3,)
        return op in self.lowerings and all(release.keras >= first for release in self._network.version.releases)

    def attributes(self, node: Node) -> Mapping[str, object]:
        """A plugin is the judge of its layer's settings."""
        return {} if node.added or node.op in self._plugins else node.attrs

    def apply(self, g: Builder, node: Node, inputs: Sequence[Item]) -> Sequence[Item | None]:
        step, lowering = self._flow.steps[node.name], self.lowerings[node.op]
        values = dict(zip(node.inputs, inputs, strict=True))
        args, kwargs, mask = mapped([step.args, step.kwargs, step.mask], Ref, values.__getitem__)
        layer = LayerCall(g, node, step.layer, self._shared, leaves(args, Value), mask, step.training)
        if _autocasts(step, node):
            args = mapped(args, Value, lambda x: layer.cast(x) if is_float(g.dtype(x)) else x)
        check_arguments(lowering, g, layer, *args, **kwargs)
        made = call(lowering, g, layer, *args, **kwargs)
        if node.op.endswith(COMPUTE_MASK) and made is None:
            made = g.constant(True)  # see LayerCall.mask
        layer.refuse_unread_parts()
        results = results_of(made)
        return mapped(results, Value, layer.rounded) if _autocasts(step, node) else results


def _autocasts(step: Step, node: Node) -> bool:
    """A layer computes in its own dtype."""
    return not (step.layer.is_function or node.added or step.layer.config.get("autocast") is False)


def _plugin(op: str) -> str:
    return plugin_remedy("keras_layer", op)
