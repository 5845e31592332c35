"""Turn the builder's loose nodes into a model: drop what nothing needs, and give everything a name."""

from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from regraft.graph.common import (
    IR_VERSION,
    OPSET,
    Graph,
    SourceLayer,
    Value,
    layer_of,
    origin_of,
    subgraphs,
    typed_like,
    values_in,
)
from regraft.graph.layout import under


class Namer:
    """Hands out each name once."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(taken, 0)

    def __call__(self, wish: str) -> str:
        name = wish
        while name in self._uses:
            self._uses[wish] += 1
            name = f"{wish}_{self._uses[wish]}"
        self._uses[name] = 0
        return name


def value_namer(graph: ir.Graph, *reserved: str) -> Namer:
    """Hands out names that no value of the graph has."""
    return Namer([*(x.name or "" for x in values_in(graph)), *reserved])


def subgraph(
    inputs: Sequence[Value], results: Sequence[Value], nodes: Sequence[ir.Node], layer: SourceLayer | None
) -> ir.Graph:
    own = {value for node in nodes for value in node.outputs}
    outputs, copies = [], []
    for value in results:  # ONNX wants each to be made inside, and listed once
        if value not in own:
            copies.append(_copy(value, layer))
        outputs.append(value if value in own else copies[-1].outputs[0])
        own.discard(value)
    return ir.Graph(inputs, outputs, nodes=_needed([*nodes, *copies], outputs))


def graph(
    inputs: Mapping[str, Value], results: Mapping[str, Value], nodes: Sequence[ir.Node], names: Mapping[str, Value]
) -> Graph:
    fresh = Namer([*inputs, *results])
    renamed = {name: fresh(f"{name}_final") for name, y in results.items() if inputs.get(name, y) is not y}
    outputs, copies = _distinct_outputs(inputs, results)
    edges = {x: name for name, x in inputs.items()} | {y: renamed.get(name, name) for name, y in outputs.items()}
    # Views are looked through before the dead ones let go of their inputs.
    viewed = {base: name for name, value in reversed([*names.items()]) if (base := under(value)) is not None}
    main, stored = _main_graph(list(inputs.values()), list(outputs.values()), [*nodes, *copies])
    live = {*inputs.values(), *stored, *(value for node in main for value in node.outputs)}
    table = {name: value for name, value in names.items() if value in live}

    chosen = edges | {value: fresh(origin_of(value).name or "weight") for value in stored if value.meta.get("origin")}
    for name, value in table.items():
        if value not in chosen and value.const_value is None:
            chosen[value] = fresh(name)
    _name_all(list(main.all_nodes()), chosen, viewed, fresh)
    for value in stored:
        main.register_initializer(value)
    return Graph(ir.Model(main, ir_version=IR_VERSION), table | outputs, renamed)


def _distinct_outputs(
    inputs: Mapping[str, Value], results: Mapping[str, Value]
) -> tuple[dict[str, Value], list[ir.Node]]:
    """A value has one name, so a result that is also an input, an initialiser or another result is copied."""
    taken, outputs, copies = set(inputs.values()), dict(results), []
    for name, value in results.items():
        if inputs.get(name) is not value and (value in taken or value.const_value is not None):
            copies.append(_copy(value, SourceLayer(name, "Identity")))
            outputs[name] = copies[-1].outputs[0]
        taken.add(value)
    return outputs, copies


def _main_graph(inputs: list[Value], outputs: list[Value], nodes: list[ir.Node]) -> tuple[ir.Graph, list[Value]]:
    """The graph, and the initialisers that it reads."""
    main = ir.Graph(inputs, outputs, nodes=_needed(nodes, outputs), opset_imports={"": OPSET}, name="main")
    every_node = list(main.all_nodes())
    _forget_other_uses(every_node, inputs)
    return main, list(dict.fromkeys(x for node in every_node for x in node.inputs if x and x.const_value is not None))


def _name_all(nodes: list[ir.Node], given: Mapping[Value, str], viewed: Mapping[Value, str], fresh: Namer) -> None:
    """A value that has no `given` name is named after its node, and a node after its layer."""
    chosen, node_name = dict(given), Namer()
    main_node = {layer_of(node): node for node in nodes if not node.meta.get("view")}
    for node in nodes:
        layer = layer_of(node) if node.meta.get("layer") else SourceLayer(node.op_type, node.op_type)
        is_main = main_node.get(layer, node) is node
        node.name = node_name(layer.name if is_main else f"{layer.name}/{node.op_type}")
        for value in node.outputs:
            if value not in chosen:
                chosen[value] = fresh(f"{viewed[value]}/channels_first" if value in viewed else f"{node.name}/out")
        for x in node.inputs:
            if x is not None and x.const_value is not None and x not in chosen:
                chosen[x] = fresh(f"{layer.name}/constant")
        for attribute, inner in ((a.name, a.value) for a in node.attributes.values() if a.value in subgraphs(node)):
            inner.name = f"{node.name}/{attribute}"
            chosen.update((value, fresh(f"{inner.name}/in")) for value in inner.inputs)
    for value, name in chosen.items():
        value.name = name


def _copy(value: Value, layer: SourceLayer | None) -> ir.Node:
    node = ir.Node("", "Identity", [value], outputs=[typed_like(value)])
    node.meta["layer"] = layer
    return node


def _needed(nodes: Sequence[ir.Node], outputs: Sequence[Value]) -> list[ir.Node]:
    wanted: set[Value | None] = set(outputs)
    kept = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            kept.append(node)
            wanted.update(node.inputs)
            wanted.update(x for inner in subgraphs(node) for user in inner.all_nodes() for x in user.inputs)
    return kept[::-1]


def _forget_other_uses(nodes: list[ir.Node], inputs: list[Value]) -> None:
    """So that `value.uses()` lists only nodes of the model."""
    live = set(nodes)
    for value in {*inputs, *(x for node in nodes for x in (*node.inputs, *node.outputs) if x is not None)}:
        for user, position in value.uses():
            if user not in live:
                user.replace_input_with(position, None)
