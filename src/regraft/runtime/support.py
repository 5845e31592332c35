"""What the installed ONNX Runtime can run."""

import functools

import onnx

from regraft.core.errors import RegraftError
from regraft.graph.common import OPSET, Graph
from regraft.graph.model_proto import skeleton
from regraft.runtime.session import check_loads


@functools.cache
def newest_opset() -> int:
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    copy = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], "copy", [x], [y])
    for opset in range(onnx.defs.onnx_opset_version(), OPSET, -1):
        try:
            check_loads(onnx.helper.make_model_gen_version(copy, opset_imports=[onnx.helper.make_opsetid("", opset)]))
        except (RegraftError, ValueError):  # The second is for an opset that ONNX has not released.
            continue
        return opset
    return OPSET


def require_kernels(graph: Graph) -> None:
    """Refuse a graph that ONNX defines and ONNX Runtime has no kernels for. No large weight is read for this."""
    model, stored = skeleton(graph)
    model.graph.input.extend(onnx.helper.make_tensor_value_info(h.name, h.data_type, h.dims) for h, _ in stored)
    try:
        check_loads(model)
    except RegraftError as error:
        opset = graph.model.opset_imports[""]
        advice = f"try --opset {OPSET}" if opset != OPSET else ""
        raise RegraftError(f"ONNX Runtime cannot run this graph at opset {opset}", *error.args[1:], advice) from error
