"""`convert --verify` for a graph: read back what was written, and check it against the source before it is published.

This proves that the file holds what regraft meant to write. Both sides are regraft's reading of the source, so it
cannot prove that reading right: for that, `verify` against activations from the source's own framework.
"""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

from regraft.api.conversion import Verified
from regraft.api.opened_model import Opened, open_model
from regraft.core.dtypes import Array
from regraft.core.errors import UNWRITTEN, RegraftError
from regraft.core.request import TensorSpec, specs_of
from regraft.core.staging import Stage
from regraft.core.text import counted

if TYPE_CHECKING:
    from regraft.comparing.verdict.verification import Conclusion
    from regraft.graph.common import Graph
    from regraft.graph.passes.edges import Edges
    from regraft.graph.passes.preprocessing import Preprocessing


def require_torch() -> None:
    """Refuse before any work if the output could not be read back."""
    if importlib.util.find_spec("torch") is None:
        raise RegraftError(
            "--verify runs the generated source, and PyTorch is not installed",
            "install it (pip install torch), or leave --verify out",
        )


@dataclass(frozen=True)
class Readback:
    """`stage` holds what was written from `graph`. If that `is_module`, it is run: regraft has just made it.

    The source is given the same `edges`, and nothing else that the options changed. `is_rounded` is for float16.
    """

    opened: Opened
    stage: Stage
    is_module: bool
    graph: "Graph"
    fetches: Sequence[str]
    steps: "Preprocessing | None"
    edges: "Edges"
    is_rounded: bool

    def check(self) -> Verified:
        """Run the file that was written from `graph` beside the source, on noise."""
        from regraft.api.state_readback import CALLS
        from regraft.comparing.findings import headline

        try:
            outcome = self._first_calls()
            findings = outcome.findings
            later = self._error_over_calls(outcome.arrays) if findings.agrees and self.graph.state else 0.0
            measured = self._float_form(outcome) if findings.agrees else []
        except RegraftError as error:
            advice = "then `regraft verify --input FILE` can check it on a real input"
            lines = [line for line in error.args if "--input" not in line]
            raise RegraftError(f"{self.stage.target}: it could not be verified", *lines, UNWRITTEN, advice) from error
        reason = "perhaps since float16 is too coarse for it" if self.is_rounded else "which is a fault in regraft"
        summary = f"{self.stage.target}: it does not compute what the source does, {reason}"
        if findings.cause:
            raise RegraftError(summary, headline(findings), findings.cause.finding, f"on {outcome.input}", UNWRITTEN)
        if later > findings.tolerance:
            drift = f"with its state carried from call to call, the error is {later:.1e}"
            raise RegraftError(summary, drift, UNWRITTEN)
        tried = outcome.tried + [f"{CALLS} calls in a row, with the state carried over"] * bool(self.graph.state)
        told = f"verified: read back and run on {counted(len(tried), 'input')}, it {headline(findings)}"
        worst = max(later, *(pair.error or 0.0 for pair in findings.outputs))
        return Verified(worst, findings.tolerance, tried, "; ".join([told, *findings.notes, *measured]))

    def _float_form(self, outcome: "Conclusion") -> list[str]:
        from regraft.api.float_form import distance_note

        if not self.opened.dequantised:
            return []
        return [distance_note(self.opened, self.edges.in_source(specs_of(outcome.arrays)), self.fetches, {})]

    def _first_calls(self) -> "Conclusion":
        from regraft.api.sides import graph_side, module_side
        from regraft.comparing.verdict.verification import Verification
        from regraft.runtime.tracing.tracers import GraphTracer

        inputs = self.graph.inputs
        results = list(self.graph.results) if self.graph.state else []
        path = self.stage.path()
        written = module_side(path) if self.is_module else graph_side(open_model([path]), None, results)
        source = GraphTracer(inputs, self._outputs, partial(self._source, every=True), with_state=False)
        declared = self.opened.survey(self.edges.in_source(dict.fromkeys(inputs, TensorSpec())), self.fetches).inputs
        return Verification(source, declared=self.edges.as_written(declared)).against(written)

    def _error_over_calls(self, arrays: Mapping[str, Array]) -> float:
        from regraft.api import state_readback as calls

        source = self._source(specs_of(arrays), every=False)
        path = self.stage.path()
        written = calls.module_calls(path) if self.is_module else calls.file_calls(path, self.graph)
        return calls.error_over_calls(calls.graph_calls(source, source), written, arrays)

    @cached_property
    def _outputs(self) -> Sequence[str]:
        return self.opened.survey(self.edges.in_source(self.graph.inputs), self.fetches).outputs

    def _source(self, specs: Mapping[str, TensorSpec], every: bool) -> "Graph":
        from regraft.graph.passes.preprocessing import bake

        source = self.opened.build(self.edges.in_source(specs), self._outputs, every=every)
        if self.steps is not None:
            bake(source, self.steps, self.opened.channels)
        written = {name: self.edges.name(source.renamed.get(name, name)) for name in self._outputs}
        self.edges.apply(source)
        source.renamed = {name: new for name, new in written.items() if new != name}
        return source
