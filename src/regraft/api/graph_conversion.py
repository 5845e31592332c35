"""Write a graph in any format that holds one."""

from collections.abc import Sequence
from pathlib import Path

from regraft.api.arguments import several, shapes_of
from regraft.api.conversion import Conversion, Options, Verified
from regraft.api.deployment import deployment_of
from regraft.api.graph_readback import Readback, require_torch
from regraft.api.opened_model import Opened
from regraft.api.preprocessing import mean_files, preprocessing_of
from regraft.api.provenance import provenance
from regraft.core.request import TensorSpec
from regraft.core.staging import staged
from regraft.formats.record import GraphWriter
from regraft.graph.export import Export, Written


def write_graph(opened: Opened, target: Path, to: str, writer: GraphWriter, options: Options) -> Conversion:
    from regraft.api.graph_making import GraphMaker

    deployment = deployment_of(options, to, writer)
    opened = opened.in_float() if deployment.dtype == "float32" else opened
    steps, fetches = preprocessing_of(options.mean, options.scale, options.bgr), several(options.fetch)
    if options.verify and writer.is_torch_module:
        require_torch()
    specs = opened.input_specs(shapes_of(options.shape), fetches)
    declared = opened.survey(specs, fetches).inputs
    make = GraphMaker(opened, writer, specs, fetches, steps, deployment)
    if options.dry_run:
        graph = make({})
        return _conversion(opened, to, Written(graph, len(graph.model.graph.initializers), []), make.notes, [], None)
    unshaped = [make.edges.name(name) for name in declared if specs.get(name, TensorSpec()).shape is None]
    protected = (*opened.files, *mean_files(options.mean))
    with staged(target, protected) as stage, provenance(opened, steps, deployment) as origin:
        written = writer.write(Export(make, unshaped, origin), stage)
        is_module, is_rounded = writer.is_torch_module, deployment.dtype == "float16"
        readback = Readback(opened, stage, is_module, written.graph, fetches, steps, make.edges, is_rounded)
        verified = readback.check() if options.verify else None
    return _conversion(opened, to, written, make.notes, stage.files, verified)


def _conversion(
    opened: Opened, to: str, written: Written, changes: Sequence[str], files: list[Path], verified: Verified | None
) -> Conversion:
    graph = written.graph
    renamed = [f"the output {old} is called {new}: an input has its name" for old, new in graph.renamed.items()]
    notes = [*opened.source.notes, *renamed, *graph.notes, *changes, *written.notes]
    notes += [verified.note] if verified else []
    outputs, state = (graph.results, {}) if written.keeps_state else (graph.outputs, graph.state)
    return Conversion(to, files, written.tensors, graph.inputs, outputs, notes, state=state, verified=verified)
