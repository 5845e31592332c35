"""`convert --verify`: read back what was written, and check it against the source before it is published.

This proves that the file holds what regraft meant to write. Both sides are regraft's reading of the source, so it
cannot prove that reading right: for that, `verify` against activations from the source's own framework.
"""

import importlib.util
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TYPE_CHECKING

from regraft import formats
from regraft.api.opening import Opened, open_model
from regraft.comparing import differences
from regraft.core.errors import RegraftError, some
from regraft.core.request import Port
from regraft.core.source import Selection
from regraft.core.staging import Stage
from regraft.core.text import counted
from regraft.core.weights import Weights

if TYPE_CHECKING:
    from regraft.comparing.sides import Side
    from regraft.graph.common import Graph
    from regraft.graph.preprocessing import Preprocessing

_UNWRITTEN = "nothing was written; without --verify the file is written unchecked"


def require_reader(to: str) -> None:
    """Refuse before any work if the output could not be read back."""
    if to == "torch-source" and importlib.util.find_spec("torch") is None:
        raise RegraftError(
            "--verify runs the generated source, and PyTorch is not installed",
            "install it (pip install 'regraft[torch]'), or leave --verify out",
        )


def check_weights(weights: Weights, stage: Stage) -> str:
    """Every tensor must come back with its name, shape, dtype and values. Returns a note that says so."""
    index = [path for path in stage.files if path.name.endswith(".index.json")]
    read = formats.open_model([stage.folder / "new" / (index or [stage.target])[0].name], Selection()).weights
    problems = [f"{name} is missing" for name in weights if name not in read]
    problems += [f"{name} is not the source's" for name in read if name not in weights and name not in read.bookkeeping]
    pairs = differences.compare(weights, read, [name for name in weights if name in read], 0, 0)
    problems += [f"{pair.name} has other {pair.status.removesuffix('s')}s" for pair in pairs if not pair.agrees]
    if problems:
        raise RegraftError(f"{stage.target}: it does not read back as it was written", *some(problems), _UNWRITTEN)
    return f"verified: {counted(len(pairs), 'tensor')} read back unchanged"


def check_graph(
    opened: Opened,
    stage: Stage,
    to: str,
    inputs: Mapping[str, Port],
    fetches: Sequence[str],
    steps: "Preprocessing | None",
) -> str:
    """Run the written graph beside the source, on noise for its `inputs`. Returns a note with the result."""
    from regraft.api.verifying import graph_side
    from regraft.comparing.findings import headline
    from regraft.comparing.sides import GraphSide
    from regraft.comparing.verification import Verification
    from regraft.graph.preprocessing import bake

    outputs = opened.survey(inputs, fetches).outputs

    def build(ports: Mapping[str, Port]) -> "Graph":
        graph = opened.build(ports, outputs, every=True)
        if steps is not None:
            bake(graph, steps, opened.framework)
        return graph

    try:
        path = stage.path()
        written = _module_side(path, inputs) if to == "torch-source" else graph_side(open_model([path]))
        findings, told = Verification(GraphSide(inputs, outputs, build), {}).against(written)
    except RegraftError as error:
        advice = "then `regraft verify --input FILE` can check it on a real input"
        lines = [line for line in error.args if "--input" not in line]
        raise RegraftError(f"{stage.target}: it could not be verified", *lines, _UNWRITTEN, advice) from error
    if findings.cause:
        summary = f"{stage.target}: it does not compute what the source does, which is a fault in regraft"
        raise RegraftError(summary, headline(findings), findings.cause.finding, _UNWRITTEN)
    return "; ".join([f"verified: read back and run on {told}, it {headline(findings)}", *findings.notes])


def _module_side(path: Path, inputs: Mapping[str, Port]) -> "Side":
    """The only code that this runs is what regraft has just generated."""
    from regraft.comparing.hooks import ModuleSide

    name = "_regraft_generated"
    spec = importlib.util.spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    assert spec and spec.loader
    source = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(source)
        return ModuleSide(source.load(), {each: inputs[each] for each in source.INPUTS})
    finally:
        del sys.modules[name]
