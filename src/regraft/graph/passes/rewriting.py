"""Replace nodes in place, by rules. Unlike `replay`, this costs nothing for a node that no rule takes.

    @rule("Neg")
    def as_product(g, node, x):
        return [g.op("Mul", x, -1)]

A rule is given a builder, the node and its inputs. It returns what takes the place of the node's results, or None.
The nodes that it builds are put to the rules in turn, and those that nothing reads any more are removed at once.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from regraft.graph import simplifications
from regraft.graph.assembly import Namer
from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value, is_read, layer_of, subgraphs, typed_like
from regraft.graph.plain_builder import Inputs, PlainBuilder

Results = Sequence[Value] | None
Build = Callable[..., Results]


@dataclass(frozen=True)
class Rule:
    """With no `ops`, it is asked about every node."""

    ops: tuple[str, ...]
    build: Build


def rule(*ops: str) -> Callable[[Build], Rule]:
    return lambda build: Rule(ops, build)


def only_maker(value: Value | None, reader: ir.Node, *ops: str) -> ir.Node | None:
    """The node that makes `value`, if it is one of these ops and `reader` is all that it is made for."""
    node = None if value is None else value.producer()
    if value is None or node is None or node.op_type not in ops or node.graph is not reader.graph:
        return None
    return node if len(value.uses()) == 1 and not value.is_graph_output() else None


def rewrite(graph: Graph, rules: Iterable[Rule]) -> bool:
    """Returns whether anything changed. A node's rules are tried in their order, those for every op last."""
    builds: dict[str, list[Build]] = defaultdict(list)
    for each in rules:
        for op in each.ops or ("",):
            builds[op].append(each.build)
    editor, pending = _Editor(graph), deque(graph.model.graph.all_nodes())
    while pending:
        node = pending.popleft()
        for build in () if node in editor.removed else (*builds[node.op_type], *builds[""]):
            g = _LooseBuilder()
            with g.stamped(layer_of(node)):
                results = build(g, node, *node.inputs)
            if results and (added := editor.replace(node, g.nodes, results)) is not None:
                pending.extendleft(reversed(added))
                break
            for unused in g.nodes:
                _detach(unused)
    if editor.removed:
        editor.finish()
    return bool(editor.removed)


class _LooseBuilder(Builder):
    """It builds where it is told to, and does not move an op beneath a layout view."""

    @property
    def nodes(self) -> list[ir.Node]:
        return self._nodes

    def _build(self, op: str, inputs: Inputs, attrs: Sequence[ir.Attr], count: int) -> list[Value]:
        simpler = simplifications.simpler(self, op, inputs, {attr.name: attr.value for attr in attrs})
        return simpler or simplifications.folded(self, PlainBuilder._build(self, op, inputs, attrs, count))


def _detach(node: ir.Node) -> None:
    for position in range(len(node.inputs)):
        node.replace_input_with(position, None)


class _Editor:
    """What is new gets its name at the end, when the names of what is gone are free again."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.removed: set[ir.Node] = set()
        self._replaced: dict[Value, Value] = {}
        self._unnamed: set[ir.Node | Value] = set()

    def replace(self, node: ir.Node, nodes: Sequence[ir.Node], results: Sequence[Value]) -> list[ir.Node] | None:
        """Returns the nodes that were added, or None if `node` is an Identity that has to stay."""
        owner, added = node.graph, list(nodes)
        assert owner is not None
        made = {y for each in added for y in each.outputs}
        if node.op_type == "Identity" and self._needs_copy(node.outputs[0], results[0], made):
            return None
        self._unnamed.update([*added, *made])
        owner.insert_before(node, added)
        for old, new in zip(node.outputs, results, strict=False):
            if self._needs_copy(old, new, set()):
                added.append(ir.Node("", "Identity", [new], outputs=[typed_like(old)]))
                added[-1].meta["layer"], new = layer_of(node), added[-1].outputs[0]
                self._unnamed.update([added[-1], new])
                owner.insert_before(node, added[-1])
            self._hand_over(old, new)
        self._prune([*added, node])
        return added

    @staticmethod
    def _needs_copy(old: Value, new: Value, made: set[Value]) -> bool:
        """A graph's output is made by one of its own nodes, and has one name."""
        maker = new.producer()
        own = new in made or (maker is not None and maker.graph is old.graph)
        return old.is_graph_output() and (not own or new.is_graph_output())

    def _hand_over(self, old: Value, new: Value) -> None:
        if old.is_graph_output() or (new in self._unnamed and old not in self._unnamed):
            new.name = old.name
            self._unnamed.discard(new)
        if new.const_value is None and new.producer() is not None and _known_sizes(old) > _known_sizes(new):
            new.shape = typed_like(old).shape
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        self._replaced[old] = new

    def _prune(self, pending: list[ir.Node]) -> None:
        while pending:
            node = pending.pop()
            if node in self.removed or node.graph is None or any(map(is_read, node.outputs)):
                continue
            gone = [node, *(each for inner in subgraphs(node) for each in inner.all_nodes())]
            pending += [maker for each in gone for x in each.inputs if x and (maker := x.producer()) is not None]
            self.removed.update(gone)
            for each in gone:
                _detach(each)
            node.graph.remove(node)

    def finish(self) -> None:
        main = self.graph.model.graph
        nodes = list(main.all_nodes())
        stored = {x: node for node in nodes for x in node.inputs if x is not None and x.const_value is not None}
        self._unnamed.update(x for x in stored if not x.is_initializer())
        main.initializers.clear()
        given = [x for inner in (main, *main.subgraphs()) for x in inner.inputs]
        live = {*given, *stored, *(y for node in nodes for y in node.outputs)}
        value_name = Namer(x.name or "" for x in live - self._unnamed)
        self._name_nodes(nodes, value_name)
        for x, reader in stored.items():
            if x in self._unnamed:
                origin = x.meta.get("origin")
                x.name = value_name(origin.name if origin else f"{layer_of(reader).name}/constant")
            main.register_initializer(x)
        names = {name: self._latest(x) for name, x in self.graph.names.items()}
        self.graph.names = {name: x for name, x in names.items() if x in live}

    def _name_nodes(self, nodes: Sequence[ir.Node], value_name: Namer) -> None:
        """The last new node of a layer has the layer's name, if that is free."""
        taken = {node.name or "" for node in nodes if node not in self._unnamed}
        node_name, last = Namer(taken), {layer_of(node).name: node for node in nodes if node in self._unnamed}
        for node in filter(self._unnamed.__contains__, nodes):
            layer = layer_of(node).name
            node.name = node_name(layer if last[layer] is node and layer not in taken else f"{layer}/{node.op_type}")
            for y in filter(self._unnamed.__contains__, node.outputs):
                y.name = value_name(f"{node.name}/out")

    def _latest(self, value: Value) -> Value:
        while value in self._replaced:
            value = self._replaced[value]
        return value


def _known_sizes(value: Value) -> int:
    return -1 if value.shape is None else sum(isinstance(size, int) for size in value.shape)
