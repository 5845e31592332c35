"""SameDiff, the graphs of ND4J."""

from typing import TYPE_CHECKING

from regraft.core.outline import Outline
from regraft.core.source import Source
from regraft.core.staging import Stage
from regraft.formats.record import Format, Graphs, GraphWriter, Reader
from regraft.formats.samediff.reading import matches, read
from regraft.graph.export import Export, Written
from regraft.lower.registry import Registry

if TYPE_CHECKING:
    from regraft.lower.front_end import FrontEnd

samediff_op = Registry("samediff")


def _front_end() -> "type[FrontEnd]":
    from regraft.formats.samediff.lowering import SameDiffFrontEnd

    return SameDiffFrontEnd


def _outline(source: Source) -> Outline:
    from regraft.formats.samediff.reading.outline import outline

    return outline(source)


def _write(export: Export, stage: Stage) -> Written:
    from regraft.formats.samediff.writing import write

    return write(export, stage)


FORMAT = Format(
    "samediff",
    reader=Reader("SameDiff", matches, read, kernels=None, keeps_order=False, suffixes=(".fb",), find_models=None),
    graphs=Graphs(
        _front_end, _outline, channels="usually first", strict_shapes=False, decorators={"samediff_op": samediff_op}
    ),
    writer=GraphWriter(suffixes=(".fb",), write=_write),
)
