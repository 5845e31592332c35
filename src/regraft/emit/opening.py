"""Leave the batch size open, and the picture size too, wherever the network does not depend on them.

A declared size is often only a default, but it may also be built into a Reshape or a dense layer. So the graph is built
again with the size open, and that graph is used only if nothing in it closes the size again. What is written must check
every size that stays fixed.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

import onnx_ir as ir

from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.emit import Export
from regraft.graph import layout
from regraft.graph.common import Graph, Value, layer_of, shape_of
from regraft.graph.initialisers import tensor_of

T = TypeVar("T")

_WINDOWED = frozenset(["AveragePool", "Conv", "ConvTranspose", "MaxPool"])
# These rightly make a known size of an open one.
_SUMMARIES = ("Arg", "Gather", "Global", "Reduce", "Sequence", "MaxRoiPool", "Loop", "If")


def most_open(export: Export, translate: Callable[[Graph], T], *, pictures: bool) -> tuple[Graph, T]:
    """The most open graph that `translate` takes, and what it gives. Without `pictures`, only batch sizes open."""
    declared = export.graph({})
    for graph in _opened(export, declared, pictures):
        with suppress(RegraftError):
            return graph, translate(graph)
    return declared, translate(declared)


def _opened(export: Export, declared: Graph, pictures: bool) -> Iterator[Graph]:
    """Graphs with more open sizes than the source declares, the most open first."""
    ports = {x.name: x for x in declared.model.graph.inputs if x.name in export.unshaped}
    shapes = {name: shape for name, x in ports.items() if name and (shape := shape_of(x)) and len(shape) > 1}
    batch = {name: (None, *shape[1:]) for name, shape in shapes.items()}
    picture = {name: _without_picture(ports[name], shape) if pictures else shape for name, shape in batch.items()}
    for attempt, before, least in [(picture, batch, (1, 2)), (batch, shapes, (1,))]:
        if attempt == before:
            continue
        try:
            graph = export.graph(attempt)
        except RegraftError:
            continue
        if all(_closings(graph, n) <= _closings(declared, n) for n in least) and _batched(declared, graph, shapes):
            yield graph


def _without_picture(x: Value, shape: Shape) -> Shape:
    """The channels are told by the first convolution or pooling that the input reaches."""
    if len(shape) < 4:
        return shape
    pending, seen = [(x, 1)], {x}
    while pending:
        value, channels = pending.pop(0)
        for node, position in value.uses():
            if node.op_type in _WINDOWED and position == 0:
                return tuple(size if axis == channels else None for axis, size in enumerate(shape))
            result = node.outputs[0]
            if result not in seen and node.op_type in layout.ELEMENTWISE | {"BatchNormalization", "Pad", "Transpose"}:
                seen.add(result)
                pending.append((result, node.attributes.get_ints("perm", (0, channels))[1]))
    return shape


def _closings(graph: Graph, least: int) -> int:
    """How many ops get data with at least `least` open sizes, and give one with fewer."""
    count, data = 0, set(graph.model.graph.inputs)
    # A detector's last layer lists boxes, in rows that have nothing to do with the input's sizes.
    listing = {layer_of(node).name for node in graph.model.graph if node.op_type == "NonMaxSuppression"}
    for node in graph.model.graph:
        given = [x for x in node.inputs if x in data]
        if given and node.op_type not in ("Shape", "Size") and layer_of(node).name not in listing:
            data.update(node.outputs)
            closes = max(map(_open, given)) >= least > _open(node.outputs[0])
            count += _fixes_batch(node) or (closes and not node.op_type.startswith(_SUMMARIES))
    return count


def _open(value: Value | None) -> int:
    shape = () if value is None else shape_of(value)
    return 2 if shape is None else shape.count(None)


def _fixes_batch(node: ir.Node) -> bool:
    """A Reshape to (1, -1) keeps a size open, but would pour all examples into one."""
    if node.op_type != "Reshape" or node.inputs[0] is None or (target := tensor_of(node.inputs[1])) is None:
        return False
    return (shape_of(node.inputs[0]) or (1,))[0] is None and bool(target.size) and target.numpy()[0] > 0


def _batched(declared: Graph, graph: Graph, shapes: Mapping[str, Shape]) -> bool:
    """Every output that seemed to have one row for each example must now have an open size."""
    batches = {shape[0] for shape in shapes.values()}
    pairs = zip(declared.model.graph.outputs, graph.model.graph.outputs, strict=True)
    return all(_open(new) for old, new in pairs if (shape := shape_of(old)) and shape[0] in batches)
