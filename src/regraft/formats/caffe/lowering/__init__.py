"""Caffe's front end. `flow` makes nodes of the layers, and `ops` has a function for each type."""

import inspect
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError, nearest, some
from regraft.core.request import ImageTransform, Request, TensorSpec
from regraft.core.source import Source
from regraft.core.text import counted
from regraft.formats.caffe import caffe_layer
from regraft.formats.caffe.lowering.feeds import image_transform
from regraft.formats.caffe.lowering.flow import FLOAT, Flow
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.reading.blobs import CONVOLUTIONS
from regraft.formats.caffe.reading.network import Blob, CaffeLayer, Net
from regraft.formats.caffe.reading.schema import STOCK_TYPES
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.lower.building import OpByOpFrontEnd, results_of
from regraft.lower.dataflow import Pruned
from regraft.lower.dataflow.tensor_lists import Item
from regraft.lower.front_end import Obstacle, Plan
from regraft.lower.registry import call, is_built_in, plugin_remedy


class CaffeFrontEnd(OpByOpFrontEnd):
    registry = caffe_layer
    noun = "blob"

    def __init__(self, source: Source, request: Request) -> None:
        super().__init__(source, request)
        assert isinstance(source.network, Net)
        self._net, self._flow = source.network, Flow(source.network, self.lowerings)
        self._blob_values: dict[Blob, Value] = {}
        self.nodes, self.inputs, self.names = self._flow.nodes, self._flow.inputs, self._flow.final

    def op_counts(self) -> Mapping[str, int]:
        return Counter(layer.type for layer in self._net.layers)

    def find(self, name: str, *, fed: bool) -> Ref | None:
        return (self._flow.entry if fed else self.names).get(name)

    def suggest(self, name: str) -> str:
        tops = [top for layer in self._net.layers if layer.name == name for top in layer.tops]
        return f"that is a layer, and its top is {tops[0]}" if tops else super().suggest(name)

    def name_of_input(self, ref: Ref) -> str:
        return next(blob for blob, entry in self._flow.entry.items() if entry == ref)

    def layer_of(self, node: Node) -> tuple[str, str]:
        layer = self._flow.layers[node.name]
        return layer.name, layer.type

    def declared_type(self, ref: Ref) -> TensorSpec:
        return self.inputs.get(ref, TensorSpec(None, FLOAT))

    def image_transforms(self, plan: Plan) -> Mapping[str, ImageTransform]:
        layers = self._flow.layers
        firsts = {name: x for name, x in plan.inputs.items() if x in self.inputs and x.node in layers and not x.slot}
        found = {name: image_transform(layers[x.node], self.inputs[x].shape) for name, x in firsts.items()}
        return {name: transform for name, transform in found.items() if transform}

    def likely_outputs(self, fed: Collection[Ref]) -> Mapping[str, Ref]:
        return {name: self.names[name] for name in self._flow.likely_outputs()}

    def refine(self, pruned: Pruned) -> Pruned:
        """A caffemodel may have lost its data layer, so there a blob that nothing makes is an input."""
        for ref, (blob, reader) in self._flow.undefined.items():
            if ref in pruned.read and blob not in {*self.request.inputs, *self.request.pins} and not self._net.binary:
                raise RegraftError(
                    f"{reader.name} ({reader.type}): no layer before it makes the blob {blob}",
                    nearest(blob, self.names.keys() - {blob}),
                    "a layer that makes it may be in another --phase or --stage",
                )
        return pruned

    def obstacle(self, node: Node) -> Obstacle | None:
        if node.added or self._is_plugin(node):
            return None
        layer = self._flow.layers[node.name]
        oddities = layer.settings.oddities()
        plugin = plugin_remedy("caffe_layer", node.op)
        if self._net.binary and (oddities or layer.type not in STOCK_TYPES):
            reason = "it comes from a fork, whose settings a caffemodel does not name"
            return Obstacle(reason, "give the .prototxt as well", avoidable=False)
        if node.op not in self.lowerings:
            python = f"it runs the class {node.op}, which the files do not hold"
            return Obstacle(python if layer.type == "Python" else "this type of layer is unknown", plugin)
        if oddities:
            return Obstacle("; ".join(some(oddities, 3)), f"if that changes nothing, delete it; or {plugin}")
        if any(blob.is_missing for blob in layer.blobs):
            return Obstacle(*self._missing_weights(layer), avoidable=False)
        return None

    def _missing_weights(self, layer: CaffeLayer) -> tuple[str, str]:
        if not self._net.has_weights:
            return "it has no weights", "give the .caffemodel as well"
        if any(blob.tensor for blob in layer.blobs):
            return "fewer blobs are stored than it needs", "check that the two files belong together"
        return "no weights are stored under its name", "weights go by layer name: check that the files belong together"

    def _is_plugin(self, node: Node) -> bool:
        return node.op in self.lowerings and not is_built_in(self.lowerings[node.op])

    def attributes(self, node: Node) -> Mapping[str, object]:
        """A plugin need not read all of its layer's settings."""
        return {} if node.added or self._is_plugin(node) else self._flow.layers[node.name].settings.changed()

    def apply(self, g: Builder, node: Node, inputs: Sequence[Item]) -> Sequence[Item | None]:
        if node.added:
            rewritten, old = (x for x in inputs if isinstance(x, Value))
            return [g.op("Reshape", rewritten, g.ints(g.sizes(old)))]
        layer, lowering = self._flow.layers[node.name], self.lowerings[node.op]
        noted = replace(layer, settings=layer.settings.noting(node.read))
        view = LayerNode(g, noted, self._net, self.request.carried, self._blob_values)
        try:
            inspect.signature(lowering).bind(g, view, *inputs)
        except TypeError:
            raise RegraftError(f"it cannot take {counted(len(inputs), 'bottom')}") from None
        if is_built_in(lowering):
            _check_in_place(layer)
        tops = results_of(call(lowering, g, view, *inputs))
        if is_built_in(lowering):
            view.check_all_used()
        if len(tops) < len(layer.tops):
            raise RegraftError(f"it has {counted(len(layer.tops), 'top')}, but gives {counted(len(tops), 'result')}")
        return [g.cast(top, FLOAT) if isinstance(top, Value) else None for top in tops[: len(layer.tops)]]


def _check_in_place(layer: CaffeLayer) -> None:
    adds = layer.type == "Eltwise" and layer.settings.eltwise_param.operation != "PROD"
    spreads = layer.type == "LRN" and layer.settings.lrn_param.norm_region == "ACROSS_CHANNELS"
    overwrites = adds or spreads or layer.type in (*CONVOLUTIONS, "InnerProduct", "Pooling")
    if overwrites and not set(layer.tops).isdisjoint(layer.bottoms):
        raise RegraftError(
            "it cannot work in place: Caffe would overwrite the bottom before reading it",
            "give its top another name",
        )
