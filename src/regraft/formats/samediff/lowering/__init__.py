"""Lower SameDiff graphs. Their control flow is TensorFlow 1's, and so are most of their ops, under other names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import partial

import regraft.formats.samediff.ops  # noqa: F401 (it fills the registry)
from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError, nearest
from regraft.core.request import Blocker, Request, Survey, TensorSpec
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.formats.samediff.lowering.nodes import Nodes
from regraft.formats.samediff.ops.tensor_arrays import write_of
from regraft.formats.samediff.schema import Kind, SameDiffNetwork
from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value
from regraft.graph.initialisers import role_by_name
from regraft.lower.dataflow import STRUCTURAL, Pruned, assertions, prune, walk
from regraft.lower.dataflow.regions import Regions
from regraft.lower.dataflow.tensor_lists import Item, TensorList
from regraft.lower.pins import cast_pin
from regraft.lower.registry import Lowering, samediff_op

_CHECKS = frozenset(["Assert", "check_numerics"])
_REMEDY = "fetch the tensors before it with --fetch, feed those after it with --input, or define it with --plugin"


class _Job:
    """A request, in terms of the nodes."""

    def __init__(self, source: Source, request: Request) -> None:
        assert isinstance(source.network, SameDiffNetwork)
        self.variables, self.request = source.network.variables, request
        self.lowerings = samediff_op.table(request.plugins) | assertions.LOWERINGS
        self.nodes = Nodes(source.network, self.lowerings)
        self.fed = {self._variable(name): name for name in request.inputs}
        pinned = {self._variable(name): pin for name, pin in request.pins.items()}
        self.pins = {name: cast_pin(name, pin, self.variables[name].dtype) for name, pin in pinned.items()}
        wanted = request.outputs or source.network.outputs or self.nodes.likely_outputs()
        self.outputs = {name: self._variable(name) for name in wanted}
        if not self.outputs:
            raise RegraftError("the graph has no results", "name a variable with --fetch")
        placeholders = (name for name, variable in self.variables.items() if variable.kind == Kind.PLACEHOLDER)
        refs = self.nodes.refs
        self.given = {refs[name]: name for name in (*placeholders, *self.fed, *self.pins)}
        pins = {refs[name]: pin for name, pin in self.pins.items()}
        self.pruned: Pruned = prune(self.nodes.nodes, [refs[name] for name in self.outputs.values()], self.given, pins)
        self.passed = self._add_assertions()

    def _add_assertions(self) -> Ref | None:
        """Returns the flag that needs them all. A cut goes past the inputs before it, and past their assertions."""
        plain, tracer = self.pruned, self.pruned.guards.tracer
        if not any(node.op in _CHECKS for node in plain.guards.order):
            return None
        named = {*self.fed, *self.pins}
        cut = any(self.variables[name].kind == Kind.RESULT for name in named)
        unfed = [ref for ref, name in self.given.items() if cut and ref not in plain.read and name not in named]
        regions = Regions(plain.guards)
        passed = assertions.all_passed(regions, assertions.checks_to_run(regions, _CHECKS, unfed))
        self.pruned = prune(regions.nodes, [*plain.outputs, passed], tracer.given, tracer.pins)
        return passed

    def _variable(self, name: str) -> str:
        """Imported graphs keep TensorFlow's names, where `op:0` is `op`."""
        found = next((own for own in (name, name.removesuffix(":0")) if own in self.variables), None)
        if found is None:
            raise RegraftError(f"the graph has no variable {name}", nearest(name, self.variables))
        return found

    @property
    def inputs(self) -> dict[str, str]:
        """The variables that are fed, under the request's spelling."""
        wanted = (name for ref, name in self.given.items() if ref in self.pruned.read or name in self.fed)
        return {self.fed.get(name, name): name for name in wanted if name not in self.pins}

    def declared(self, name: str) -> TensorSpec:
        """A scalar and an unknown rank may look alike, so what seems a scalar can be fed anything."""
        variable = self.variables[name]
        shape = (
            variable.shape if variable.kind == Kind.PLACEHOLDER or variable.tensor is None else variable.tensor.shape
        )
        return TensorSpec(None if shape == () and name in self.fed else shape, variable.dtype)


def survey(source: Source, request: Request) -> Survey:
    job = _Job(source, request)
    unknown: dict[str, list[str]] = defaultdict(list)
    for node in job.pruned.nodes.values():
        if node.op not in STRUCTURAL and node.op not in job.lowerings:
            unknown[node.op].append(node.name)
    return Survey(
        inputs={spelling: job.declared(name) for spelling, name in job.inputs.items()},
        outputs=tuple(job.outputs),
        ops=Counter(job.nodes.types),
        blockers=tuple(Blocker(op, tuple(names), "not supported", _REMEDY) for op, names in unknown.items()),
    )


def lower(source: Source, request: Request) -> Graph:
    job, g = _Job(source, request), Builder()
    refs, given = job.nodes.refs, {}
    for spelling, name in job.inputs.items():
        shape, declared = request.inputs.get(spelling, TensorSpec()).shape, job.declared(name)
        given[refs[name]] = g.input(spelling, job.variables[name].dtype, declared.shape if shape is None else shape)
    fed = set(given)
    given |= {refs[name]: g.constant(pin) for name, pin in job.pins.items()}
    values = walk(g, job.pruned, given, partial(_apply, job.lowerings), write_of)
    names = {ref: name for name, ref in refs.items()}
    g.names.update((names[ref], value) for ref, value in values.items() if ref in names)
    outputs = {spelling: values[refs[name]] for spelling, name in job.outputs.items()}
    if job.passed is not None:
        outputs = assertions.guard_outputs(g, outputs, values[job.passed])
    if request.every:
        wanted = {refs[name] for name in job.outputs.values()} | fed
        inner = [ref for ref in _dependent(job.pruned, fed, values) if ref in names and ref not in wanted]
        outputs = {names[ref]: values[ref] for ref in inner} | outputs
    return g.finish(outputs)


def _apply(lowerings: Mapping[str, Lowering], g: Builder, node: Node, *inputs: Item) -> list[Item | None]:
    """ND4J allocates a result in its declared type, whatever the op would give."""
    made = lowerings[node.op](g, node, *inputs)
    results = [made] if isinstance(made, Value | TensorList) else made
    declared = zip(results, node.attrs.get("dtypes", [None]), strict=False)
    return [g.cast(y, dtype) if isinstance(y, Value) and dtype is not None else y for y, dtype in declared]


def _dependent(pruned: Pruned, fed: set[Ref], refs: Iterable[Ref]) -> list[Ref]:
    """Those of `refs` that depend on an input. In a graph with no inputs, all that are computed."""
    found: set[str] = set()
    for name, node in pruned.nodes.items():
        if any(ref in fed or ref.node in found for ref in pruned.inputs[name]) or (not fed and node.op != "Const"):
            found.add(name)
    return [ref for ref in refs if ref.node in found]


@samediff_op("Const")
def stored(g: Builder, node: Node) -> Value:
    """Importers make constants of a frozen graph's weights, so an array of floats may be a parameter."""
    tensor: Tensor | None = node.attr("value")
    if tensor is None:
        raise RegraftError("the file holds no values for it", f"feed it with --input {node.name}=FILE")
    if tensor.dtype.kind == "f" and node.attr("trainable"):
        return g.weight(tensor, node.name, "parameter")
    is_weight = tensor.dtype.kind == "f" and tensor.size > 1
    return g.weight(tensor, node.name, role_by_name(node.name) if is_weight else "constant")
