"""A network made ready for any request: functions inlined, variables and tables filled, and names resolvable."""

from collections.abc import Mapping
from functools import cached_property
from weakref import WeakKeyDictionary

from regraft.core.dataflow import Node, Ref
from regraft.core.request import Shape, TensorSpec
from regraft.core.traversal import grouped
from regraft.formats.tensorflow.lowering import input_types
from regraft.formats.tensorflow.lowering.initialisation import loaded
from regraft.formats.tensorflow.lowering.inlining import flatten, own_ref
from regraft.formats.tensorflow.reading.network import Signature, TensorFlowNetwork

_made: "WeakKeyDictionary[TensorFlowNetwork, FlatGraph]" = WeakKeyDictionary()


class FlatGraph:
    """`inputs` are the tensors that nothing in the graph computes, with their declared types."""

    def __init__(self, network: TensorFlowNetwork) -> None:
        nodes, self.ops = flatten(network)
        self.nodes = loaded(nodes, network)
        self.signature = network.signature or Signature({}, {})
        self.inputs: dict[Ref, TensorSpec] = {}
        for node in self.nodes.values():
            self.inputs.update(input_types.own_inputs(node, network.producer))
        for ref, spec in self.signature.declared.items():  # a signature may begin at any tensor
            if ref.node in self.nodes and self.nodes[ref.node].op != "PlaceholderWithDefault":
                self.inputs.setdefault(self.own(ref), spec)

    @staticmethod
    def of(network: TensorFlowNetwork) -> "FlatGraph":
        if network not in _made:
            _made[network] = FlatGraph(network)
        return _made[network]

    @cached_property
    def users(self) -> Mapping[Ref, list[tuple[Node, int]]]:
        """For each tensor, the nodes that read it and at which of their inputs."""
        return grouped((ref, (node, at)) for node in self.nodes.values() for at, ref in enumerate(node.inputs))

    @cached_property
    def readers(self) -> Mapping[str, list[str]]:
        """For each node, the nodes that read any of its results."""
        readers: dict[str, list[str]] = {name: [] for name in self.nodes}
        for ref, users in self.users.items():
            readers.get(ref.node, []).extend(node.name for node, _ in users)
        return readers

    @property
    def only_defaults(self) -> list[Ref]:
        """The signature's inputs, if every one of them has a default."""
        refs = list(dict.fromkeys(map(self.own, self.signature.inputs.values())))
        return [] if any(ref in self.inputs for ref in refs) else refs

    def own(self, ref: Ref) -> Ref:
        return own_ref(ref, self.nodes)

    def name_of_state(self, variable: str) -> str:
        taken = variable in self.signature.inputs or variable in self.signature.outputs
        return f"{variable}:0" if taken else variable

    def state_shape(self, variable: str, first: tuple[int, ...]) -> Shape:
        """A size is dynamic if the variable does not declare it, or if an assignment may change it."""
        declared = self.nodes[variable].attrs.get("shape")
        assigns = (node for node, position in self.users.get(Ref(variable), ()) if node.op == "Assign" and not position)
        loose = any(not node.attrs.get("validate_shape", True) for node in assigns)
        if isinstance(declared, tuple) and len(declared) == len(first) and not loose:
            return declared
        return (None,) * len(first)

    def declared_type(self, ref: Ref) -> TensorSpec:
        """The type of a tensor that is fed."""
        node = self.nodes.get(ref.node)
        if node is None:
            return TensorSpec()
        spec = self.inputs.get(ref) or input_types.cut_type(node, ref.slot)
        if spec.shape is None and node.op.startswith("QueueDequeue") and node.inputs:
            spec = TensorSpec(input_types.queue_shape(node, ref.slot, self.nodes.get(node.inputs[0].node)), spec.dtype)
        if spec.shape is None and (rank := input_types.rank_from_users(ref, self.users, self.nodes)) is not None:
            return TensorSpec((None,) * rank, spec.dtype)
        return spec

    def likely_type(self, ref: Ref) -> TensorSpec:
        """The same, with a guess at a scalar or at the channels. That is a default, and binds nobody who feeds it."""
        spec = self.declared_type(ref)
        if spec.shape and spec.shape[-1] is None:
            return TensorSpec((*spec.shape[:-1], input_types.width_from_users(ref, self.users, self.nodes)), spec.dtype)
        if spec.shape is not None or ref not in self.inputs:
            return spec
        is_scalar = self._means_scalar(ref) or input_types.is_dropout_rate(ref, self.users)
        return TensorSpec((), spec.dtype) if is_scalar else spec

    def _means_scalar(self, ref: Ref) -> bool:
        """Freezing drops a graph's version, and early versions wrote any shape with an unknown size as an empty one."""
        if self.nodes[ref.node].attrs.get("shape") != ():
            return False
        declared = [self.nodes[other.node].attrs.get("shape", ()) for other in self.inputs]
        if any(not isinstance(shape, tuple) or None in shape for shape in declared):
            return True
        return any(declared) and (
            self.inputs[ref].dtype in ("int32", "bool") or input_types.is_only_broadcast(ref, self.users)
        )
