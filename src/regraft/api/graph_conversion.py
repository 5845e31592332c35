"""Write a graph in any format that holds one."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.api.arguments import several, shapes_of
from regraft.api.conversion import Conversion, Options, Verified
from regraft.api.graph_readback import Readback, require_torch
from regraft.api.opened_model import Opened
from regraft.api.preprocessing import mean_files, preprocessing_of
from regraft.api.provenance import provenance
from regraft.core import progress
from regraft.core.request import Shape, TensorSpec
from regraft.core.staging import staged
from regraft.formats.record import GraphWriter
from regraft.graph.export import Export, Written

if TYPE_CHECKING:
    from regraft.graph.common import Graph


def write_graph(opened: Opened, target: Path, to: str, writer: GraphWriter, options: Options) -> Conversion:
    from regraft.graph.passes.preprocessing import bake
    from regraft.graph.passes.standard_opset import standardise

    steps, fetches = preprocessing_of(options.mean, options.scale, options.bgr), several(options.fetch)
    if options.verify and writer.is_torch_module:
        require_torch()
    specs = opened.input_specs(shapes_of(options.shape), fetches)
    declared = opened.survey(specs, fetches).inputs

    def build(other: Mapping[str, Shape]) -> "Graph":
        with progress.task("building"):
            graph = opened.build(specs | {name: TensorSpec(shape) for name, shape in other.items()}, fetches)
            if not writer.keeps_opset:
                graph = standardise(graph)
            if steps is not None:
                bake(graph, steps, opened.channels)
            return graph

    if options.dry_run:
        graph = build({})
        return _conversion(opened, to, Written(graph, len(graph.model.graph.initializers), []), [], None)
    unshaped = {name: spec for name, spec in declared.items() if specs.get(name, TensorSpec()).shape is None}
    with staged(target, (*opened.files, *mean_files(options.mean))) as stage, provenance(opened, steps) as origin:
        written = writer.write(Export(build, unshaped, origin), stage)
        readback = Readback(opened, stage, writer.is_torch_module, written.graph, fetches, steps)
        verified = readback.check() if options.verify else None
    return _conversion(opened, to, written, stage.files, verified)


def _conversion(opened: Opened, to: str, written: Written, files: list[Path], verified: Verified | None) -> Conversion:
    graph = written.graph
    renamed = [f"the output {old} is called {new}: an input has its name" for old, new in graph.renamed.items()]
    notes = [*opened.source.notes, *renamed, *graph.notes, *written.notes, *([verified.note] if verified else [])]
    outputs, state = (graph.results, {}) if written.keeps_state else (graph.outputs, graph.state)
    return Conversion(to, files, written.tensors, graph.inputs, outputs, notes, state=state, verified=verified)
