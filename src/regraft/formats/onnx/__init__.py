"""ONNX."""

from typing import TYPE_CHECKING

from regraft.core.outline import Outline
from regraft.core.source import Source
from regraft.core.staging import Stage
from regraft.formats.onnx.reading import matches, read
from regraft.formats.record import Format, Graphs, GraphWriter, Reader
from regraft.graph.export import Deployment, Export, Written

if TYPE_CHECKING:
    from regraft.graph.common import Graph
    from regraft.lower.front_end import FrontEnd


def _front_end() -> "type[FrontEnd]":
    from regraft.formats.onnx.lowering import OnnxFrontEnd

    return OnnxFrontEnd


def _outline(source: Source) -> Outline:
    from regraft.formats.onnx.reading.outline import outline

    return outline(source)


def _finish(graph: "Graph", deployment: Deployment) -> "Graph":
    from regraft.formats.onnx.finishing import finish

    return finish(graph, deployment)


def _write(export: Export, stage: Stage) -> Written:
    from regraft.formats.onnx.writing import write

    return write(export, stage)


FORMAT = Format(
    "onnx",
    reader=Reader("ONNX", matches, read, kernels="oihw", keeps_order=False, suffixes=(".onnx",), find_models=None),
    graphs=Graphs(_front_end, _outline, channels="usually first", strict_shapes=True, is_onnx=True),
    writer=GraphWriter(suffixes=(".onnx",), write=_write, keeps_opset=True, finish=_finish),
)
