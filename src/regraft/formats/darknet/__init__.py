"""Darknet: a cfg and its weights."""

from typing import TYPE_CHECKING

from regraft.formats.darknet.reading import find_models, matches, outline, read
from regraft.formats.record import Format, Graphs, Reader
from regraft.lower.registry import Registry

if TYPE_CHECKING:
    from regraft.lower.front_end import FrontEnd

darknet_layer = Registry("darknet")


def _front_end() -> "type[FrontEnd]":
    from regraft.formats.darknet.lowering import DarknetFrontEnd

    return DarknetFrontEnd


FORMAT = Format(
    "darknet",
    reader=Reader(
        "Darknet", matches, read, kernels="oihw", keeps_order=True, suffixes=(".weights",), find_models=find_models
    ),
    graphs=Graphs(
        _front_end,
        outline,
        channels="first",
        strict_shapes=False,
        decorators={"darknet_layer": darknet_layer},
        any_batch=True,
    ),
    writer=None,
)
