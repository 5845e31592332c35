"""Write a graph in any format that holds one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from regraft import emit
from regraft.api.checking_output import check_graph, require_reader
from regraft.api.opening import Opened
from regraft.api.provenance import provenance
from regraft.core import progress
from regraft.core.request import Port, Shape
from regraft.core.staging import staged

if TYPE_CHECKING:
    from regraft.graph.common import Graph
    from regraft.graph.preprocessing import Preprocessing


@dataclass
class WrittenGraph:
    files: list[Path] = field(default_factory=list)
    tensors: int = 0
    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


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
    written = WrittenGraph()

    def build(other: Mapping[str, Shape]) -> "Graph":
        with progress.task("building"):
            graph = _graph(opened, ports | {name: Port(shape) for name, shape in other.items()}, fetches, steps, to)
        written.inputs, written.outputs = graph.inputs, graph.outputs
        written.tensors = len(graph.model.graph.initializers)
        written.notes = [
            f"the output {old} is called {new}: an input has its name" for old, new in graph.renamed.items()
        ] + graph.notes
        return graph

    if dry_run:
        build({})
        return written
    unshaped = {name: port for name, port in survey.inputs.items() if ports.get(name, Port()).shape is None}
    with staged(target, inputs) as stage, provenance(opened, steps) as origin:
        notes = emit.writer(to).write(emit.Export(build, unshaped, origin), stage)
        if verify:
            notes = [*notes, check_graph(opened, stage, to, written.inputs, fetches, steps)]
    written.files, written.notes = stage.files, [*written.notes, *notes]
    return written


def _graph(
    opened: Opened, ports: Mapping[str, Port], fetches: Sequence[str], steps: "Preprocessing | None", to: str
) -> "Graph":
    from regraft.graph.preprocessing import bake
    from regraft.graph.standardising import standardise

    graph = opened.build(ports, fetches)
    if to != "onnx":  # ONNX to ONNX keeps its opset, and with it every op
        graph = standardise(graph)
    if steps is not None:
        bake(graph, steps, opened.framework)
    return graph
