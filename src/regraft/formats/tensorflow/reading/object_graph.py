"""The object graph of a TensorFlow 2 SavedModel, which tells what a traced function captures.

A signature is a call in the graph, with a placeholder for each argument and the graph's own variables, tables and
constants after them. A function that is no signature lies in the library alone, so the same call is added for it.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.tensor import Tensor
from regraft.formats.tensorflow.reading.network import Function, Signature, TensorFlowNetwork, parse_ref
from regraft.formats.tensorflow.reading.traces import ConcreteFunction, Spec, trace_of
from regraft.wire.proto_message import Message, text_of

_ASSET, _FUNCTION, _CONCRETE_FUNCTION, _CONSTANT, _RESOURCE = 5, 6, 8, 9, 10
_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
_KERAS_INTERNALS = ("call_and_return_all_conditional_losses", "call_and_return_conditional_losses")


@dataclass(frozen=True)
class ObjectGraph:
    """`message` is a `SavedObjectGraph`, which TensorFlow 1 leaves empty. `assets` are the nodes for their paths."""

    message: Message
    network: TensorFlowNetwork
    assets: Sequence[str]

    def traces(self) -> dict[str, ConcreteFunction]:
        """Of the root's public functions. Where one has several, they are `NAME/1`, `NAME/2` and so on."""
        found: dict[str, ConcreteFunction] = {}
        for owner, child in self._children(0).items():
            if owner == "__call__" or not (owner.startswith("_") or owner in _KERAS_INTERNALS):
                own = list(self._traces(owner, child))
                found |= {owner if len(own) == 1 else f"{owner}/{n}": trace for n, trace in enumerate(own, 1)}
        return found

    def calling(self, trace: ConcreteFunction) -> TensorFlowNetwork:
        """The network with a call of `trace` as its signature."""
        if any(spec.type is None for spec in (*trace.inputs.values(), *trace.outputs.values())):
            return replace(self.network, undecided=(f"{trace} takes or gives a sparse or ragged tensor",))
        nodes, inputs = dict(self.network.nodes), {}
        for name, spec in trace.inputs.items():
            inputs[name] = Ref(_fresh(nodes, f"{trace.owner.strip('_')}_{name}"))
            nodes |= {node.name: node for node in _placeholder(inputs[name].node, spec, trace.defaults.get(name))}
        call = _fresh(nodes, "StatefulPartitionedCall")
        operands = (*inputs.values(), *map(self._captured, trace.captured))
        nodes[call] = Node(call, "StatefulPartitionedCall", operands, attrs={"f": trace.function})
        outputs = {name: Ref(call, slot) for slot, name in enumerate(trace.outputs)}
        return replace(self.network, nodes=nodes, signature=Signature(inputs, outputs))

    def _object(self, index: int) -> Message:
        places = self.message.by_number[1][index : index + 1]
        return Message(self.message.buffer, places[0]) if places else Message(b"")

    def _children(self, index: int) -> dict[str, int]:
        if index not in self._known_children:
            self._known_children[index] = {x.text(2): x.integer(1) for x in self._object(index).messages(1)}
        return self._known_children[index]

    @cached_property
    def _known_children(self) -> dict[int, dict[str, int]]:
        return {}

    @cached_property
    def _concrete(self) -> dict[str, Message]:
        return {entry.text(1): entry.message(2) for entry in self.message.messages(2)}

    def _traces(self, owner: str, index: int) -> Iterator[ConcreteFunction]:
        for kind, spec in ((_FUNCTION, 2), (_CONCRETE_FUNCTION, 4)):
            saved = self._object(index).message(kind)
            for name in saved.texts(1):
                if name in self._concrete and name in self.network.functions:
                    yield trace_of(owner, name, self._concrete[name], saved.message(spec))

    def _captured(self, index: int) -> Ref:
        """An object that the graph has no node for gets a name that none has, and stops whoever needs it."""
        saved = self._object(index)
        if saved.parts(_CONSTANT):
            name = saved.message(_CONSTANT).text(1)
        elif saved.parts(_ASSET):
            name = next(iter(self.assets[saved.message(_ASSET).integer(1) :]), "")
        elif saved.parts(_RESOURCE):
            name = self._resource(index)
        else:
            name = self._variables.get(index, "")
        return Ref(name or f"the captured object {index}")

    def _resource(self, index: int) -> str:
        """A table is made by a function of its own, and in the graph by a node with the same shared name."""
        maker = self._children(index).get("_create_resource")
        for trace in () if maker is None else self._traces("", maker):
            for made in self.network.functions[trace.function]().nodes.values():
                shared = made.attrs.get("shared_name")
                same = [n.name for n in self.network.nodes.values() if shared and n.attrs.get("shared_name") == shared]
                if len(same) == 1:
                    return same[0]
        return ""

    @cached_property
    def _variables(self) -> dict[int, str]:
        """Names may repeat, but the key that the graph restores a variable from is a path to its object."""
        call = self.network.nodes.get(parse_ref(self.network.restore or "").node)
        if call is None or (name := str(call.attrs.get("f"))) not in self.network.functions:
            return {}
        restore = self.network.functions[name]()
        handles = dict(zip(restore.arguments, call.inputs, strict=False))
        found = ((self._at(key), handle) for key, handle in _restored(restore) if handle in handles)
        return {index: handles[handle].node for index, handle in found if index is not None}

    def _at(self, key: str) -> int | None:
        index: int | None = 0
        for step in key.removesuffix(_VALUE).split("/"):
            name = re.sub(r"\.([.S])", lambda escape: "/" if escape[1] == "S" else ".", step)
            index = None if index is None else self._children(index).get(name)
        return index


def _restored(restore: Function) -> Iterator[tuple[str, str]]:
    """Each key of the checkpoint, and the argument that it is assigned to."""

    def maker(ref: Ref) -> tuple[Node, int]:
        return restore.nodes.get(ref.node) or Node("", ""), ref.slot

    keys: dict[str, list[bytes]] = {}
    for assign in restore.nodes.values():
        if assign.op != "AssignVariableOp" or len(assign.inputs) != 2:
            continue
        read, slot = maker(assign.inputs[1])
        read, slot = maker(read.inputs[0]) if read.op == "Identity" and read.inputs else (read, slot)
        if read.op == "RestoreV2" and read.name not in keys and len(read.inputs) > 1:
            listed = maker(read.inputs[1])[0].attrs.get("value")
            usable = isinstance(listed, Tensor) and listed.dtype.kind == "O" and listed.size <= len(restore.nodes)
            keys[read.name] = list(listed.numpy().flat) if isinstance(listed, Tensor) and usable else []
        for key in keys.get(read.name, [])[slot : slot + 1]:
            yield text_of(key), assign.inputs[0].node


def _fresh(nodes: Mapping[str, Node], wish: str) -> str:
    return next(name for n in range(len(nodes) + 1) if (name := f"{wish}_{n}" if n else wish) not in nodes)


def _placeholder(name: str, spec: Spec, default: object) -> Iterator[Node]:
    """A scalar argument whose default is a Python number keeps that default."""
    assert spec.type is not None
    attrs = {"dtype": spec.type.dtype, "shape": spec.type.shape}
    if isinstance(default, int | float) and not spec.type.shape and spec.type.dtype and spec.type.dtype.kind in "bif":
        value = Tensor.of(np.array(default).astype(spec.type.dtype))
        yield Node(f"{name}/input", "Const", attrs={"value": value, "dtype": value.dtype})
        yield Node(name, "PlaceholderWithDefault", (Ref(f"{name}/input"),), attrs=attrs)
    else:
        yield Node(name, "Placeholder", attrs=attrs)
