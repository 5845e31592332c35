"""`convert --verify` for a graph: read back what was written, and check it against the source before it is published.

This proves that the file holds what regraft meant to write. Both sides are regraft's reading of the source, so it
cannot prove that reading right: for that, `verify` against activations from the source's own framework.
"""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from regraft.api.opening import Opened, open_model
from regraft.core.errors import UNWRITTEN, RegraftError
from regraft.core.request import Port
from regraft.core.staging import Stage

if TYPE_CHECKING:
    from regraft.graph.common import Graph
    from regraft.graph.preprocessing import Preprocessing


def require_reader(to: str) -> None:
    """Refuse before any work if the output could not be read back."""
    if to == "torch-source" and importlib.util.find_spec("torch") is None:
        raise RegraftError(
            "--verify runs the generated source, and PyTorch is not installed",
            "install it (pip install 'regraft[torch]'), or leave --verify out",
        )


def check_graph(
    opened: Opened,
    stage: Stage,
    to: str,
    inputs: Mapping[str, Port],
    fetches: Sequence[str],
    steps: "Preprocessing | None",
) -> str:
    """Run the written graph beside the source, on noise for its `inputs`. Returns a note with the result."""
    from regraft.api.sides import graph_side, module_side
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
        written = module_side(path) if to == "torch-source" else graph_side(open_model([path]))
        outcome = Verification(GraphSide(inputs, outputs, build)).against(written)
        findings, told = outcome.findings, outcome.input
    except RegraftError as error:
        advice = "then `regraft verify --input FILE` can check it on a real input"
        lines = [line for line in error.args if "--input" not in line]
        raise RegraftError(f"{stage.target}: it could not be verified", *lines, UNWRITTEN, advice) from error
    if findings.cause:
        summary = f"{stage.target}: it does not compute what the source does, which is a fault in regraft"
        raise RegraftError(summary, headline(findings), findings.cause.finding, UNWRITTEN)
    return "; ".join([f"verified: read back and run on {told}, it {headline(findings)}", *findings.notes])
