"""Write SameDiff's `.fb`, for ND4J 1.0.0-M2.1.

Only ops that were seen to work in real ND4J are written, which is why many are spelt out in simpler ones. Loops are
unrolled, and the network stays channels-first inside.
"""

from regraft.core import progress
from regraft.core.errors import RegraftError
from regraft.core.staging import Stage
from regraft.core.text import bytes_text
from regraft.formats.samediff.writing.tables import lay_out
from regraft.formats.samediff.writing.translator import translate
from regraft.graph.common import Graph, subgraphs
from regraft.graph.dynamic_sizes import most_dynamic
from regraft.graph.export import Export, Written, require_ranks
from regraft.graph.passes.quantisation import spell_out_quantisation
from regraft.graph.passes.replay import replay
from regraft.wire.flatbuffer import LARGEST, FileLayout


def write(export: Export, stage: Stage) -> Written:
    graph, (layout, tensors) = most_dynamic(export, _laid_out, images=False)
    if layout.size > LARGEST:
        raise RegraftError(
            f"the file would have {bytes_text(layout.size)}, and a SameDiff file holds at most 2 GB",
            "write a part of the model with --fetch, or write ONNX",
        )
    with progress.task("writing", layout.size) as advance, stage.path().open("wb") as file:
        for chunk in layout.chunks():
            advance(file.write(chunk))
    return Written(graph, tensors, [])


def _laid_out(graph: Graph) -> tuple[FileLayout, int]:
    require_ranks(graph, "SameDiff")
    if any(map(subgraphs, graph.model.graph)):
        graph = replay(graph, unroll=True)
    return lay_out(*translate(spell_out_quantisation(graph)))
