"""Tensor arrays. Each op takes the array's handle first and the flow last, and the list travels along the flow.

A file does not say whether an array may grow, so every one may.
"""

from dataclasses import replace

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.samediff import samediff_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.dataflow import Write
from regraft.lower.dataflow.tensor_lists import Blank, Item, Ragged, TensorList
from regraft.ops.operands import scalar
from regraft.ops.shapes import count_to


def write_of(node: Node) -> Write | None:
    match node.op, node.inputs:
        case "write_list", (_, index, item, flow):
            return Write(flow, index, item)
    return None


def _list(flow: Item | None) -> TensorList:
    if not isinstance(flow, TensorList):
        raise RegraftError("the file does not tell which writes to its tensor array come before it")
    return flow


def _index(g: Builder, x: Value) -> Value:
    return scalar(g, g.cast(x, np.int64))


def _is_all(g: Builder, indices: Value) -> bool:
    """The Java API writes -1 for every item."""
    known = g.known(indices)
    return known is not None and known.ravel().tolist() == [-1]


@samediff_op("create_list")
def create(g: Builder, node: Node, size: Value | None = None, *shape: Value) -> list[TensorList]:
    dtype = node.attr("item_dtype", None) or np.dtype(np.float32)
    return [Blank(g.constant(0) if size is None else _index(g, size), True, dtype, None)] * 2


@samediff_op("write_list")
def write(g: Builder, node: Node, handle: Item, index: Value, item: Value, flow: Item | None = None) -> TensorList:
    return _list(flow).write(g, _index(g, index), item, node.uniform)


@samediff_op("read_list")
def read(g: Builder, node: Node, handle: Item, index: Value, flow: Item | None = None) -> Value:
    return _list(flow).read(g, _index(g, index))


@samediff_op("scatter_list")
def scatter(g: Builder, node: Node, handle: Item, indices: Value, rows: Value, flow: Item | None = None) -> TensorList:
    places = count_to(g, g.size(rows, 0)) if _is_all(g, indices) else g.cast(indices, np.int64)
    return _list(flow).scatter(g, places, rows)


@samediff_op("gather_list")
def gather(g: Builder, node: Node, handle: Item, indices: Value, flow: Item | None = None) -> Value:
    return _list(flow).stack(g) if _is_all(g, indices) else _list(flow).gather(g, g.cast(indices, np.int64))


@samediff_op("split_list")
def split(g: Builder, node: Node, handle: Item, x: Value, lengths: Value, flow: Item | None = None) -> TensorList:
    return replace(Ragged.split(g, x, g.cast(lengths, np.int64)), grows=True)


@samediff_op("stack_list")
def concat(g: Builder, node: Node, handle: Item, flow: Item | None = None) -> tuple[Value, Value]:
    """Despite its name, Java runs it as TensorFlow's TensorArrayConcat."""
    return _list(flow).concat(g)


@samediff_op("size_list")
def size(g: Builder, node: Node, handle: Item, flow: Item | None = None) -> Value:
    return _list(flow).size
