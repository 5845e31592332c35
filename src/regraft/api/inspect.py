"""`regraft inspect`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack

from regraft.api.arguments import Pairs, Several, several, shapes_of
from regraft.api.entry_point import entry_point
from regraft.api.opened_model import Loading, ModelLike, Opened, open_model
from regraft.core import progress
from regraft.core.dtypes import Array, DType, dtype_name
from regraft.core.errors import RegraftError, nearest, some
from regraft.core.optimiser_state import is_optimiser_state
from regraft.core.repeats import folded
from regraft.core.request import Blocker, Shape, TensorSpec
from regraft.core.result import Result
from regraft.core.statistics import Statistics, statistics
from regraft.core.summary import Summary
from regraft.core.text import counted, shape_text
from regraft.core.weights import Weights

if TYPE_CHECKING:
    from regraft.graph.common import Graph

Kind = Literal["weight", "optimiser", "bookkeeping"]


@dataclass(frozen=True, slots=True)
class TensorInfo:
    name: str
    dtype: DType
    shape: tuple[int, ...]
    kind: Kind
    stats: Statistics | None = None
    values: Array | None = None


@dataclass
class Total:
    tensors: int = 0
    values: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class LayerInfo:
    """`shape` is that of the layer's result, and `parameters` counts the values of its weights."""

    name: str
    type: str
    shape: Shape | None
    parameters: int


@dataclass(frozen=True)
class GraphInfo:
    """If it is not `runnable`, either `blockers` lists ops, or `problem` is the refusal that a run would end in."""

    runnable: bool
    inputs: dict[str, TensorSpec] = field(default_factory=dict)
    optional_inputs: dict[str, TensorSpec] = field(default_factory=dict)
    outputs: dict[str, TensorSpec] = field(default_factory=dict)
    ops: dict[str, int] = field(default_factory=dict)
    layers: list[LayerInfo] = field(default_factory=list)
    blockers: list[Blocker] = field(default_factory=list)
    problem: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Inspection(Result):
    """`graph` is None for a file of weights alone, and when particular tensors were asked for."""

    format: str
    files: list[Path]
    facts: dict[str, str]
    totals: dict[Kind, Total]
    graph: GraphInfo | None
    tensors: list[TensorInfo]
    notes: list[str]

    def summary(self) -> Summary:
        total, graph = self.totals["weight"], self.graph
        lines = [f"{self.format}: {counted(total.tensors, 'tensor')}, {counted(total.values, 'value')}"]
        if graph:
            lines += (
                f"{side}: {', '.join(some(specs, 4))}" for side, specs in [("in", graph.inputs), ("out", graph.outputs)]
            )
            lines.append(f"{counted(len(graph.layers), 'layer')}; it can run" if graph.runnable else "it cannot run")
        rows = [(tensor.name, dtype_name(tensor.dtype), shape_text(tensor.shape)) for tensor in self.tensors]
        return Summary(lines, ("tensor", "dtype", "shape", ""), folded(rows))


@entry_point
def inspect(
    *paths: ModelLike,
    tensor: Several[str] = None,
    stats: bool = False,
    all: bool = False,
    fetch: Several[str] = None,
    shape: Pairs = None,
    **loading: Unpack[Loading],
) -> Inspection:
    """Describe a model: its format, tensors, inputs, outputs and layers, and whether it can run.

    paths   one file, a graph and its weights, or a `Model`.
    tensor  names of tensors whose values to read.
    stats   read every tensor, for its range, mean and deviation.
    all     changes only what the command prints: the result lists everything.
    fetch   tensors to take as the outputs.
    shape   shapes for inputs, as in `{"x": (None, 3)}`. Naming an inner tensor cuts the graph there.

    It also takes the options of `load`.
    """
    opened, chosen = open_model(paths, **loading), several(tensor)
    source = opened.source
    weights = source.weights
    for name in chosen:
        if name not in weights:
            raise RegraftError(f"{source.files[0]}: there is no tensor {name}", nearest(name, weights))
    kinds = {name: _kind(name, weights) for name in weights}
    totals: dict[Kind, Total] = {"weight": Total()}
    for name, values in weights.items():
        total = totals.setdefault(kinds[name], Total())
        total.tensors += 1
        total.values += values.size
        total.bytes += values.nbytes
    tensors = []
    with progress.task("reading", len(chosen or weights)) as advance:
        for name in chosen or weights:
            values = weights[name]
            figures, shown = statistics(values) if stats else None, values.numpy() if chosen else None
            tensors.append(TensorInfo(name, values.dtype, values.shape, kinds[name], figures, shown))
            advance(1)
    graph = None if source.network is None or chosen else graph_info(opened, shape, several(fetch))
    return Inspection(source.format, list(source.files), dict(source.facts), totals, graph, tensors, list(source.notes))


def _kind(name: str, weights: Weights) -> Kind:
    return "bookkeeping" if name in weights.bookkeeping else "optimiser" if is_optimiser_state(name) else "weight"


def graph_info(opened: Opened, shape: Pairs, fetches: tuple[str, ...]) -> GraphInfo:
    specs = opened.input_specs(shapes_of(shape), fetches)
    try:
        survey = opened.survey(specs, fetches)
    except RegraftError as error:
        if specs or fetches or opened.pins:
            raise
        return GraphInfo(False, problem=list(error.args))
    inputs, outputs = dict(survey.inputs), dict.fromkeys(survey.outputs, TensorSpec())
    layers, problem = [], []
    if not survey.blockers:
        try:
            graph = _folded(opened, specs, fetches)
            inputs = {name: graph.inputs.get(name, spec) for name, spec in inputs.items()}
            built = graph.outputs
            outputs, layers = {name: built[graph.renamed.get(name, name)] for name in outputs}, _layers(graph)
        except RegraftError as error:
            problem = [line for line in error.args if line]
    ops = dict(sorted(survey.ops.items(), key=lambda item: (-item[1], item[0])))
    runnable = not survey.blockers and not problem
    return GraphInfo(runnable, inputs, dict(survey.optional), outputs, ops, layers, list(survey.blockers), problem)


def _folded(opened: Opened, specs: dict[str, TensorSpec], fetches: tuple[str, ...]) -> "Graph":
    """An ONNX file reads better, and more of its shapes are known, once its shape arithmetic is folded."""
    from regraft.graph.passes.standard_opset import standardise

    graph = opened.build(specs, fetches, every=not opened.graphs.is_onnx)
    try:
        return standardise(graph)
    except RegraftError:
        return graph


def _layers(graph: "Graph") -> list[LayerInfo]:
    from regraft.graph.common import layer_of, origin_of, shape_of
    from regraft.graph.initialisers import tensor_of

    shapes: dict[tuple[str, str], Shape | None] = {}
    sizes: dict[tuple[str, str], dict[str, int]] = {}
    for node in graph.model.graph:
        layer = layer_of(node)
        if layer.type == "Identity" and node.op_type == "Identity":
            continue
        key = (layer.name, layer.type)
        shapes[key] = shape_of(node.outputs[0]) if node.outputs else None
        stored = {origin_of(x): tensor.size for x in node.inputs if x and (tensor := tensor_of(x)) is not None}
        sizes.setdefault(key, {}).update((o.name, size) for o, size in stored.items() if o.role != "constant")
    return [LayerInfo(*key, shape, sum(sizes[key].values())) for key, shape in shapes.items()]
