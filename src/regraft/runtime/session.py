"""One graph, open in ONNX Runtime."""

import json
import os
import re
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from regraft.core import progress
from regraft.core.dtypes import STRING, Array
from regraft.core.errors import RegraftError
from regraft.graph.common import GUARD_FAILED, Graph, layer_of
from regraft.graph.model_proto import refer, skeleton
from regraft.graph.passes.ort_workarounds import apply_workarounds
from regraft.graph.passes.ort_workarounds.scatter import combines_updates
from regraft.runtime import unsigned_products

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the library loads
import onnxruntime
from onnxruntime import InferenceSession, OrtValue, RunOptions, SessionOptions

onnxruntime.disable_telemetry_events()

_CPU = "CPUExecutionProvider"
_SILENT = 4  # for regraft's own sessions: the default log level belongs to the program that imports it


class TimedOut(RegraftError):
    """A run was stopped because it took too long."""


@dataclass(frozen=True)
class LayerTime:
    name: str
    type: str
    seconds: float


class Session:
    """`optimise=False` runs each node as it stands, which opens faster and fuses nothing. 0 `threads` is all."""

    def __init__(self, graph: Graph, providers: Sequence[str] = (), *, optimise: bool = True, threads: int = 0) -> None:
        self.graph = apply_workarounds(graph)
        self._providers = [_provider(name) for name in providers]
        options = SessionOptions()
        racing = any(map(combines_updates, self.graph.model.graph.all_nodes()))  # only an ONNX file's own graph can be
        options.intra_op_num_threads = 1 if racing else threads
        self._defaults = {name: tensor.numpy() for name, tensor in self.graph.defaults.items()}
        self._session, self._weights = self._open(options, optimise)

    def run(self, feeds: Mapping[str, Array], seconds: float | None = None) -> dict[str, Array]:
        """Every output of the graph. Feeds must have their inputs' dtypes; those that it does not take are ignored."""
        asked = {new: old for old, new in self.graph.renamed.items()}
        with _time_limit(seconds) as options, _refusing("the run failed"):
            results = self._session.run(None, _taken(self._session, {**self._defaults, **feeds}), options)
        names = (output.name for output in self._session.get_outputs())
        return {asked.get(name, name): _result(name, value) for name, value in zip(names, results, strict=True)}

    def require_providers(self) -> None:
        """Refuse if a provider that the user named has left every node to others. A graph may have no node at all."""
        parts = self._session.get_provider_graph_assignment_info() if self._providers else []
        idle = [name for name in self._providers if name not in {_CPU, *(part.ep_name for part in parts)}]
        if idle and parts:
            raise RegraftError(
                f"{idle[0]} can run no node of this graph, so all of it would run on another provider",
                "leave it out of --provider",
            )

    def profile(self, feeds: Mapping[str, Array]) -> list[LayerTime]:
        """Time by source layer, in the order of computing: the second of two runs, with nothing fused."""
        with tempfile.TemporaryDirectory() as folder:
            options = SessionOptions()
            options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
            session, _weights = self._open(options, optimise=False)
            with _refusing("the run failed"):
                for _ in range(2):
                    session.run(None, _taken(session, {**self._defaults, **feeds}))
            events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
        start = max(event["ts"] for event in events if event["name"] == "model_run")
        layers = {node.name: layer_of(node) for node in self.graph.model.graph}
        seconds: dict[tuple[str, str], float] = defaultdict(float)
        for event in events:
            layer = layers.get(event["name"].removesuffix("_kernel_time"))
            if layer is not None and event["cat"] == "Node" and event["ts"] >= start:
                seconds[layer.name, layer.type] += event["dur"] / 1e6
        return [LayerTime(name, kind, time) for (name, kind), time in seconds.items()]

    def _open(self, options: SessionOptions, optimise: bool) -> tuple[InferenceSession, list[OrtValue]]:
        """Big weights go in as arrays, past protobuf's limit of 2 GB. They must outlive the session."""
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _SILENT
        options.add_session_config_entry("session.record_ep_graph_assignment_info", str(int(bool(self._providers))))
        # A product with quantised weights would otherwise round its float input to 8 bits too.
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        model, stored = skeleton(self.graph)
        signed = unsigned_products.signed_factors(self.graph.model.graph, optimise) if self.graph.unchanged else set()
        if signed and _overflows():
            unsigned_products.make_unsigned(model.graph, signed)
        weights = []
        with progress.task("loading", sum(tensor.nbytes for _, tensor in stored)) as advance:
            for header, tensor in stored:
                array = np.ascontiguousarray(tensor.numpy()).view(f"u{min(tensor.dtype.itemsize, 8)}")
                weights.append(OrtValue.ortvalue_from_numpy_with_onnx_type(array, header.data_type))
                model.graph.initializer.append(refer(header, "memory", 0, tensor.nbytes))
                advance(tensor.nbytes)
            if stored:
                options.add_external_initializers([header.name for header, _ in stored], weights)
            # TensorFloat-32, CUDA's default, keeps 10 bits of each float32.
            chosen = [(name, {"use_tf32": "0"} if name.startswith("CUDA") else {}) for name in self._providers]
            with _refusing("ONNX Runtime cannot run this graph"):
                session = InferenceSession(
                    model.SerializeToString(), options, chosen or [(_CPU, {})], enable_fallback=False
                )
        if failed := [name for name in self._providers if name not in session.get_providers()]:
            raise RegraftError(f"{failed[0]} is installed but did not start", "check its driver and its libraries")
        return session, weights


