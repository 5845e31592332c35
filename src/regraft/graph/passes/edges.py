"""Give a graph's inputs and outputs other names, and other orders of their axes. This works at any opset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import onnx_ir as ir

from regraft.core.errors import RegraftError, nearest, some
from regraft.core.request import TensorSpec
from regraft.graph.assembly import value_namer
from regraft.graph.common import Graph, SourceLayer, Value, typed_like, values_in

T = TypeVar("T")
Order = tuple[int, ...]


@dataclass(frozen=True)
class Edges:
    """How the inputs and outputs that are written differ from the source's. Both mappings go by the old names."""

    orders: Mapping[str, Order] = field(default_factory=dict)
    names: Mapping[str, str] = field(default_factory=dict)

    def apply(self, graph: Graph) -> None:
        """In the plainest way, so that what is written can be checked against it."""
        transpose_edges(graph, self.orders)
        rename_edges(graph, self.names)

    def name(self, old: str) -> str:
        return self.names.get(old, old)

    def in_source(self, specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
        """The source's inputs, for these inputs of what is written."""
        old = {new: name for name, new in self.names.items()}
        named = {old.get(name, name): spec for name, spec in specs.items()}
        return {name: _reordered(spec, _inverse(self.orders.get(name, ()))) for name, spec in named.items()}

    def as_written(self, specs: Mapping[str, TensorSpec]) -> dict[str, TensorSpec]:
        return {self.name(name): _reordered(spec, self.orders.get(name, ())) for name, spec in specs.items()}


def _inverse(order: Order) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def _picked(items: Sequence[T], order: Order) -> tuple[T, ...]:
    return tuple(items[axis] for axis in order) if len(items) == len(order) else tuple(items)


def _reordered(spec: TensorSpec, order: Order) -> TensorSpec:
    return TensorSpec(spec.shape and _picked(spec.shape, order), spec.dtype, _picked(spec.axis_names, order))


def transpose_edges(graph: Graph, orders: Mapping[str, Order]) -> None:
    """Put a Transpose after each of these inputs, and before each of these outputs."""
    if not orders:
        return
    main = graph.model.graph
    fresh = value_namer(main, *(node.name or "" for node in main))
    for position, old in enumerate(list(main.inputs)):
        if (name := old.name or "") in orders:
            new, inner = _moved(old, orders[name]), typed_like(old)
            new.name, inner.name = name, fresh(f"{name}/transposed")
            old.replace_all_uses_with(inner, replace_graph_outputs=True)
            main.inputs[position] = graph.names[name] = new
            main.insert_before(main[0], _transpose(new, _inverse(orders[name]), inner, inner.name))
    for position, old in enumerate(list(main.outputs)):
        if (name := old.name or "") in orders:
            new = _moved(old, orders[name])
            new.name, old.name = name, fresh(f"{name}/untransposed")
            main.append(_transpose(old, orders[name], new, fresh(f"{name}/Transpose")))
            main.outputs[position] = new
            graph.names.update({known: new for known, value in graph.names.items() if value is old})


def _moved(value: Value, order: Order) -> Value:
    return Value(type=value.type, shape=None if value.shape is None else ir.Shape(_picked(list(value.shape), order)))


def _transpose(x: Value, order: Order, result: Value, name: str) -> ir.Node:
    node = ir.node("Transpose", [x], {"perm": list(order)}, outputs=[result], name=name)
    node.meta["layer"] = SourceLayer(name, "Transpose")
    return node


def _edges(graph: Graph) -> dict[str, Value]:
    main = graph.model.graph
    return {x.name or "": x for x in (*main.inputs, *graph.overridable, *main.outputs)}


def check_names(graph: Graph, names: Mapping[str, str]) -> None:
    edges, holders = _edges(graph), dict[str, str]()
    if unknown := [name for name in names if name not in edges]:
        raise RegraftError(
            f"--rename: the graph has no input or output called {', '.join(some(unknown))}",
            nearest(unknown[0], edges) or f"it has: {', '.join(some(edges))}",
        )
    for old in edges:
        if (other := holders.setdefault(new := names.get(old, old), old)) != old:
            raise RegraftError(f"--rename: both {other} and {old} would be called {new}")


def rename_edges(graph: Graph, names: Mapping[str, str]) -> None:
    """An inner tensor or a weight that has one of the new names gives it up."""
    if not names:
        return
    edges, values, wanted = _edges(graph), values_in(graph.model.graph), set(names.values())
    fresh = value_namer(graph.model.graph, *wanted)
    renamed = {edges[old]: new for old, new in names.items() if old in edges}
    for value in sorted((x for x in values if x.name in wanted), key=lambda x: x.name or ""):
        value.name = fresh(value.name or "")
    for value, new in renamed.items():
        value.name = new
    kept = {name: x for name, x in graph.names.items() if name not in wanted and x not in renamed}
    graph.names = kept | {new: value for value, new in renamed.items()}
    graph.state = {names.get(name, name): names.get(carrier, carrier) for name, carrier in graph.state.items()}
    graph.renamed = {old: new for old, new in graph.renamed.items() if new not in names}
