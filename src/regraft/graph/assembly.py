"""Turn the builder's loose nodes into a model: drop what nothing needs, and give everything a name."""

from collections.abc import Iterable, Mapping, Sequence

import onnx_ir as ir

from regraft.graph.common import IR_VERSION, OPSET, Graph, SourceLayer, Value, layer_of, origin_of, subgraphs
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


def subgraph(
    inputs: Sequence[Value], results: Sequence[Value], nodes: list[ir.Node], layer: SourceLayer | None
) -> ir.Graph:
    own = {value for node in nodes for value in node.outputs}
    outputs = []
    for value in results:  # ONNX wants each to be made inside, and listed once
        outputs.append(value if value in own else _copy(value, nodes, layer))
        own.discard(value)
    return ir.Graph(inputs, outputs, nodes=_needed(nodes, outputs))


def graph(
    inputs: Mapping[str, Value], results: Mapping[str, Value], nodes: list[ir.Node], names: Mapping[str, Value]
) -> Graph:
    fresh = Namer([*inputs, *results])
    chosen = {value: name for name, value in inputs.items()}
    outputs, renamed = [], {}
    for name, value in results.items():
        if chosen.get(value) != name:
            if name in inputs:
                renamed[name] = fresh(f"{name}_final")
            if value in chosen or value.const_value is not None:
                value = _copy(value, nodes, SourceLayer(name, "Identity"))
            chosen[value] = renamed.get(name, name)
        outputs.append(value)

    # Views are looked through before the dead ones let go of their inputs.
    viewed = {base: name for name, value in reversed([*names.items()]) if (base := under(value)) is not None}
    main = ir.Graph(list(inputs.values()), outputs, nodes=_needed(nodes, outputs), opset_imports={"": OPSET})
    every_node = list(main.all_nodes())
    _forget_other_uses(every_node, [*inputs.values()])
    stored = list(dict.fromkeys(x for node in every_node for x in node.inputs if x and x.const_value is not None))
    live = {*inputs.values(), *stored, *(value for node in main for value in node.outputs)}

    for value in stored:
        if value.meta.get("origin"):
            chosen[value] = fresh(origin_of(value).name)
    for name, value in names.items():
        if value in live and value not in chosen and value.const_value is None:
            chosen[value] = fresh(name)
    _name_the_rest(every_node, chosen, viewed, fresh)
    for value, name in chosen.items():
        value.name = name
    for value in stored:
        main.register_initializer(value)
    main.name = "main"
    table = {name: value for name, value in names.items() if value in live} | dict(zip(results, outputs, strict=True))
    return Graph(ir.Model(main, ir_version=IR_VERSION), table, renamed)


def _name_the_rest(nodes: list[ir.Node], chosen: dict[Value, str], viewed: Mapping[Value, str], fresh: Namer) -> None:
    node_name = Namer()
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


def _copy(value: Value, nodes: list[ir.Node], layer: SourceLayer | None) -> Value:
    copy = Value(type=value.type, shape=None if value.shape is None else value.shape.copy())
    nodes.append(ir.Node("", "Identity", [value], outputs=[copy]))
    nodes[-1].meta["layer"] = layer
    return copy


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
