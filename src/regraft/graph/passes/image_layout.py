"""`--layout`: find which inputs and outputs are images, and give those their channels first or last.

An edge is an image if its axes can be followed to a convolution, a pool or the like, which tells where its channels
are. Failing that, one of four or five axes is taken to be in its framework's usual layout, if its sizes allow that.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from regraft.core.request import Shape
from regraft.core.source import Channels
from regraft.graph import layout
from regraft.graph.builder import Builder
from regraft.graph.common import GUARD, Graph, Value, attributes_of, is_required, made_by, shape_of
from regraft.graph.initialisers import array_of
from regraft.graph.moved_axes import source_axes
from regraft.graph.origins import permutation
from regraft.graph.passes.edges import Order, transpose_edges
from regraft.graph.passes.folding.reshapes import one_reshape
from regraft.graph.passes.replay import replay
from regraft.graph.passes.rewriting import rewrite
from regraft.graph.plain_builder import Inputs

_CHANNELS_FIRST = frozenset(
    "AveragePool Conv ConvInteger ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample "
    "InstanceNormalization LRN LpPool MaxPool MaxRoiPool MaxUnpool QLinearConv RoiAlign SpaceToDepth".split()
)
_KEEP_AXES = layout.ELEMENTWISE | frozenset(
    f"{GUARD} ArgMax ArgMin BatchNormalization Concat CumSum DequantizeLinear Expand Gather Identity "
    "LayerNormalization LogSoftmax LpNormalization MatMul Pad QuantizeLinear ReduceL2 ReduceMax ReduceMean ReduceMin "
    "ReduceSum Resize Slice Softmax Split Tile".split()
)
_PIXEL_CHANNELS = (1, 2, 3, 4)

Axes = Sequence[int | None]  # for each axis of some tensor, the axis of the edge that it stands for


@dataclass(frozen=True)
class _Image:
    """The axis of its channels, and the axis where they would be if they came first: 0 if it has no batch."""

    channels: int
    first: int = 1


def image_orders(graph: Graph, wanted: str, channels: Channels) -> tuple[dict[str, Order], list[str]]:
    """The new order of axes for each edge that must change, and notes for the user. State is left as it is."""
    main = graph.model.graph
    inputs = {x: True for x in main.inputs if is_required(x) and not x.is_graph_output()}
    outputs = {y: False for y in main.outputs if y.name in graph.results and not y.is_graph_input()}
    orders, doubtful, found = {}, [], False
    for edge, forwards in (inputs | outputs).items():
        if (shape := shape_of(edge)) is None or not 3 <= len(shape) <= 5:
            continue
        if (image := _image(edge, shape, forwards, channels)) is None:
            doubtful.append(edge.name or "")
            continue
        found, order = True, [axis for axis in range(len(shape)) if axis != image.channels]
        order.insert(image.first if wanted == "nchw" else len(order), image.channels)
        if order != sorted(order):
            orders[edge.name or ""] = tuple(order)
    if doubtful:
        return orders, [f"--layout found no channel axis in {', '.join(doubtful)}, so the source's layout stays there"]
    return orders, [] if found else ["--layout changed nothing: no input or output is an image"]


def _image(edge: Value, shape: Shape, forwards: bool, channels: Channels) -> _Image | None:
    last = len(shape) - 1
    axes, is_cut_off = _axes_at_layer(edge, forwards)
    if axes is None:
        usual = last if channels == "usually last" else 1
        likely = [axis for axis in (usual, last + 1 - usual) if shape[axis] in _PIXEL_CHANNELS]
        if channels == "first" or not (likely or is_cut_off):
            likely = [usual]
        return _Image(likely[0]) if likely and last > 2 else None
    batch, found = axes[:2]
    has_batch = batch is not None or (shape[0] == 1 and len(shape) > 3)
    first = 1 if has_batch else 0
    if found is None:  # a single channel may have been reshaped into its place
        found = next((axis for axis in (last, 1) if shape[axis] == 1 and axis not in axes), None)
    return _Image(found, first) if found is not None and found in (first, last) and batch in (0, None) else None


def _axes_at_layer(edge: Value, forwards: bool) -> tuple[Axes | None, bool]:
    """Those of the nearest channels-first layer's image. Also whether the axes were lost at a Reshape on the way."""
    pending: deque[tuple[Value, Axes]] = deque([(edge, range(len(shape_of(edge) or ())))])
    seen, is_cut_off = {edge}, False
    while pending:
        value, axes = pending.popleft()
        for node, is_first in _neighbours(value, forwards):
            if node.op_type in _CHANNELS_FIRST and is_first and len(axes) > 2:
                return axes, is_cut_off
            steps = list(_across(node, axes, forwards, is_first))
            is_cut_off |= node.op_type == "Reshape" and not steps
            pending += [step for step in steps if step[0] not in seen]
            seen.update(other for other, _ in steps)
    return None, is_cut_off


def _neighbours(value: Value, forwards: bool) -> list[tuple[ir.Node, bool]]:
    if forwards:
        return [(node, position == 0) for node, position in value.uses()]
    return [] if (node := value.producer()) is None else [(node, True)]


def _across(node: ir.Node, axes: Axes, forwards: bool, is_first: bool) -> Iterator[tuple[Value, Axes]]:
    if (moved := source_axes(node)) is not None and is_first and (x := node.inputs[0]) is not None:
        if forwards:
            yield node.outputs[0], [None if axis is None else axes[axis] for axis in moved]
        else:
            yield x, [axes[moved.index(axis)] if axis in moved else None for axis in range(len(shape_of(x) or ()))]
    elif node.op_type in _KEEP_AXES:
        all_alike = node.op_type in layout.ELEMENTWISE or node.op_type == "Concat"
        others = node.outputs if forwards else node.inputs if all_alike else node.inputs[:1]
        for other in others if all_alike or is_first else ():
            if other is not None and len(shape_of(other) or ()) == len(axes):
                yield other, axes


def change_layout(graph: Graph, orders: dict[str, Order]) -> Graph:
    """The new Transposes meet the builder's views, and cancel where the inside is already in that layout."""
    transpose_edges(graph, orders)
    if orders:
        graph = replay(graph, rewrite=_as_view)
        rewrite(graph, [one_reshape])
    return graph


def _as_view(g: Builder, node: ir.Node, inputs: Inputs) -> Sequence[Value] | None:
    x = inputs[0] if inputs else None
    if x is None or x.shape is None:
        return None
    if node.op_type == "Transpose" and g.rank(x) > 2 and permutation(node) == layout.to_last(g.rank(x)):
        return [g.channels_last(x)]
    # An image with no batch has no view, so its Transpose is taken along to where the batch is added.
    moved = made_by(x, "Transpose")
    if moved is None or permutation(moved) != (1, 2, 0) or (image := moved.inputs[0]) is None:
        return None
    if node.op_type == "Cast":
        return [g.transpose(g.op("Cast", image, **attributes_of(node)), (1, 2, 0))]
    if node.op_type == "Unsqueeze" and (axes := array_of(inputs[1])) is not None and axes.tolist() == [0]:
        return [g.channels_last(g.op("Unsqueeze", image, axes))]
    return None
