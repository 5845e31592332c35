"""What TensorFlow does once, when it loads a model: restore the variables, run the init op, and fill the tables.

Whatever is computed then is copied, with the variables that it reads. So it keeps its value when a call changes those.
"""

from collections.abc import Mapping
from dataclasses import replace

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.traversal import reach
from regraft.formats.tensorflow.lowering.inlining import FUNCTIONAL
from regraft.formats.tensorflow.lowering.state import Variables, variable_op
from regraft.formats.tensorflow.lowering.tables import Tables
from regraft.formats.tensorflow.lowering.update_ops import ASSIGNS
from regraft.formats.tensorflow.lowering.variables import NOT_CONSTANT, holding, with_values
from regraft.formats.tensorflow.reading.network import TensorFlowNetwork
from regraft.lower.dataflow.conditions import Guards
from regraft.lower.dataflow.tracer import IDENTITY, Tracer

_SUFFIX = "/at_load"


def loaded(nodes: Mapping[str, Node], network: TensorFlowNetwork) -> dict[str, Node]:
    """The graph as its first call finds it."""
    restored = with_values(nodes, network)
    if missing := [name for name in network.init if name not in restored]:
        raise RegraftError(f"the model's init op {missing[0]} is not in its graph")
    roots = list(map(Ref, network.init))
    variables = Variables(Guards(Tracer(restored, (), {}), roots), roots)
    run = variables.regions.running
    if lost := [*(x.nodes[0] for x in variables.blockers), *(x.name for x in run if x.op in FUNCTIONAL)]:
        raise RegraftError(f"the model's init op runs {lost[0]}, and regraft cannot tell what that changes")
    values = {name: node.inputs[0] for name, node in restored.items() if variable_op(node) and node.inputs}
    values |= {name: variables.thread(name) for name in variables.written}
    snapshot = _Snapshot(variables.regions.nodes, restored)
    tables = Tables(network, variables.regions.nodes, snapshot.copy).filled(restored, [node.name for node in run])
    assigned = {name: snapshot.variable(restored[name], value) for name, value in values.items()}
    return restored | tables | assigned | snapshot.copies


class _Snapshot:
    def __init__(self, loading: Mapping[str, Node], served: Mapping[str, Node]) -> None:
        self._nodes, self._served, self._tracer = loading, served, Tracer(loading, (), {})
        self.copies: dict[str, Node] = {}

    def variable(self, old: Node, value: Ref) -> Node:
        """The variable, holding `value`."""
        first = self._tracer.producer(self._tracer.original(value, IDENTITY | ASSIGNS))
        try:
            if first is not None and first.op == "Const":
                return holding(old, first)
            return holding(old, Node("", "Identity", (self.copy(value),)))
        except RegraftError as error:
            return Node(old.name, str(variable_op(old)), problem=error.args)

    def copy(self, ref: Ref) -> Ref:
        """The same tensor in the served graph."""
        for node in self._ancestors(ref, control=False):
            if node.op.removeprefix("Stateless").startswith(NOT_CONSTANT):
                reason = f"the init op gives it a value from {node.name} ({node.op}), which is not in the model's files"
                raise RegraftError(reason, "feed that value: --input NAME=FILE")
        before = self._ancestors(ref, control=True)
        if not any(variable_op(node) or node is not self._served.get(node.name) for node in before):
            return ref
        names = {node.name: node.name + _SUFFIX for node in before if node.inputs or node.control or variable_op(node)}
        for node in before:
            if node.name in names:
                self.copies[names[node.name]] = _renamed(node, names)
        return Ref(names.get(ref.node, ref.node), ref.slot)

    def _ancestors(self, ref: Ref, *, control: bool) -> list[Node]:
        def before(name: str) -> list[str]:
            node = self._nodes.get(name)
            return [] if node is None else [*(x.node for x in node.inputs), *(node.control if control else ())]

        return [self._nodes[name] for name in reach([ref.node], before) if name in self._nodes]


def _renamed(node: Node, names: Mapping[str, str]) -> Node:
    attrs = dict(node.attrs)
    if "frame_name" in attrs:
        attrs["frame_name"] += _SUFFIX
    inputs = tuple(Ref(names.get(ref.node, ref.node), ref.slot) for ref in node.inputs)
    control = tuple(names.get(name, name) for name in node.control)
    copy = replace(node, name=names[node.name], inputs=inputs, control=control, attrs=attrs, added=True)
    return replace(copy, original_op="Snapshot") if variable_op(node) else copy
