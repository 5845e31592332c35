"""The ops that change a variable. `state` gives each the variable's old value, and takes the new one from it."""

import re

from regraft.core.dataflow import Node, Ref
from regraft.formats.tensorflow import tensorflow_op
from regraft.formats.tensorflow.ops.indexing import stops_on_bad_indices, strided_slice_update
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.indexing import REDUCTIONS, coordinates, scatter, scatter_nd

ASSIGNS = frozenset(["Assign", "AssignVariableOp"])

_UPDATE = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?|(Resource)?((Sparse)?Apply[A-Z]\w*|CountUpTo|StridedSliceAssign"
    r"|Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update))"
)
_COUNTERS = ("CountUpTo", "ResourceCountUpTo")


def is_update(node: Node) -> bool:
    """Optimisers' ops count too, though they have no lowering."""
    return bool(node.inputs) and _UPDATE.fullmatch(node.op) is not None


def updates_in_place(node: Node) -> bool:
    """Whether it updates a ref variable, and not a resource variable."""
    return is_update(node) and not node.op.startswith("Resource") and not node.op.endswith("VariableOp")


def replaces_all(node: Node) -> bool:
    return node.op in ASSIGNS and len(node.inputs) == 2


def is_additive(node: Node) -> bool:
    """Two such updates give one result in either order."""
    return node.op.removesuffix("VariableOp").endswith(("Add", "Sub"))


def gives_reference(node: Node) -> bool:
    return is_update(node) and node.op not in _COUNTERS


def new_value(node: Node) -> Ref:
    return Ref(node.name, 1 if node.op in _COUNTERS else 0)


@tensorflow_op(*sorted(ASSIGNS))
def assign(g: Builder, node: Node, old: Value, new: Value) -> Value:
    node.ignore("use_locking", "validate_shape")
    return new


@tensorflow_op("AssignAdd", "AssignAddVariableOp", "AssignSub", "AssignSubVariableOp")
def add_or_subtract(g: Builder, node: Node, old: Value, change: Value) -> Value:
    node.ignore("use_locking")
    return g.op("Add" if "Add" in node.op else "Sub", old, change)


@tensorflow_op(*_COUNTERS)
def count_up(g: Builder, node: Node, old: Value) -> tuple[Value, Value]:
    limit = node.attr("limit")
    count = g.guard(old, g.op("Less", old, limit), f"the counter has reached its limit of {limit}")
    return count, g.op("Add", count, 1)


@tensorflow_op(*(f"{prefix}Scatter{kind.title()}" for prefix in ("", "Resource") for kind in REDUCTIONS))
def scatter_rows(g: Builder, node: Node, old: Value, indices: Value, updates: Value) -> Value:
    """One scalar may stand for all the updates."""
    node.ignore("use_locking")
    if not g.rank(updates):
        updates = g.op("Expand", updates, g.ints([*g.sizes(indices), *g.sizes(old)[1:]]))
    places = g.op("Unsqueeze", coordinates(g, indices), [-1])
    return scatter(g, node.op.rpartition("Scatter")[2].lower(), old, places, updates)


@tensorflow_op(
    *(f"{prefix}ScatterNd{kind}" for prefix in ("", "Resource") for kind in ("Add", "Sub", "Min", "Max", "Update"))
)
def scatter_cells(g: Builder, node: Node, old: Value, indices: Value, updates: Value) -> Value:
    stops_on_bad_indices(node)
    node.ignore("use_locking")
    return scatter_nd(g, node.op.rpartition("ScatterNd")[2].lower(), old, indices, updates)


@tensorflow_op("ResourceStridedSliceAssign", "StridedSliceAssign")
def assign_slice(g: Builder, node: Node, old: Value, *operands: Value) -> Value:
    return strided_slice_update(g, node, old, *operands)
