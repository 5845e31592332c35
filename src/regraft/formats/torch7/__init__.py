"""Torch7: what Lua Torch's `torch.save` writes, which is a network of `nn` modules or a table of tensors."""

from typing import TYPE_CHECKING

from regraft.formats.record import Format, Graphs, Reader
from regraft.formats.torch7.reading import matches, outline, read
from regraft.lower.registry import Registry

if TYPE_CHECKING:
    from regraft.lower.front_end import FrontEnd

torch7_layer = Registry("torch7")


def _front_end() -> "type[FrontEnd]":
    from regraft.formats.torch7.lowering import Torch7FrontEnd

    return Torch7FrontEnd


FORMAT = Format(
    "torch7",
    reader=Reader(
        "Torch7",
        matches,
        read,
        kernels="oihw",
        keeps_order=True,
        suffixes=(".t7",),
        find_models=None,
        selects=("signature",),
    ),
    graphs=Graphs(
        _front_end,
        outline,
        channels="usually first",
        strict_shapes=False,
        decorators={"torch7_layer": torch7_layer},
        any_batch=True,
    ),
    writer=None,
)