def check_loads(model: onnx.ModelProto) -> None:
    options = SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = _SILENT, 1
    with _refusing("ONNX Runtime cannot run this graph"):
        InferenceSession(model.SerializeToString(), options, [_CPU], enable_fallback=False)


@cache
def _overflows() -> bool:
    options = SessionOptions()
    options.intra_op_num_threads = 1
    probe = InferenceSession(onnx.parser.parse_model(unsigned_products.PROBE).SerializeToString(), options, [_CPU])
    return bool(probe.run(None, unsigned_products.PROBE_INPUTS)[0] != unsigned_products.PROBE_RESULT)


def _provider(name: str) -> str:
    available = onnxruntime.get_available_providers()
    for full in available:
        if name.lower() in (full.lower(), full.lower().removesuffix("executionprovider")):
            return str(full)
    raise RegraftError(
        f"this ONNX Runtime has no provider {name}",
        f"it has: {', '.join(available)}",
        *_why_no_provider(),
    )


def _why_no_provider() -> list[str]:
    """Every build installs into one folder, so the CPU build that regraft depends on overwrites an earlier one."""
    from importlib import metadata

    builds = sorted(set(metadata.packages_distributions().get("onnxruntime", ())))
    if "onnxruntime" in builds and (others := [build for build in builds if build != "onnxruntime"]):
        return [
            f"{others[0]} is installed, but pip has put the CPU package onnxruntime over its files",
            f"to mend that: pip uninstall -y {' '.join(builds)} && pip install {others[0]}",
        ]
    if builds == ["onnxruntime"]:
        return ["for CUDA, replace this build: pip uninstall -y onnxruntime && pip install onnxruntime-gpu"]
    return ["other providers come with other builds of ONNX Runtime"]


def _taken(session: InferenceSession, feeds: Mapping[str, Array]) -> dict[str, Array]:
    taken = {spec.name: feeds[spec.name] for spec in session.get_inputs()}
    taken |= {spec.name: feeds[spec.name] for spec in session.get_overridable_initializers() if spec.name in feeds}
    return {name: _as_text(x) if x.dtype == STRING else x for name, x in taken.items()}


def _as_text(strings: Array) -> Array:
    """ONNX Runtime takes strings only as `str`."""
    words = [word.decode() if isinstance(word, bytes) else word for word in strings.flat]
    return np.array(words, STRING).reshape(strings.shape)


def _result(name: str, value: object) -> Array:
    if not isinstance(value, np.ndarray):
        raise RegraftError(f"{name} is a list or a map, not a tensor", "fetch the tensors that it is made from")
    return value


@contextmanager
def _time_limit(seconds: float | None) -> Iterator[RunOptions]:
    options = RunOptions()
    options.log_severity_level = _SILENT
    timer = threading.Timer(seconds or 0, setattr, (options, "terminate", True))
    if seconds is not None:
        timer.start()
    try:
        yield options
    except RegraftError as error:
        if options.terminate:
            raise TimedOut(f"the run was stopped after {seconds:g} s") from error
        raise
    finally:
        timer.cancel()


@contextmanager
def _refusing(summary: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors have no common base
        if check := re.search(f"Name:'((?:(?!Name:').)*{GUARD_FAILED}.*?)' Status Message", str(error), re.DOTALL):
            raise RegraftError(summary, check[1]) from error
        reason = re.sub(
            r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ .*?\)( const)?( \[with .*?\])? ", "", str(error)
        )
        raise RegraftError(summary, " ".join(reason.split())[:600]) from error
