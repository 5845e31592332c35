"""Darknet's front end. A tensor is named by its layer's position, and one more node decodes all detection heads."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.request import ImageTransform, Request, TensorSpec
from regraft.core.source import Source
from regraft.formats.darknet import darknet_layer
from regraft.formats.darknet.layers import HEADS, INPUT, LOSSES, Layer, input_image
from regraft.formats.darknet.ops.detection import decode
from regraft.formats.darknet.reading import Net
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.building import OpByOpFrontEnd, results_of
from regraft.lower.dataflow.tensor_lists import Item
from regraft.lower.front_end import Obstacle, Plan
from regraft.lower.registry import call, is_built_in, plugin_remedy

FLOAT = np.dtype(np.float32)
_DECODED = "boxes"
_NOT_STORED = "it leaves some of the layer's weights as they were initialised"
_ONLY_ON_GPU = "Darknet computes one thing for it on a GPU and another on a CPU"
_REFUSED_KEYS = {
    **dict.fromkeys(("dontload", "dontloadscales", "numload"), _NOT_STORED),
    **dict.fromkeys(("binary", "bottleneck", "coordconv", "maxpool_zero_nonmax"), _ONLY_ON_GPU),
    "extra": "it makes room for values that no layer computes",
}


class DarknetFrontEnd(OpByOpFrontEnd):
    registry = darknet_layer

    def __init__(self, source: Source, request: Request) -> None:
        super().__init__(source, request)
        assert isinstance(source.network, Net)
        self._net, self._image = source.network, input_image(source.network.sections[0])
        self._layers = {layer.name: layer for layer in self._net.layers if layer.kind not in LOSSES}
        self._heads = [layer for layer in self._layers.values() if layer.kind in HEADS]
        self._weight = cache(lambda name: Builder.weight(source.weights[name], name))  # layers may share one
        nodes = {name: Node(name, layer.kind, tuple(map(Ref, layer.inputs))) for name, layer in self._layers.items()}
        names = {name: Ref(name) for name in (INPUT, *nodes)}
        if self._heads:
            is_cut = bool(request.inputs) and INPUT not in request.inputs
            read = [head.name for head in self._heads] + ([] if is_cut else [INPUT])
            nodes[_DECODED] = Node(_DECODED, "decoding", tuple(map(Ref, read)), added=True)
            names |= {"boxes": Ref(_DECODED), "scores": Ref(_DECODED, 1)}
        self.nodes, self.names = nodes, names
        self.inputs = {Ref(INPUT): TensorSpec((1, *self._image), FLOAT)}

    def op_counts(self) -> Mapping[str, int]:
        return Counter(layer.kind for layer in self._net.layers)

    def likely_type(self, ref: Ref) -> TensorSpec:
        layer = self._layers.get(ref.node)
        return self.inputs.get(ref, TensorSpec((1, *layer.shape) if layer else None, FLOAT))

    def declared_type(self, ref: Ref) -> TensorSpec:
        """A network that gives only a count of `inputs` also takes plain rows."""
        is_flat = ref in self.inputs and "height" not in self._net.sections[0].options
        return TensorSpec(None, FLOAT) if is_flat else self.likely_type(ref)

    def image_transforms(self, plan: Plan) -> Mapping[str, ImageTransform]:
        return {name: ImageTransform(scale=1 / 255) for name, ref in plan.inputs.items() if ref in self.inputs}

    def likely_outputs(self, fed: Collection[Ref]) -> Mapping[str, Ref]:
        read = {name for layer in self._layers.values() for name in layer.inputs}
        return {name: Ref(name) for name, layer in self._layers.items() if name not in read or layer.kind in HEADS}

    def obstacle(self, node: Node) -> Obstacle | None:
        if node.added:
            return None
        if node.op not in self.lowerings:
            return Obstacle("this type of layer is unknown", plugin_remedy("darknet_layer", node.op))
        layer = self._layers[node.name]
        if (layer.stored or layer.parts) and not self.source.weights:
            return Obstacle("it has no weights", "give the .weights file as well", avoidable=False)
        if is_built_in(self.lowerings[node.op]) and (key := next(filter(layer.integer, _REFUSED_KEYS), None)):
            return Obstacle(f"{key} is not supported: {_REFUSED_KEYS[key]}")
        return None

    def apply(self, g: Builder, node: Node, inputs: Sequence[Item]) -> Sequence[Item | None]:
        values = [x for x in inputs if isinstance(x, Value)]
        if node.added:
            size = g.sizes(values.pop())[2:] if Ref(INPUT) in node.inputs else self._image[1:]
            return decode(g, self._heads, values, size)
        layer = self._layers[node.name]
        if node.inputs[0] in self.inputs and g.rank(values[0]) == 2:
            values[0] = g.op("Unsqueeze", values[0], [2, 3])
        for x, source in zip(values, layer.sources, strict=True):
            if g.rank(x) != 4 or g.shape(x)[1] not in (None, source.channels):
                raise RegraftError(f"it takes images of {source.channels} channels, not the shape {g.shape(x)}")
        return results_of(call(self.lowerings[node.op], g, self._with_weights(layer), *values))

    def _with_weights(self, layer: Layer) -> Layer:
        parts = {name: self._with_weights(part) for name, part in layer.parts.items()}
        return replace(layer, weights={key: self._weight(f"{layer.owner}/{key}") for key in layer.stored}, parts=parts)
