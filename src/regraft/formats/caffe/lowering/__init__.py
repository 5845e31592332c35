"""Lower Caffe networks. `flow` works out which layers a request needs, and `layers` has a function for each type."""

from collections import Counter
from typing import TYPE_CHECKING

from regraft.core.request import Request, Survey
from regraft.core.source import Source
from regraft.formats.caffe import ops  # noqa: F401 (importing it registers them)
from regraft.formats.caffe.lowering.blockers import blockers
from regraft.formats.caffe.lowering.building import build
from regraft.formats.caffe.lowering.feeds import image_transform, is_feed
from regraft.formats.caffe.lowering.flow import plan
from regraft.formats.caffe.reading.network import Net
from regraft.lower.registry import caffe_layer

if TYPE_CHECKING:
    from regraft.graph.common import Graph


def survey(source: Source, request: Request) -> Survey:
    net, table = _net(source), caffe_layer.table(request.plugins)
    needed = plan(net, request, table)
    inputs = {name: needed.declared[version] for name, version in needed.inputs.items()}
    counts = Counter(layer.type for layer in net.layers)
    readers = (layer for layer in net.layers if layer.tops and layer.tops[0] in inputs and is_feed(layer, table))
    images = {layer.tops[0]: own for layer in readers if (own := image_transform(layer, inputs[layer.tops[0]].shape))}
    return Survey(inputs, tuple(needed.outputs), counts, blockers(net, needed, table), images=images)


def lower(source: Source, request: Request) -> "Graph":
    table = caffe_layer.table(request.plugins)
    return build(_net(source), plan(_net(source), request, table), request, table)


def _net(source: Source) -> Net:
    assert isinstance(source.network, Net)
    return source.network
