"""Write a graph in any format that holds one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.api.graph_readback import Verified, check_graph, require_reader
from regraft.api.opened_model import Opened
from regraft.api.provenance import provenance
from regraft.core import progress
from regraft.core.request import Shape, TensorSpec
from regraft.core.staging import staged
from regraft.graph import export as exports

if TYPE_CHECKING:
    from regraft.graph.common import Graph
    from regraft.graph.passes.preprocessing import Preprocessing


@dataclass(frozen=True)
class WrittenGraph:
    files: list[Path]
    tensors: int
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    notes: list[str]
    state: dict[str, str]
    verified: Verified | None = None

    @classmethod
    def of(cls, written: exports.Written, files: list[Path]) -> "WrittenGraph":
        graph = written.graph
        renamed = [f"the output {old} is called {new}: an input has its name" for old, new in graph.renamed.items()]
        notes = [*renamed, *graph.notes, *written.notes]
        if written.keeps_state:
            return cls(files, written.tensors, graph.inputs, graph.results, notes, {})
        return cls(files, written.tensors, graph.inputs, graph.outputs, notes, graph.state)


def write_graph(
    opened: Opened,
    target: Path,
    to: str,
    inputs: Sequence[Path],
    shapes: Mapping[str, Shape | None],
    fetches: Sequence[str],
    steps: "Preprocessing | None",
    dry_run: bool = False,
    verify: bool = False,
) -> WrittenGraph:
    """`inputs` are the files that must not be replaced."""
    if verify:
        require_reader(to)
    ports = opened.ports(shapes, fetches)
    survey = opened.survey(ports, fetches)

    def build(other: Mapping[str, Shape]) -> "Graph":
        with progress.task("building"):
            return _graph(
                opened, ports | {name: TensorSpec(shape) for name, shape in other.items()}, fetches, steps, to
            )

    if dry_run:
        graph = build({})
        return WrittenGraph.of(exports.Written(graph, len(graph.model.graph.initializers), []), [])
    unshaped = {name: port for name, port in survey.inputs.items() if ports.get(name, TensorSpec()).shape is None}
    with staged(target, inputs) as stage, provenance(opened, steps) as origin:
        written = exports.writer(to).write(exports.Export(build, unshaped, origin), stage)
        verified = check_graph(opened, stage, to, written.graph, fetches, steps) if verify else None
    written.notes.extend([verified.note] if verified else [])
    return replace(WrittenGraph.of(written, stage.files), verified=verified)


def _graph(
    opened: Opened, ports: Mapping[str, TensorSpec], fetches: Sequence[str], steps: "Preprocessing | None", to: str
) -> "Graph":
    from regraft.graph.passes.preprocessing import bake
    from regraft.graph.passes.standard_opset import standardise

    graph = opened.build(ports, fetches)
    if to != "onnx":  # ONNX to ONNX keeps its opset, and with it every op
        graph = standardise(graph)
    if steps is not None:
        bake(graph, steps, opened.framework)
    return graph
