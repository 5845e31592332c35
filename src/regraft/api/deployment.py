"""Read and check the options that fit a graph to where it will run."""

from regraft.api.arguments import dtype_text, renames_of
from regraft.api.conversion import Options
from regraft.core.errors import RegraftError, check_choice
from regraft.formats.record import GraphWriter
from regraft.graph.export import OLDEST_OPSET, Deployment

_SURELY_RUN = 18  # every supported ONNX Runtime runs this opset, so it need not be imported and asked


def deployment_of(options: Options, to: str, writer: GraphWriter) -> Deployment:
    check_deployment(options.opset, options.layout)
    dtype = dtype_text(options.dtype)
    if dtype not in (None, "float16", "float32"):
        raise RegraftError(f"--dtype {dtype}: a graph can be written in float16 or float32")
    if writer.finish is None:
        options.refuse_unused(to, "ONNX", "opset")
        if dtype == "float16":
            raise RegraftError(f"--dtype float16 is for writing weights or ONNX, so it does not apply to {to}")
    layout = options.layout and options.layout.lower()
    return Deployment(options.opset, layout, options.fold or dtype == "float16", dtype, renames_of(options.rename))


def check_deployment(opset: int | None, layout: str | None) -> None:
    check_choice("layout", layout and layout.lower(), ("nchw", "nhwc"))
    if opset is None or OLDEST_OPSET <= opset <= _SURELY_RUN:
        return
    from regraft.runtime.support import newest_opset

    if not OLDEST_OPSET <= opset <= newest_opset():
        raise RegraftError(
            f"--opset {opset}: give a number from {OLDEST_OPSET} to {newest_opset()}",
            "that is the newest that the installed ONNX Runtime runs",
        )
