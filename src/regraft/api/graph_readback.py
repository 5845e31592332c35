"""`convert --verify` for a graph: read back what was written, and check it against the source before it is published.

This proves that the file holds what regraft meant to write. Both sides are regraft's reading of the source, so it
cannot prove that reading right: for that, `verify` against activations from the source's own framework.
"""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.api.opened_model import Opened, open_model
from regraft.core.dtypes import Array
from regraft.core.errors import UNWRITTEN, RegraftError
from regraft.core.request import TensorSpec
from regraft.core.result import NOT_IN_JSON
from regraft.core.staging import Stage
from regraft.core.text import counted

if TYPE_CHECKING:
    from regraft.comparing.verdict.verification import Conclusion
    from regraft.graph.common import Graph
    from regraft.graph.passes.preprocessing import Preprocessing


@dataclass(frozen=True)
class Verified:
    """The outputs agreed on each input in `tried`. `error` is their largest on the first, and over calls with state."""

    error: float
    tolerance: float
    tried: list[str]
    note: str = field(metadata=NOT_IN_JSON)


def require_reader(to: str) -> None:
    """Refuse before any work if the output could not be read back."""
    if to == "torch-source" and importlib.util.find_spec("torch") is None:
        raise RegraftError(
            "--verify runs the generated source, and PyTorch is not installed",
            "install it (pip install 'regraft[torch]'), or leave --verify out",
        )


def check_graph(
    opened: Opened, stage: Stage, to: str, graph: "Graph", fetches: Sequence[str], steps: "Preprocessing | None"
) -> Verified:
    """Run the file that was written from `graph` beside the source, on noise."""
    from regraft.api.state_readback import CALLS
    from regraft.comparing.findings import headline

    readback = _Readback(opened, stage.path(), to == "torch-source", graph, fetches, steps)
    try:
        outcome = readback.first_calls()
        findings = outcome.findings
        later = readback.error_over_calls(outcome.arrays) if findings.agrees and graph.state else 0.0
    except RegraftError as error:
        advice = "then `regraft verify --input FILE` can check it on a real input"
        lines = [line for line in error.args if "--input" not in line]
        raise RegraftError(f"{stage.target}: it could not be verified", *lines, UNWRITTEN, advice) from error
    summary = f"{stage.target}: it does not compute what the source does, which is a fault in regraft"
    if findings.cause:
        raise RegraftError(summary, headline(findings), findings.cause.finding, f"on {outcome.input}", UNWRITTEN)
    if later > findings.tolerance:
        raise RegraftError(summary, f"with its state carried from call to call, the error is {later:.1e}", UNWRITTEN)
    tried = outcome.tried + [f"{CALLS} calls in a row, with the state carried over"] * bool(graph.state)
    told = f"verified: read back and run on {counted(len(tried), 'input')}, it {headline(findings)}"
    worst = max(later, *(pair.error or 0.0 for pair in findings.outputs))
    return Verified(worst, findings.tolerance, tried, "; ".join([told, *findings.notes]))


@dataclass(frozen=True)
class _Readback:
    """`path` was written from `graph`. PyTorch source `is_module`, and is run, as regraft has just made it."""

    opened: Opened
    path: Path
    is_module: bool
    graph: "Graph"
    fetches: Sequence[str]
    steps: "Preprocessing | None"

    def first_calls(self) -> "Conclusion":
        from regraft.api.sides import graph_side, module_side
        from regraft.comparing.verdict.verification import Verification
        from regraft.runtime.tracing.tracers import GraphTracer

        inputs = self.graph.inputs
        results = list(self.graph.results) if self.graph.state else []
        written = module_side(self.path) if self.is_module else graph_side(open_model([self.path]), None, results)
        source = GraphTracer(inputs, self._outputs, partial(self._source, every=True), with_state=False)
        declared = self.opened.survey(dict.fromkeys(inputs, TensorSpec()), self.fetches).inputs
        return Verification(source, declared=declared).against(written)

    def error_over_calls(self, arrays: Mapping[str, Array]) -> float:
        from regraft.api import state_readback as calls

        source = self._source({name: TensorSpec(x.shape, x.dtype) for name, x in arrays.items()}, every=False)
        written = calls.module_calls(self.path) if self.is_module else calls.file_calls(self.path, self.graph)
        return calls.error_over_calls(calls.graph_calls(source, source), written, arrays)

    @cached_property
    def _outputs(self) -> Sequence[str]:
        return self.opened.survey(self.graph.inputs, self.fetches).outputs

    def _source(self, ports: Mapping[str, TensorSpec], every: bool) -> "Graph":
        from regraft.graph.passes.preprocessing import bake

        source = self.opened.build(ports, self._outputs, every=every)
        if self.steps is not None:
            bake(source, self.steps, self.opened.framework)
        return source
