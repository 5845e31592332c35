"""The ops that change a variable. `state` gives each the variable's old value, and takes the new one from it."""

import re

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.formats.tensorflow.ops import indexing, slicing
from regraft.formats.tensorflow.ops.registration import ignore
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.registry import tensorflow_op

ASSIGNS = frozenset(["Assign", "AssignVariableOp"])

_UPDATE = re.compile(
    r"Assign(Add|Sub)?(VariableOp)?|(Resource)?((Sparse)?Apply[A-Z]\w*|CountUpTo|StridedSliceAssign"
    r"|Scatter(Nd)?(Add|Sub|Mul|Div|Min|Max|Update))"
)
_COUNTERS = ("CountUpTo", "ResourceCountUpTo")
_REDUCTIONS = {"Add": "add", "Sub": "add", "Mul": "mul", "Div": "mul", "Min": "min", "Max": "max", "Update": None}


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
    ignore(node, "use_locking", "validate_shape")
    return new


@tensorflow_op("AssignAdd", "AssignAddVariableOp", "AssignSub", "AssignSubVariableOp")
def add_or_subtract(g: Builder, node: Node, old: Value, change: Value) -> Value:
    ignore(node, "use_locking")
    return g.op("Add" if "Add" in node.op else "Sub", old, change)


@tensorflow_op(*_COUNTERS)
def count_up(g: Builder, node: Node, old: Value) -> tuple[Value, Value]:
    limit = node.attr("limit")
    count = g.guard(old, g.op("Less", old, limit), f"the counter has reached its limit of {limit}")
    return count, g.op("Add", count, 1)


@tensorflow_op(*(f"{prefix}Scatter{kind}" for prefix in ("", "Resource") for kind in _REDUCTIONS))
def scatter_rows(g: Builder, node: Node, old: Value, indices: Value, updates: Value) -> Value:
    """One scalar may stand for all the updates."""
    if not g.rank(updates):
        updates = g.op("Expand", updates, g.ints([*g.sizes(indices), *g.sizes(old)[1:]]))
    places = g.op("Unsqueeze", g.cast(indexing.as_indices(g, indices), np.int64), [-1])
    return _scattered(g, node, old, places, updates)


@tensorflow_op(
    *(f"{prefix}ScatterNd{kind}" for prefix in ("", "Resource") for kind in ("Add", "Sub", "Min", "Max", "Update"))
)
def scatter_cells(g: Builder, node: Node, old: Value, indices: Value, updates: Value) -> Value:
    node.choice("bad_indices_policy", "", "DEFAULT", "ERROR")
    places = g.cast(indexing.as_indices(g, indices), np.int64)
    return _scattered(g, node, old, g.op("Unsqueeze", places, [1]) if g.rank(places) == 1 else places, updates)


def _scattered(g: Builder, node: Node, old: Value, places: Value, updates: Value) -> Value:
    ignore(node, "use_locking")
    kind = node.op.rpartition("Scatter")[2].removeprefix("Nd")
    if kind == "Div":
        ones = g.op("Expand", g.constant(1, g.dtype(old)), g.op("Shape", old))
        return g.op("Div", old, g.op("ScatterND", ones, places, updates, reduction="mul"))
    updates = g.op("Neg", updates) if kind == "Sub" else updates
    return g.op("ScatterND", old, places, updates, reduction=_REDUCTIONS[kind])


@tensorflow_op("ResourceStridedSliceAssign", "StridedSliceAssign")
def assign_slice(g: Builder, node: Node, old: Value, *operands: Value) -> Value:
    return slicing.strided_slice_update(g, node, old, *operands)
