"""The ops that hold or hand on values: constants, defaults, and reads of a resource variable."""

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.dtypes import is_float
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.formats.tensorflow import tensorflow_op
from regraft.formats.tensorflow.ops import indexing
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.initialisers import role_by_name
from regraft.graph.known_values import SIZES


@tensorflow_op("Const", "HostConst")
def constant(g: Builder, node: Node) -> Value:
    value = node.attr("value")
    if node.original_op:
        node.ignore("shape")  # a variable's
    if not isinstance(value, Tensor):
        raise RegraftError(f"a constant of type {value} is not supported")
    if is_float(value.dtype) and value.size and (value.ndim or node.original_op):
        return g.weight(value, node.name, role_by_name(node.name))
    return g.constant(value.numpy()) if value.size <= SIZES else g.weight(value, node.name, "constant")


@tensorflow_op("PlaceholderWithDefault")
def default(g: Builder, node: Node, x: Value) -> Value:
    """One that is fed is a cut, and never comes here."""
    node.ignore("shape")
    return x


@tensorflow_op("ResourceGather")
def gather_from_variable(g: Builder, node: Node, variable: Value, indices: Value) -> Value:
    node.ignore("validate_indices")
    shared = node.attr("batch_dims", 0)
    return indexing.gather(g, node, variable, indices, g.constant(shared + (g.rank(indices) if shared < 0 else 0)))


tensorflow_op("ResourceGatherNd")(indexing.gather_nd)


@tensorflow_op("VariableShape")
def shape_of_variable(g: Builder, node: Node, variable: Value) -> Value:
    return g.cast(g.op("Shape", variable), node.attr("out_type", np.int32))


@tensorflow_op("IsVariableInitialized", "VarIsInitializedOp")
def is_initialised(g: Builder, node: Node, variable: Value) -> Value:
    return g.constant(True)
