"""Build the steps of a plan, one after another."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path

from regraft.core.errors import RegraftError
from regraft.core.request import Request, TensorSpec
from regraft.core.text import counted
from regraft.formats.caffe.lowering.blockers import is_built_in
from regraft.formats.caffe.lowering.feeds import lookup_name
from regraft.formats.caffe.lowering.flow import FLOAT, Plan, Version
from regraft.formats.caffe.lowering.node import LayerNode, Shared
from regraft.formats.caffe.ops.axes import reshape
from regraft.formats.caffe.reading.blobs import CONVOLUTIONS
from regraft.formats.caffe.reading.network import CaffeLayer, Net
from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value
from regraft.lower.pins import cast_pin
from regraft.lower.registry import Lowering, plugin_failure


def build(net: Net, plan: Plan, request: Request, table: Mapping[str, Lowering]) -> Graph:
    g = Builder()
    values: dict[Version, Value] = {}
    for name, version in plan.inputs.items():
        shape = request.inputs.get(name, TensorSpec()).shape
        values[version] = g.input(name, FLOAT, plan.declared[version].shape if shape is None else shape)
    varying = set(values)
    values |= {version: g.constant(cast_pin(name, request.pins[name], FLOAT)) for name, version in plan.pins.items()}
    shared = Shared(net.unused, request.carried)
    every: dict[str, Value] = {}
    for step in plan.steps:
        layer, bottoms = step.layer, [values[version] for version in step.bottoms]
        with g.layer(layer.name, layer.type):
            if step.echo:
                tops = [reshape(g, bottoms[0], g.sizes(bottoms[1]))]
            else:
                tops = _apply(g, layer, table[lookup_name(layer, table)], bottoms, shared)
        for version, value in zip(step.tops, tops, strict=True):
            if version not in values and not varying.isdisjoint(step.bottoms):
                varying.add(version)
                every |= {version.blob: value} if plan.final[version.blob] == version else {}
            values.setdefault(version, value)
    g.names.update({name: values[version] for name, version in plan.final.items() if version in values})
    outputs = {name: values[version] for name, version in plan.outputs.items()}
    inner = {name: value for name, value in every.items() if request.every and name not in outputs}
    return g.finish(inner | outputs, shared.state)


def _apply(g: Builder, layer: CaffeLayer, lowering: Lowering, bottoms: list[Value], shared: Shared) -> list[Value]:
    node = LayerNode(g, layer, shared)
    try:
        inspect.signature(lowering).bind(g, node, *bottoms)
    except TypeError:
        raise RegraftError(f"it cannot take {counted(len(bottoms), 'bottom')}") from None
    if is_built_in(lowering):
        _check_in_place(layer)
        result = lowering(g, node, *bottoms)
        node.check_all_used()
    else:
        result = _call_plugin(g, node, lowering, bottoms)
    tops = list(result) if isinstance(result, Sequence) else [result]
    if not all(isinstance(top, Value) for top in tops):
        raise RegraftError("its function must return what g.op or g.constant gives, one for each top")
    if len(tops) < len(layer.tops):
        raise RegraftError(f"it has {counted(len(layer.tops), 'top')}, but gives {counted(len(tops), 'result')}")
    return [g.cast(top, FLOAT) for top in tops[: len(layer.tops)]]


def _call_plugin(g: Builder, node: LayerNode, lowering: Lowering, bottoms: list[Value]) -> object:
    try:
        return lowering(g, node, *bottoms)
    except RegraftError:
        raise
    except Exception as error:
        raise plugin_failure(Path(inspect.getfile(lowering)), error) from error


def _check_in_place(layer: CaffeLayer) -> None:
    adds = layer.type == "Eltwise" and layer.settings.eltwise_param.operation != "PROD"
    spreads = layer.type == "LRN" and layer.settings.lrn_param.norm_region == "ACROSS_CHANNELS"
    overwrites = adds or spreads or layer.type in (*CONVOLUTIONS, "InnerProduct", "Pooling")
    if overwrites and not set(layer.tops).isdisjoint(layer.bottoms):
        raise RegraftError(
            "it cannot work in place: Caffe would overwrite the bottom before reading it",
            "give its top another name",
        )
