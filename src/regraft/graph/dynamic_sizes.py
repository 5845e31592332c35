"""Leave the batch size dynamic, and the image size too, wherever the network does not depend on them.

A declared size is often only a default, but it may also be built into a Reshape or a dense layer. So the graph is built
again with the size dynamic, and that graph is used only if nothing in it fixes the size again. What is written must
check every size that stays fixed.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TypeVar

from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.graph.channels import convolved_axis
from regraft.graph.common import Graph, Value, shape_of
from regraft.graph.export import Export
from regraft.graph.fixed_sizes import dynamic_count, fixing_nodes

T = TypeVar("T")


def most_dynamic(export: Export, translate: Callable[[Graph], T], *, images: bool) -> tuple[Graph, T]:
    """The most dynamic graph that `translate` takes, and what it gives. Without `images`, only the batch is freed."""
    declared = export.graph({})
    for graph in _candidates(export, declared, images):
        with suppress(RegraftError):
            return graph, translate(graph)
    return declared, translate(declared)


def _candidates(export: Export, declared: Graph, images: bool) -> Iterator[Graph]:
    """Graphs with more dynamic sizes than the source declares, the most dynamic first."""
    inputs = {x.name: x for x in declared.model.graph.inputs if x.name in export.unshaped}
    shapes = {name: shape for name, x in inputs.items() if name and (shape := shape_of(x)) and len(shape) > 1}
    batch = {name: (None, *shape[1:]) for name, shape in shapes.items()}
    image = {name: _without_image(inputs[name], shape) if images else shape for name, shape in batch.items()}
    for attempt, before, least in [(image, batch, (1, 2)), (batch, shapes, (1,))]:
        if attempt == before:
            continue
        try:
            graph = export.graph(attempt)
        except RegraftError:
            continue
        fixes_more = any(len(fixing_nodes(graph, n)) > len(fixing_nodes(declared, n)) for n in least)
        if not fixes_more and _batched(declared, graph, shapes):
            yield graph


def _without_image(x: Value, shape: Shape) -> Shape:
    channels = convolved_axis(x) if len(shape) > 3 else None
    return shape if channels is None else tuple(size if axis == channels else None for axis, size in enumerate(shape))


def _batched(declared: Graph, graph: Graph, shapes: Mapping[str, Shape]) -> bool:
    """Every output that seemed to have one row for each example must now have a dynamic size."""
    batches = {shape[0] for shape in shapes.values()}
    pairs = zip(declared.model.graph.outputs, graph.model.graph.outputs, strict=True)
    return all(dynamic_count(new) for old, new in pairs if (shape := shape_of(old)) and shape[0] in batches)
