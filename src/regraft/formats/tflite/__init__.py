"""TensorFlow Lite, which is now called LiteRT."""

from pathlib import Path
from typing import TYPE_CHECKING

from regraft.core.outline import Outline
from regraft.core.source import Probe, Selection, Source
from regraft.formats.record import Format, Graphs, Reader
from regraft.lower.registry import Registry

if TYPE_CHECKING:
    from regraft.lower.front_end import FrontEnd

tflite_op = Registry("tflite")


def _matches(probe: Probe) -> bool:
    return probe.head[4:8] == b"TFL3"


def _read(path: Path, selection: Selection) -> Source:
    from regraft.formats.tflite.reading import read

    return read(path, selection)


def _front_end() -> "type[FrontEnd]":
    from regraft.formats.tflite.lowering import TfliteFrontEnd

    return TfliteFrontEnd


def _outline(source: Source) -> Outline:
    from regraft.formats.tflite.reading.outline import outline

    return outline(source)


FORMAT = Format(
    "tflite",
    reader=Reader(
        "TFLite",
        _matches,
        _read,
        kernels="ohwi",
        keeps_order=True,
        suffixes=(".tflite",),
        find_models=None,
        selects=("signature",),
    ),
    graphs=Graphs(
        _front_end, _outline, channels="usually last", strict_shapes=True, decorators={"tflite_op": tflite_op}
    ),
    writer=None,
)
