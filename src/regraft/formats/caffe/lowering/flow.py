"""Which layers a request needs, and which value of a blob each of them sees.

In-place layers rewrite blobs, so a blob has *versions*. Its name means the last one, fetched or fed, except that a
network input is fed as its first. The tops of Split, Reshape and Flatten share memory with their bottom, and so a
layer that rewrites one of those blobs in place rewrites them all.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from regraft.core.errors import RegraftError, nearest
from regraft.core.request import Request, Shape, TensorSpec
from regraft.formats.caffe.lowering import feeds
from regraft.formats.caffe.reading.network import CaffeLayer, Net
from regraft.lower.registry import Lowering

FLOAT = np.dtype(np.float32)


class Version(NamedTuple):
    blob: str
    number: int


@dataclass(frozen=True)
class LayerRun:
    """One layer's work. An `echo` is the change that it makes to another blob in the same memory: its bottoms are the
    rewritten blob and the other's old version.
    """

    layer: CaffeLayer
    bottoms: tuple[Version, ...]
    tops: tuple[Version, ...]
    echo: bool = False


@dataclass(frozen=True)
class Plan:
    steps: list[LayerRun]
    inputs: dict[str, Version]
    pins: dict[str, Version]
    outputs: dict[str, Version]
    final: dict[str, Version]
    declared: dict[Version, TensorSpec]


def plan(net: Net, request: Request, table: Mapping[str, Lowering]) -> Plan:
    flow = _Flow(net, table)
    flow.check_names([*request.inputs, *request.pins, *request.outputs])
    outputs = {name: flow.final[name] for name in request.outputs or flow.likely_outputs()}
    pins = {name: flow.entry[name] for name in request.pins}
    given = {flow.entry[name] for name in request.inputs}
    wanted, cuts = set(outputs.values()), given | set(pins.values())
    steps = []
    for step in reversed(flow.steps):
        if any(top in wanted and top not in cuts for top in step.tops):
            steps.append(step)
            wanted.update(step.bottoms)
    for version, reader in flow.undefined.items():
        if version in wanted and version not in cuts and not net.binary:
            raise RegraftError(
                f"{reader.name} ({reader.type}): no layer before it makes the blob {version.blob}",
                nearest(version.blob, flow.final.keys() - {version.blob}),
                "a layer that makes it may be in another --phase or --stage",
            )
    fed = [
        version for version in flow.entry.values() if version in given or (version in wanted and version in flow.shapes)
    ]
    inputs = {version.blob: version for version in fed if version.blob not in pins}
    declared = {version: TensorSpec(flow.shapes.get(version), FLOAT) for version in fed}
    return Plan(steps[::-1], inputs, pins, outputs, flow.final, declared)


class _Flow:
    """final   each blob's last version.
    entry   the version that feeding the blob replaces.
    shapes  the network's inputs.
    """

    def __init__(self, net: Net, table: Mapping[str, Lowering]) -> None:
        self.layers = net.layers
        self.steps: list[LayerRun] = []
        self.final: dict[str, Version] = {}
        self.entry: dict[str, Version] = {}
        self.shapes: dict[Version, Shape | None] = {}
        self.undefined: dict[Version, CaffeLayer] = {}
        self._memory: dict[str, list[str]] = {}
        for layer in net.layers:
            try:
                self._add_feed(layer) if feeds.is_feed(layer, table) else self._add_step(layer)
            except RegraftError as error:
                raise error.within(f"{layer.name} ({layer.type})") from None

    def _write(self, blob: str) -> Version:
        self.final[blob] = Version(blob, self.final[blob].number + 1 if blob in self.final else 0)
        return self.final[blob]

    def _add_input(self, blob: str, shape: Shape | None) -> None:
        if blob in self.final:
            raise RegraftError(f"the blob {blob} is made twice", "is one of the layers for another --phase or --stage?")
        self.entry[blob] = self._write(blob)
        self.shapes[self.entry[blob]] = shape
        self._memory[blob] = [blob]

    def _add_feed(self, layer: CaffeLayer) -> None:
        for blob, shape in zip(layer.tops, feeds.declared_shapes(layer, self.layers), strict=True):
            self._add_input(blob, shape)

    def _add_step(self, layer: CaffeLayer) -> None:
        for blob in layer.bottoms:
            if blob not in self.final:
                self._add_input(blob, None)
                self.undefined[self.final[blob]] = layer
        for blob in layer.tops:
            if blob in self.final and blob not in layer.bottoms:
                raise RegraftError(f"the blob {blob} is made twice", "give this layer's top another name")
        step = LayerRun(layer, tuple(self.final[blob] for blob in layer.bottoms), tuple(map(self._write, layer.tops)))
        self.steps.append(step)
        for top in step.tops:
            if self.entry.get(top.blob) not in self.shapes:
                self.entry[top.blob] = top
            if top.blob not in layer.bottoms:
                self._memory[top.blob] = self._memory[layer.bottoms[0]] if _shares_memory(layer) else []
                self._memory[top.blob].append(top.blob)
            elif not _is_idle_dropout(layer) and not _shares_memory(layer):
                for other in self._memory[top.blob]:
                    if other != top.blob:
                        self.steps.append(LayerRun(layer, (top, self.final[other]), (self._write(other),), echo=True))

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.final:
                tops = [top for layer in self.layers if layer.name == name for top in layer.tops]
                advice = f"that is a layer, and its top is {tops[0]}" if tops else nearest(name, self.final)
                raise RegraftError(f"there is no blob named {name}", advice)

    def likely_outputs(self) -> list[str]:
        """The blobs that no layer reads. In place of a loss or an accuracy comes the prediction that it judges."""
        unread: dict[str, None] = {}
        for step in self.steps:
            layer = step.layer
            if not step.echo:
                predictions = (2 if layer.type == "ContrastiveLoss" else 1) if _judges(layer) else 0
                for blob in layer.bottoms[predictions:]:
                    unread.pop(blob, None)
                unread |= {} if predictions else dict.fromkeys(layer.tops)
        found = list(unread) or [top for layer in self.layers[-1:] for top in layer.tops or layer.bottoms]
        if not found:
            raise RegraftError("the network has no outputs", "name blobs with --fetch, or try another --phase")
        return found


def _shares_memory(layer: CaffeLayer) -> bool:
    whole = layer.type in ("Concat", "Slice") and len(layer.tops) == 1
    return len(layer.bottoms) == 1 and (whole or layer.type in ("Split", "Reshape", "Flatten"))


def _is_idle_dropout(layer: CaffeLayer) -> bool:
    return layer.type == "Dropout" and layer.settings.dropout_param.scale_train


def _judges(layer: CaffeLayer) -> bool:
    return "Loss" in layer.type or layer.type in ("Accuracy", "DetectionEvaluate")
