"""MXNet: a symbol in JSON and its `.params`."""

from typing import TYPE_CHECKING

from regraft.formats.mxnet.batch_files import find_models
from regraft.formats.mxnet.reading import matches, outline, read
from regraft.formats.record import Format, Graphs, Reader
from regraft.lower.registry import Registry

if TYPE_CHECKING:
    from regraft.lower.front_end import FrontEnd

mxnet_op = Registry("mxnet")


def _front_end() -> "type[FrontEnd]":
    from regraft.formats.mxnet.lowering import MxnetFrontEnd

    return MxnetFrontEnd


FORMAT = Format(
    "mxnet",
    # A checkpoint's order is that of a Python dictionary, which before Python 3.6 was arbitrary.
    reader=Reader(
        "MXNet", matches, read, kernels="oihw", keeps_order=False, suffixes=(".params",), find_models=find_models
    ),
    graphs=Graphs(_front_end, outline, channels="first", strict_shapes=False, decorators={"mxnet_op": mxnet_op}),
    writer=None,
)
