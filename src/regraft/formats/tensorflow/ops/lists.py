"""TensorFlow 1's TensorArray ops and TensorFlow 2's TensorList ops.

A TensorArray is a handle to mutable state, and a `flow` that orders the ops on it. The list travels along the flow.
"""

from dataclasses import replace

import numpy as np

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.formats.tensorflow import tensorflow_op
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.dataflow.tensor_lists import Blank, Dense, Item, Ragged, TensorList


def _array(*operands: Item) -> TensorList:
    """Before V3 the first flow is a plain zero, and the handle alone tells the list."""
    for operand in operands[::-1]:
        if isinstance(operand, TensorList):
            return operand
    raise RegraftError("its input is not a list that the graph makes")


def _index(g: Builder, x: Value) -> Value:
    return g.cast(x, np.int64)


def _blank(g: Builder, node: Node, size: Value, element: Value) -> Blank:
    dtype = node.attr("element_dtype")
    if not isinstance(dtype, np.dtype):
        raise RegraftError("a list of lists is not supported")
    return Blank(size, False, dtype, _index(g, element) if g.rank(element) else None)


def _told(g: Builder, items: Item, element: Value) -> TensorList:
    """The list, with the shape of its items that a reading op was given."""
    found = _array(items)
    return replace(found, element=_index(g, element)) if isinstance(found, Blank) and g.rank(element) else found


@tensorflow_op("TensorArrayV2", "TensorArrayV3")
def new_array(g: Builder, node: Node, size: Value) -> list[TensorList]:
    node.ignore("clear_after_read", "identical_element_shapes", "tensor_array_name")
    shape = node.attr("element_shape", None)
    element = None if shape is None else g.ints([-1 if n is None else n for n in shape])
    return [Blank(_index(g, size), node.attr("dynamic_size", False), node.attr("dtype"), element)] * 2


@tensorflow_op("TensorArrayWriteV2", "TensorArrayWriteV3")
def write_array(g: Builder, node: Node, handle: Item, index: Value, item: Value, flow: Item) -> TensorList:
    return _array(handle, flow).write(g, _index(g, index), item, node.uniform)


@tensorflow_op("TensorArrayReadV2", "TensorArrayReadV3")
def read_array(g: Builder, node: Node, handle: Item, index: Value, flow: Item) -> Value:
    return _array(handle, flow).read(g, _index(g, index))


@tensorflow_op("TensorArrayScatterV2", "TensorArrayScatterV3")
def scatter_array(g: Builder, node: Node, handle: Item, indices: Value, rows: Value, flow: Item) -> TensorList:
    return _array(handle, flow).scatter(g, _index(g, indices), rows)


@tensorflow_op("TensorArrayGatherV2", "TensorArrayGatherV3")
def gather_array(g: Builder, node: Node, handle: Item, indices: Value, flow: Item) -> Value:
    node.ignore("element_shape")
    return _array(handle, flow).gather(g, _index(g, indices))


@tensorflow_op("TensorArrayConcatV2", "TensorArrayConcatV3")
def concat_array(g: Builder, node: Node, handle: Item, flow: Item) -> tuple[Value, Value]:
    node.ignore("element_shape_except0")
    return _array(handle, flow).concat(g)


@tensorflow_op("TensorArraySplitV2", "TensorArraySplitV3")
def split_array(g: Builder, node: Node, handle: Item, x: Value, lengths: Value, flow: Item) -> TensorList:
    return replace(Ragged.split(g, x, _index(g, lengths)), grows=_array(handle, flow).grows)


@tensorflow_op("TensorArraySizeV2", "TensorArraySizeV3", "TensorListLength")
def size(g: Builder, node: Node, *operands: Item) -> Value:
    return g.cast(_array(*operands).size, np.int32)


@tensorflow_op("TensorListReserve")
def reserve(g: Builder, node: Node, element: Value, count: Value) -> TensorList:
    return _blank(g, node, _index(g, count), element)


@tensorflow_op("EmptyTensorList")
def empty(g: Builder, node: Node, element: Value, most: Value) -> TensorList:
    return _blank(g, node, g.constant(0), element)


@tensorflow_op("TensorListFromTensor")
def unstack(g: Builder, node: Node, rows: Value, element: Value) -> TensorList:
    return Dense.of(g, rows)


@tensorflow_op("TensorListSplit")
def split(g: Builder, node: Node, x: Value, element: Value, lengths: Value) -> TensorList:
    return Ragged.split(g, x, _index(g, lengths))


@tensorflow_op("TensorListGetItem")
def get_item(g: Builder, node: Node, items: Item, index: Value, element: Value) -> Value:
    return _told(g, items, element).read(g, _index(g, index))


@tensorflow_op("TensorListSetItem")
def set_item(g: Builder, node: Node, items: Item, index: Value, item: Value) -> TensorList:
    growing = replace(_array(items), grows=node.attr("resize_if_index_out_of_bounds", False))
    return replace(growing.write(g, _index(g, index), item, node.uniform), grows=False)


@tensorflow_op("TensorListPushBack")
def push(g: Builder, node: Node, items: Item, item: Value) -> TensorList:
    growing = replace(_array(items), grows=True)
    return replace(growing.write(g, growing.size, item, node.uniform), grows=False)


@tensorflow_op("TensorListPopBack")
def pop(g: Builder, node: Node, items: Item, element: Value) -> tuple[TensorList, Value]:
    found = _told(g, items, element)
    last = g.op("Sub", found.size, 1)
    return found.resized(g, last), found.read(g, last)


@tensorflow_op("TensorListResize")
def resize(g: Builder, node: Node, items: Item, count: Value) -> TensorList:
    return _array(items).resized(g, _index(g, count))


@tensorflow_op("TensorListStack")
def stack(g: Builder, node: Node, items: Item, element: Value) -> Value:
    node.ignore("num_elements")
    return _told(g, items, element).stack(g)


@tensorflow_op("TensorListGather")
def gather(g: Builder, node: Node, items: Item, indices: Value, element: Value) -> Value:
    return _told(g, items, element).gather(g, _index(g, indices))


@tensorflow_op("TensorListScatter", "TensorListScatterV2")
def scatter(
    g: Builder, node: Node, rows: Value, indices: Value, element: Value, count: Value | None = None
) -> TensorList:
    least = g.constant(0) if count is None else g.op("Max", _index(g, count), 0)
    return scatter_into(g, node, _blank(g, node, least, element), rows, indices)


@tensorflow_op("TensorListScatterIntoExistingList")
def scatter_into(g: Builder, node: Node, items: Item, rows: Value, indices: Value) -> TensorList:
    return replace(replace(_array(items), grows=True).scatter(g, _index(g, indices), rows), grows=False)


@tensorflow_op("TensorListConcat", "TensorListConcatV2")
def concat(g: Builder, node: Node, items: Item, *declared: Value) -> tuple[Value, Value]:
    node.ignore("element_shape")
    return _array(items).concat(g)
