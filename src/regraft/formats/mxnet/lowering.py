"""MXNet's front end. A variable is a weight if it is stored or looks like one, and otherwise an input."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.request import Request, TensorSpec
from regraft.core.source import Source
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.inference import input_type, readers_of, with_inferred_sizes
from regraft.formats.mxnet.operators import LOSSES, WEIGHTS, current_name, output_count, output_name
from regraft.formats.mxnet.symbol import SUBGRAPHS, VARIABLE, Symbol
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.initialisers import role_by_name
from regraft.lower.building import OpByOpFrontEnd
from regraft.lower.dataflow.tensor_lists import Item
from regraft.lower.front_end import Obstacle
from regraft.lower.registry import is_built_in, plugin_remedy

_WEIGHT_NAME = re.compile(r"[_.](weight|bias|gamma|beta|(moving|running)_(mean|var))$")


class MxnetFrontEnd(OpByOpFrontEnd):
    registry = mxnet_op

    def __init__(self, source: Source, request: Request) -> None:
        super().__init__(source, request)
        assert isinstance(source.network, Symbol)
        self._symbol, self._all = source.network, self._current_nodes(source.network)
        self._readers = readers_of(self._all)
        fed = dict.fromkeys(name for name in self._symbol.variables if not self._is_weight(self._all[name]))
        self.inputs = {Ref(name): self.declared_type(Ref(name)) for name in fed}
        self.nodes = {name: node for name, node in self._all.items() if name not in fed}
        self.names = self._tensor_names()

    def _current_nodes(self, symbol: Symbol) -> dict[str, Node]:
        nodes = {}
        for name, node in symbol.nodes.items():
            op = str(node.attrs.get("op_type")) if node.op == "Custom" else current_name(node.op)
            if self._is_plugin(node.op) or (node.op == "Custom" and not self._is_plugin(op)):
                op = node.op
            inputs = node.inputs[:1] if op in LOSSES else node.inputs
            nodes[name] = replace(node, op=op, original_op=node.op, inputs=inputs, added=op == VARIABLE)
        return with_inferred_sizes(nodes)

    def _is_plugin(self, op: str) -> bool:
        return op in self.lowerings and not is_built_in(self.lowerings[op])

    def _is_weight(self, variable: Node) -> bool:
        """A weight that is not stored must not pass for an input. Some checkpoints hold a last batch of `data`."""
        if variable.name in self.source.weights:
            return variable.name != "data"
        is_of_gluon = variable.attrs.keys() >= {"__lr_mult__", "__wd_mult__", "__shape__"}
        is_learnt = any(at in WEIGHTS.get(node.op, ()) for node, at in self._readers.get(Ref(variable.name), ()))
        return is_of_gluon or is_learnt or bool(_WEIGHT_NAME.search(variable.name))

    def _tensor_names(self) -> dict[str, Ref]:
        """A node's own name is a second name for its first result."""
        names = {name: Ref(name) for name in self._symbol.variables}
        ops = [node for node in self.nodes.values() if not node.added]
        results = [Ref(node.name, slot) for node in ops for slot in range(output_count(node))]
        for ref in dict.fromkeys([*results, *self._readers, *self._symbol.heads]):
            if not self._all[ref.node].added:
                name = output_name(self._all[ref.node], ref.slot)
                while name in names:
                    name += "#"
                names[name] = ref
        return names | {node.name: Ref(node.name) for node in ops if node.name not in names}

    def likely_outputs(self, fed: Collection[Ref]) -> Mapping[str, Ref]:
        return {self.name_of_input(ref): ref for ref in self._symbol.heads}

    def layer_of(self, node: Node) -> tuple[str, str]:
        return node.name, "Variable" if node.added else node.original_op

    def declared_type(self, ref: Ref) -> TensorSpec:
        return input_type(ref, self._all, self._readers, self.source.weights, guess=False)

    def likely_type(self, ref: Ref) -> TensorSpec:
        return input_type(ref, self._all, self._readers, self.source.weights, guess=True)

    def obstacle(self, node: Node) -> Obstacle | None:
        if node.op == VARIABLE:
            return None if node.name in self.source.weights else self._missing_weight
        if node.op == "Custom" and node.op not in self.lowerings:
            kind = node.attrs.get("op_type")
            remedy = plugin_remedy("mxnet_op", str(kind))
            return Obstacle(f"it runs the Python operator {kind}, which the files do not hold", remedy)
        for symbol in node.attrs.get(SUBGRAPHS, ()):
            for inner in self._current_nodes(symbol).values():
                if not inner.added and (found := self.obstacle(inner)):
                    return found._replace(reason=f"{inner.name} ({inner.original_op}) in it: {found.reason}")
        return super().obstacle(node)

    @cached_property
    def _missing_weight(self) -> Obstacle:
        if not self.source.weights:
            return Obstacle("no weights were given", "give the .params file as well", avoidable=False)
        remedy = "check that the two files belong together; if it is an input, name it with --input or --shape"
        return Obstacle("no value is stored under this name", remedy, avoidable=False)

    def attributes(self, node: Node) -> Mapping[str, object]:
        """A plugin is the judge of its operator's settings."""
        return {} if node.added or self._is_plugin(node.op) else node.attrs

    def apply(self, g: Builder, node: Node, inputs: Sequence[Item]) -> Sequence[Item | None]:
        if node.op == VARIABLE:
            is_constant = str(node.attrs.get("__init__")).startswith("Constant_")  # Gluon's, such as anchors
            role = "statistic" if is_constant else role_by_name(node.name)
            return [g.weight(self.source.weights[node.name], node.name, role)]
        if SUBGRAPHS in node.attrs:
            calls = [partial(self._call, g, symbol) for symbol in node.attrs[SUBGRAPHS]]
            node = replace(node, attrs={**node.attrs, SUBGRAPHS: calls})
        values = [x for x in inputs if isinstance(x, Value)]
        # MXNet converts weights, as it loads them, to the type that the layer works in. These two choose their own.
        if not node.op.startswith(("Embedding", "BatchNorm")):
            learnt = WEIGHTS.get(node.op, ())
            values = [g.cast(x, g.dtype(values[0])) if at in learnt else x for at, x in enumerate(values)]
        return super().apply(g, node, values)

    def _call(self, g: Builder, symbol: Symbol, arguments: Sequence[Value]) -> list[Item | None]:
        """Build a branch or a loop's body. `arguments` are its variables, in order."""
        if len(arguments) != len(symbol.variables):
            raise RegraftError(f"its subgraph takes {len(symbol.variables)} inputs, and is given {len(arguments)}")
        values: dict[Ref, Item] = dict(zip(map(Ref, symbol.variables), arguments, strict=True))
        for node in self._current_nodes(symbol).values():
            if not node.added:
                results = self._lower(g, node, [values[ref] for ref in node.inputs])
                values.update((Ref(node.name, slot), y) for slot, y in enumerate(results) if y is not None)
        return [values[ref] for ref in symbol.heads]
