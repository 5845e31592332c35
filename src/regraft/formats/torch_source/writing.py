"""Write the common graph as PyTorch source that can be read, changed and trained, with its weights beside it.

    recurrences     makes one op of the cells of a recurrent layer
    translator      makes one statement of each op, with `ops`, or of several, with `idioms`, in the terms of `syntax`
    blocks          makes a class of each run of statements that `repeats`
    simplification  joins statements into lines, with `variable_names`
    file_text       prints the file, with the `helpers` that it uses

PyTorch itself is never imported.
"""

from dataclasses import replace
from pathlib import Path

from regraft.core.errors import RegraftError
from regraft.core.staging import Stage
from regraft.core.text import escaped
from regraft.core.weights import Weights
from regraft.formats.torch_source import file_text, program
from regraft.graph.dynamic_sizes import most_dynamic
from regraft.graph.export import Export, Written
from regraft.wire.safetensors.single_file import read_file, write_unsharded

_WRITTEN_FOR = "regraft_weights_of"  # in the weights' metadata, which a user who saves over them does not write


def write(export: Export, stage: Stage) -> Written:
    weights = stage.target.with_suffix(".safetensors")
    if weights == stage.target:
        raise RegraftError(f"{stage.target}: that name is needed for the weights", "name the source NAME.py")
    graph, net = most_dynamic(export, program.translate, images=True)
    made = program.arrange(net)
    text = file_text.source(made.classes, graph.inputs, graph.results, export.origin())
    stage.path().write_bytes(text.encode())
    # The same folder and list of files, so that both appear together or not at all.
    owner = escaped(stage.target.name)
    stage.path(weights.name, ours=lambda path: _written_for(path) == owner)
    write_unsharded(Weights(made.state), {_WRITTEN_FOR: owner}, replace(stage, target=weights))
    return Written(graph, len(made.state), [], keeps_state=True)


def _written_for(path: Path) -> str | None:
    try:
        return read_file(path)[1].get(_WRITTEN_FOR) if path.is_file() else None
    except RegraftError:
        return None
