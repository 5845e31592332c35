"""A network's layers as nodes: which value of a blob each of them sees.

In-place layers rewrite blobs, so a blob has several values. Its name means the last one, fetched or fed, except that a
network input is fed as its first. The tops of Split, Reshape and Flatten share memory with their bottom, and so a
layer that rewrites one of those blobs in place rewrites them all.
"""

from collections.abc import Mapping

import numpy as np

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError, within
from regraft.core.request import Shape, TensorSpec
from regraft.formats.caffe.lowering import feeds
from regraft.formats.caffe.reading.network import CaffeLayer, Net
from regraft.lower.registry import Lowering

FLOAT = np.dtype(np.float32)


class Flow:
    """Layers' names may repeat, so nodes are numbered. An `added` node carries a layer's change to another blob in the
    same memory: its inputs are the rewritten blob and the other's old value.

    layers    the layer of each node, and of each data layer's tops.
    final     each blob's last value.
    entry     the value that feeding the blob replaces.
    undefined the inputs that no layer makes, each with its blob and the first layer that reads it.
    """

    def __init__(self, net: Net, table: Mapping[str, Lowering]) -> None:
        self.nodes: dict[str, Node] = {}
        self.inputs: dict[Ref, TensorSpec] = {}
        self.layers: dict[str, CaffeLayer] = {}
        self.final: dict[str, Ref] = {}
        self.entry: dict[str, Ref] = {}
        self.undefined: dict[Ref, tuple[str, CaffeLayer]] = {}
        self._net = net
        self._memory: dict[str, list[str]] = {}
        for layer in net.layers:
            with within(f"{layer.name} ({layer.type})"):
                if feeds.is_feed(layer, table):
                    self._add_feed(layer)
                else:
                    self._add_layer(layer, feeds.lookup_name(layer, table))

    def _number(self, layer: CaffeLayer) -> str:
        name = str(len(self.layers))
        self.layers[name] = layer
        return name

    def _add_input(self, blob: str, ref: Ref, shape: Shape | None) -> None:
        if blob in self.final:
            raise RegraftError(f"the blob {blob} is made twice", "is one of the layers for another --phase or --stage?")
        self.entry[blob] = self.final[blob] = ref
        self.inputs[ref] = TensorSpec(shape, FLOAT)
        self._memory[blob] = [blob]

    def _add_feed(self, layer: CaffeLayer) -> None:
        name, shapes = self._number(layer), feeds.declared_shapes(layer, self._net.layers)
        for slot, blob in enumerate(layer.tops):
            self._add_input(blob, Ref(name, slot), shapes[slot])

    def _add_layer(self, layer: CaffeLayer, op: str) -> None:
        for blob in layer.bottoms:
            if blob not in self.final:
                self._add_input(blob, Ref("undefined", len(self.undefined)), None)
                self.undefined[self.final[blob]] = blob, layer
        for blob in layer.tops:
            if blob in self.final and blob not in layer.bottoms:
                raise RegraftError(f"the blob {blob} is made twice", "give this layer's top another name")
        name = self._number(layer)
        self.nodes[name] = Node(name, op, tuple(self.final[blob] for blob in layer.bottoms))
        tops = {blob: Ref(name, slot) for slot, blob in enumerate(layer.tops)}
        self.final |= tops
        for blob, top in tops.items():
            if self.entry.get(blob) not in self.inputs:
                self.entry[blob] = top
            if blob not in layer.bottoms:
                self._memory[blob] = self._memory[layer.bottoms[0]] if _shares_memory(layer) else []
                self._memory[blob].append(blob)
            elif not _is_idle_dropout(layer) and not _shares_memory(layer):
                self._spread(layer, blob, top)

    def _spread(self, layer: CaffeLayer, blob: str, top: Ref) -> None:
        for other in self._memory[blob]:
            if other != blob:
                name = self._number(layer)
                self.nodes[name] = Node(name, "Reshape", (top, self.final[other]), added=True)
                self.final[other] = Ref(name)

    def likely_outputs(self) -> list[str]:
        """The blobs that no layer reads. A loss or an accuracy is replaced by the prediction that it reads."""
        unread: dict[str, None] = {}
        for layer in (self.layers[name] for name, node in self.nodes.items() if not node.added):
            predictions = (2 if layer.type == "ContrastiveLoss" else 1) if _is_loss_or_metric(layer) else 0
            for blob in layer.bottoms[predictions:]:
                unread.pop(blob, None)
            unread |= {} if predictions else dict.fromkeys(layer.tops)
        found = list(unread) or [top for layer in self._net.layers[-1:] for top in layer.tops or layer.bottoms]
        if not found:
            raise RegraftError("the network has no outputs", "name blobs with --fetch, or try another --phase")
        return found


def _shares_memory(layer: CaffeLayer) -> bool:
    whole = layer.type in ("Concat", "Slice") and len(layer.tops) == 1
    return len(layer.bottoms) == 1 and (whole or layer.type in ("Split", "Reshape", "Flatten"))


def _is_idle_dropout(layer: CaffeLayer) -> bool:
    return layer.type == "Dropout" and layer.settings.dropout_param.scale_train


def _is_loss_or_metric(layer: CaffeLayer) -> bool:
    return "Loss" in layer.type or layer.type in ("Accuracy", "DetectionEvaluate")
