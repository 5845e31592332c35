"""Run one step alone in ONNX Runtime, on any values."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.graph.common import Graph, Value, onnx_type
from regraft.runtime.session import Session
from regraft.runtime.tracing.step_graph import Step

_LEAST_SECONDS = 1.0
_SLOWER = 20  # how many times as long as the whole traced run one loop may take


class StepRunner:
    """One session serves all the steps of a kind, for their weights are fed like any other input.

    On values that it was not meant for, a while loop may never end. So a step with a body is stopped, with TimedOut,
    once it has taken far longer than `traced_seconds`, which is the time of the longest whole run.
    """

    def __init__(self, opsets: Mapping[str, int], ir_version: int, providers: Sequence[str] = ()) -> None:
        self._opsets, self._ir_version, self._providers = dict(opsets), ir_version, providers
        self._sessions: dict[Hashable, Session] = {}
        self.traced_seconds = 0.0

    def __call__(self, step: Step, arrays: Sequence[Array | None]) -> list[Array]:
        own = len(step.inputs) - step.captured
        names = [name if at >= own else f"input {at}" for at, name in enumerate(step.inputs)]
        feeds = {name: np.asarray(x, order="C") for name, x in zip(names, arrays, strict=True) if x is not None}
        settings = tuple((name, _hashable(value)) for name, value in step.attrs.items())
        types = tuple((name, array.dtype) for name, array in feeds.items())
        key = step.domain, step.op, settings, types, tuple(map(bool, step.outputs))
        if key not in self._sessions:
            inputs = {name: Value(name=name, type=ir.TensorType(onnx_type(dtype))) for name, dtype in types}
            self._sessions[key] = self._open(step, inputs, names[:own])
        seconds = max(_LEAST_SECONDS, _SLOWER * self.traced_seconds) if step.op in ("If", "Loop", "Scan") else None
        return list(self._sessions[key].run(feeds, seconds).values())

    def _open(self, step: Step, inputs: Mapping[str, Value], operands: Sequence[str]) -> Session:
        results = [Value(name=name and f"output {at}") for at, name in enumerate(step.outputs)]
        attrs = {name: value for name, value in step.attrs.items() if not isinstance(value, tuple | list) or value}
        node = ir.node(step.op, [inputs.get(name) for name in operands], attrs, domain=step.domain, outputs=results)
        main = ir.Graph(list(inputs.values()), [y for y in results if y.name], nodes=[node], opset_imports=self._opsets)
        graph = Graph(ir.Model(main, ir_version=self._ir_version), {}, unchanged=True)
        return Session(graph, self._providers, optimise=False, threads=1)


def _hashable(value: object) -> Hashable:
    if isinstance(value, list | tuple):
        return tuple(value)
    return value if isinstance(value, int | float | str) else id(value)
