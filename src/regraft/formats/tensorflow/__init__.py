"""TensorFlow's graphs."""

from typing import TYPE_CHECKING

from regraft.core.outline import Outline
from regraft.core.source import Source
from regraft.formats.record import Format, Graphs, Reader
from regraft.formats.tensorflow.batch_files import find_models
from regraft.formats.tensorflow.reading import matches, read
from regraft.lower.registry import Registry

if TYPE_CHECKING:
    from regraft.lower.front_end import FrontEnd

tensorflow_op = Registry("tensorflow")


def _front_end() -> "type[FrontEnd]":
    from regraft.formats.tensorflow.lowering import TensorFlowFrontEnd

    return TensorFlowFrontEnd


def _outline(source: Source) -> Outline:
    from regraft.formats.tensorflow.reading.outline import outline

    return outline(source)


FORMAT = Format(
    "tensorflow",
    reader=Reader(
        "TensorFlow",
        matches,
        read,
        kernels="hwio",
        keeps_order=False,
        suffixes=(".pb",),
        find_models=find_models,
        variants=("tf-graph", "tf-meta-graph", "tf-saved-model"),
        selects=("signature", "stages"),
    ),
    graphs=Graphs(
        _front_end, _outline, channels="usually last", strict_shapes=True, decorators={"tensorflow_op": tensorflow_op}
    ),
    writer=None,
)
