"""Read and check the options that fit a graph to where it will run."""

from numbers import Integral

import numpy as np

from regraft.api.arguments import pairs
from regraft.api.conversion import Options
from regraft.core.errors import RegraftError, check_choice
from regraft.formats.record import GraphWriter
from regraft.graph.export import OLDEST_OPSET, Deployment

_SURELY_RUN = 18


def deployment_of(options: Options, to: str, writer: GraphWriter) -> Deployment:
    check_deployment(options.opset, options.layout)
    dtype = options.dtype if options.dtype is None or isinstance(options.dtype, str) else np.dtype(options.dtype).name
    if dtype not in (None, "float16", "float32"):
        raise RegraftError(f"--dtype {dtype}: a graph can be written in float16 or float32")
    if writer.finish is None:
        options.refuse_unused(to, "ONNX", "opset")
        if dtype == "float16":
            raise RegraftError(f"--dtype float16 is for writing weights or ONNX, so it does not apply to {to}")
    names = pairs(options.rename, "rename", "OLD=NEW")
    for old, new in names.items():
        if not isinstance(new, str) or not new:
            raise RegraftError(f"--rename {old}: the new name must be text, and not empty")
    opset, layout = options.opset and int(options.opset), options.layout and options.layout.lower()
    return Deployment(opset, layout, options.fold or dtype == "float16", dtype, names)


def check_deployment(opset: object, layout: object) -> None:
    check_choice("layout", None if layout is None else str(layout).lower(), ("nchw", "nhwc"))
    if opset is None or (isinstance(opset, Integral) and OLDEST_OPSET <= int(opset) <= _SURELY_RUN):
        return
    from regraft.runtime.support import newest_opset

    if not isinstance(opset, Integral) or not OLDEST_OPSET <= int(opset) <= newest_opset():
        raise RegraftError(
            f"--opset {opset!r}: give a number from {OLDEST_OPSET} to {newest_opset()}",
            "that is the newest that the installed ONNX Runtime runs",
        )
