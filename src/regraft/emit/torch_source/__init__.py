"""Write the common graph as PyTorch source that can be read, changed and trained, with its weights beside it.

    opening      builds the graph with as many open sizes as it allows
    translator   makes one statement of each op, with `ops`, or of several, with `idioms`, in the terms of `syntax`
    blocks       makes a class of each run of statements that `repeats`
    tidying      joins statements into lines and names the variables
    layout       prints the file, with the `helpers` that it uses

PyTorch itself is never imported.
"""

from contextlib import suppress
from dataclasses import replace

from regraft import formats
from regraft.core.errors import RegraftError
from regraft.core.staging import Stage
from regraft.core.weights import Weights
from regraft.emit import Export
from regraft.emit.torch_source import layout, opening, program
from regraft.emit.torch_source.members import ModuleClass
from regraft.graph.common import Graph


def write(export: Export, stage: Stage) -> list[str]:
    weights = stage.target.with_suffix(".safetensors")
    if weights == stage.target:
        raise RegraftError(f"{stage.target}: that name is needed for the weights", "name the source NAME.py")
    graph, net, notes = _most_open(export)
    made = program.arrange(net, notes)
    text = layout.source(made.classes, graph.inputs, graph.outputs, export.origin())
    stage.path().write_bytes(text.encode())
    # The same folder and list of files, so that both appear together or not at all.
    return [*made.notes, *formats.writer("safetensors").write(Weights(made.state), replace(stage, target=weights))]


def _most_open(export: Export) -> tuple[Graph, ModuleClass, list[str]]:
    for graph in opening.opened(export):
        with suppress(RegraftError):
            return graph, *program.translate(graph)
    graph = export.graph({})
    return graph, *program.translate(graph)
