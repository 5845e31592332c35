"""The shapes of an ONNX file's inner values and outputs. Those that it notes hold only for the inputs it declares."""

from collections.abc import Iterable

import onnx
import onnx_ir as ir

from regraft.core.errors import RegraftError, some
from regraft.core.text import shape_text
from regraft.graph.common import Graph, Value, shape_of
from regraft.graph.model_proto import without_weights


def with_shapes(proto: onnx.ModelProto, strict: bool = False) -> onnx.ModelProto:
    """ONNX's inference, which is not shown the defaults of inputs, since a caller may feed other values."""
    fed = {value.name for value in proto.graph.input}
    every = list(proto.graph.initializer)
    del proto.graph.initializer[:]
    proto.graph.initializer.extend(tensor for tensor in every if tensor.name not in fed)
    inferred = onnx.shape_inference.infer_shapes(proto, strict_mode=strict)
    del inferred.graph.initializer[:]
    inferred.graph.initializer.extend(every)
    return inferred


def is_within(new: Value, old: Value) -> bool:
    """Whether all that follows from the shape of `old` holds for `new` too."""
    if old.shape is None or new.shape is None:
        return old.shape is None
    pairs = zip(old.shape, new.shape, strict=False)
    return len(old.shape) == len(new.shape) and all(a == b for a, b in pairs if isinstance(a, int))


def forget_sizes(main: ir.Graph, ranks_too: bool) -> None:
    """ONNX Runtime needs the ranks of a loop body's inputs, so those stay."""
    for value in (value for graph in main.subgraphs() for value in graph.inputs):
        value.shape = _rank_only(value)
    for value in (value for node in main.all_nodes() for value in node.outputs):
        value.shape = None if ranks_too else _rank_only(value)


def infer_again(graph: Graph, strict: bool, fed: Iterable[Value]) -> None:
    """Fill in the sizes that follow from the inputs. With `strict`, refuse values `fed` that some op cannot take."""
    inferred = ir.serde.deserialize_model(_inferred(without_weights(graph), strict, fed))
    shapes = {value.name: value.shape for node in inferred.graph for value in node.outputs}
    for value in (value for node in graph.model.graph for value in node.outputs):
        value.shape = shapes.get(value.name, value.shape)


def check_fit(graph: Graph, fed: Iterable[Value]) -> None:
    """Refuse values `fed` that some op cannot take. The shapes that the file notes play no part: they may be stale."""
    proto = without_weights(graph)
    del proto.graph.value_info[:]
    for output in proto.graph.output:
        output.ClearField("type")
    _inferred(proto, True, fed)


def _inferred(proto: onnx.ModelProto, strict: bool, fed: Iterable[Value]) -> onnx.ModelProto:
    try:
        return with_shapes(proto, strict)
    except onnx.shape_inference.InferenceError as error:
        reason = str(error).partition("\n")[0].rpartition("Inference error(s): ")[2]
        given = (f"{x.name} is {shape_text(shape_of(x))}" for x in fed)
        raise RegraftError("the graph cannot take inputs of these shapes", *some(given), reason) from None


def _rank_only(value: Value) -> ir.Shape | None:
    return None if value.shape is None else ir.Shape([None] * len(value.shape))
