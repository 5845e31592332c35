"""A `Conv2D` does not say how many groups it has: TensorFlow divides the input's channels by the kernel's.

So an input in the wrong layout, or with the wrong number of channels, can turn a plain convolution into a grouped one
and still run. The shapes that the graph itself declares decide how many groups are meant.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from regraft.core.errors import RegraftError
from regraft.core.request import Request, Shape, TensorSpec
from regraft.core.text import shape_text
from regraft.graph.common import Graph, layer_of


def check_groups(
    graph: Graph, request: Request, declared: Mapping[str, TensorSpec], lower: Callable[[Request], Graph]
) -> None:
    """Refuse if a convolution has other groups at the request's shapes than at the `declared` ones."""
    own = {name: replace(spec, shape=_own(spec.shape, declared[name].shape)) for name, spec in request.inputs.items()}
    changed = [name for name, spec in request.inputs.items() if spec != own[name]]
    if not changed or max((groups := _groups(graph)).values(), default=1) == 1:
        return
    meant = _groups(lower(replace(request, inputs=own)))
    for layer, count in groups.items():
        if count != meant.get(layer, count):
            shapes = (
                f"{name} is given as {shape_text(request.inputs[name].shape)}, "
                f"but the graph takes {shape_text(declared[name].shape)}"
                for name in changed
            )
            raise RegraftError(f"{layer}: the convolution would have {count} groups, and not {meant[layer]}", *shapes)


def _own(asked: Shape | None, declared: Shape | None) -> Shape | None:
    """The declared sizes, with the batch and any dynamic size as they are asked for."""
    if asked is None or declared is None or len(asked) != len(declared):
        return asked
    return (*asked[:1], *(mine or theirs for mine, theirs in zip(declared[1:], asked[1:], strict=True)))


def _groups(graph: Graph) -> dict[str, int]:
    convolutions = (node for node in graph.model.graph.all_nodes() if node.op_type == "Conv")
    return {
        layer.name: node.attributes.get_int("group", 1)
        for node in convolutions
        if "Depthwise" not in (layer := layer_of(node)).type
    }
