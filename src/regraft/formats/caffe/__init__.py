"""Caffe: a prototxt and its caffemodel."""

from typing import TYPE_CHECKING

from regraft.core.outline import Outline
from regraft.core.source import Source
from regraft.formats.caffe.batch_files import find_models
from regraft.formats.caffe.reading import matches, read
from regraft.formats.record import Format, Graphs, Reader
from regraft.lower.registry import Registry

if TYPE_CHECKING:
    from regraft.lower.front_end import FrontEnd

caffe_layer = Registry("caffe")


def _front_end() -> "type[FrontEnd]":
    from regraft.formats.caffe.lowering import CaffeFrontEnd

    return CaffeFrontEnd


def _outline(source: Source) -> Outline:
    from regraft.formats.caffe.reading.outline import outline

    return outline(source)


def _kernel_names(source: Source) -> list[str]:
    from regraft.formats.caffe.reading.blobs import CONVOLUTIONS
    from regraft.formats.caffe.reading.network import Net

    assert isinstance(source.network, Net)
    return [layer.blobs[0].name for layer in source.network.layers if layer.type in CONVOLUTIONS and layer.blobs]


FORMAT = Format(
    "caffe",
    reader=Reader(
        "Caffe",
        matches,
        read,
        kernels="oihw",
        keeps_order=True,
        suffixes=(".caffemodel",),
        find_models=find_models,
        variants=("caffe-mean",),
        selects=("phase", "stages", "level"),
    ),
    graphs=Graphs(
        _front_end,
        _outline,
        channels="first",
        strict_shapes=False,
        decorators={"caffe_layer": caffe_layer},
        kernel_names=_kernel_names,
        any_batch=True,
    ),
    writer=None,
)
