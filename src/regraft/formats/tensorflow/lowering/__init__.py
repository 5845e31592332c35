"""TensorFlow's front end. `flat_graph` makes one graph of a file, the driver walks it, and `ops` computes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError, nearest
from regraft.core.request import Blocker, Request, TensorSpec
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.core.text import bytes_text, shape_text
from regraft.formats.tensorflow import tensorflow_op
from regraft.formats.tensorflow.lowering import effects, list_ops, value_ops  # noqa: F401 (it registers its ops)
from regraft.formats.tensorflow.lowering.dilation import Dilations
from regraft.formats.tensorflow.lowering.flat_graph import FlatGraph
from regraft.formats.tensorflow.lowering.groups import check_groups
from regraft.formats.tensorflow.lowering.inlining import FUNCTIONAL, MAX_CALL_DEPTH, RENAMED
from regraft.formats.tensorflow.lowering.input_types import PLACEHOLDERS
from regraft.formats.tensorflow.lowering.likely_outputs import likely_outputs
from regraft.formats.tensorflow.lowering.state import variable_op
from regraft.formats.tensorflow.lowering.table_ops import compare_strings, is_string_comparison
from regraft.formats.tensorflow.ops.spectra import complex_arithmetic, is_complex_arithmetic
from regraft.formats.tensorflow.reading.network import FILL_LIMIT, VARIABLES, TensorFlowNetwork, parse_ref
from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value
from regraft.graph.passes.fusion import fuse
from regraft.lower.building import OpByOpFrontEnd, results_of
from regraft.lower.dataflow import STRUCTURAL, Pruned, Write
from regraft.lower.dataflow.list_writes import mark_uniform_writes, uniform_write
from regraft.lower.dataflow.tensor_lists import Item, TensorList
from regraft.lower.front_end import Obstacle, Plan, Updates
from regraft.lower.registry import Lowering, call
from regraft.lower.starting_values import starting_value

_REASONS = {
    **dict.fromkeys(["EagerPyFunc", "PyFunc", "PyFuncStateless"], "it calls Python code that is not in the file"),
    **dict.fromkeys(FUNCTIONAL, f"its function is missing, calls itself, or lies over {MAX_CALL_DEPTH} calls deep"),
    **dict.fromkeys(["StackPopV2", "StackPushV2", "StackV2", "TensorArrayGradV3"], "it is part of a loop's gradient"),
    **dict.fromkeys(
        ["StringToHashBucket", "StringToHashBucketFast", "StringToHashBucketStrong"],
        "it hashes the bytes of a string, as for a table's out-of-vocabulary buckets, and ONNX cannot read those",
    ),
    "XlaCallModule": "it holds a compiled StableHLO program, not TensorFlow ops",
}
_BY_DTYPE: tuple[tuple[Callable[..., bool], Lowering], ...] = (
    (is_complex_arithmetic, complex_arithmetic),
    (is_string_comparison, compare_strings),
)


class TensorFlowFrontEnd(OpByOpFrontEnd):
    registry = tensorflow_op
    has_control_flow = True
    checks = effects.CHECKS

    def __init__(self, source: Source, request: Request) -> None:
        super().__init__(source, request)
        assert isinstance(source.network, TensorFlowNetwork)
        source.network.require_decided(request.outputs)
        self._graph, self._dilations = FlatGraph.of(source.network), Dilations()
        # A signature whose inputs all have defaults would otherwise be a constant.
        defaults = () if request.inputs else self._graph.only_defaults
        self.nodes, self.inputs = self._graph.nodes, self._graph.inputs | dict.fromkeys(defaults, TensorSpec())

    @classmethod
    def op_names(cls) -> Collection[str]:
        return {*super().op_names(), *STRUCTURAL, *FUNCTIONAL, *RENAMED, *PLACEHOLDERS, *VARIABLES}

    def op_counts(self) -> Mapping[str, int]:
        return dict(self._graph.ops)

    def find(self, name: str, *, fed: bool) -> Ref | None:
        """A signature's names come before those of nodes, which `name:0` always means."""
        ours, theirs = self._graph.signature.inputs, self._graph.signature.outputs
        for keys in (ours, theirs) if fed else (theirs, ours):
            if name in keys:
                return self._graph.own(keys[name])
        ref = self._graph.own(parse_ref(name))
        return ref if ref.node in self.nodes else None

    def suggest(self, name: str) -> str:
        wanted, own = parse_ref(name).node, (node.name for node in self.nodes.values() if not node.added)
        known = [*self._graph.signature.inputs, *self._graph.signature.outputs, *own]
        endings = [other for other in known if other.endswith(f"/{wanted}")]
        return f"did you mean {endings[0]}?" if endings else nearest(wanted, known)

    def name_of_input(self, ref: Ref) -> str:
        return next((key for key, x in self._graph.signature.inputs.items() if self._graph.own(x) == ref), str(ref))

    def name_of(self, ref: Ref) -> str | None:
        is_own = ref.node in self.nodes and not self.nodes[ref.node].added
        return str(ref) if is_own and self.find(str(ref), fed=True) == ref else None

    def declared_type(self, ref: Ref) -> TensorSpec:
        return self._graph.declared_type(ref)

    def likely_type(self, ref: Ref) -> TensorSpec:
        return self._graph.likely_type(ref)

    def needed_inputs(self, named: Collection[Ref], read: Collection[Ref]) -> Iterable[Ref]:
        """A GraphDef's nodes are in no order, so the request's comes first."""
        return [*named, *super().needed_inputs(named, read)]

    def optional_inputs(self, plan: Plan) -> Iterable[Ref]:
        return [Ref(name) for name, node in plan.pruned.nodes.items() if node.op == "PlaceholderWithDefault"]

    def is_computed(self, ref: Ref) -> bool:
        node = self.nodes[ref.node]
        return node.op != "PlaceholderWithDefault" and not variable_op(node)

    def likely_outputs(self, fed: Collection[Ref]) -> Mapping[str, Ref]:
        served = {name: self._graph.own(ref) for name, ref in self._graph.signature.outputs.items()}
        return served or {str(ref): ref for ref in likely_outputs(self._graph, fed)}

    def updates(self, pruned: Pruned) -> Updates | None:
        names = (node.name for node in pruned.guards.order)
        return effects.updates(pruned, [x for x in names if self._graph.name_of_state(x) in self.request.carried])

    def refine(self, pruned: Pruned) -> Pruned:
        for ref in pruned.read:
            if ref.node in pruned.nodes and pruned.nodes[ref.node].op in PLACEHOLDERS:
                raise RegraftError(f"{ref.node} is a placeholder, and has no output {ref.slot}")
        return mark_uniform_writes(pruned)

    def obstacle(self, node: Node) -> Obstacle | None:
        found = super().obstacle(node)
        maker = self.nodes.get(node.inputs[0].node) if found and node.inputs else None
        if maker and node.op.startswith(f"{maker.op}:") and self.obstacle(maker):
            return None  # a later result of an op that is listed itself
        return found and found._replace(reason=_REASONS.get(node.op, found.reason))

    def other_blockers(self, pruned: Pruned) -> Iterable[Blocker]:
        return [*_hollow_constants(pruned), *list_ops.writes_outside_the_flow(pruned)]

    def build(self, plan: Plan) -> Graph:
        build = super().build
        graph = build(plan)
        declared = {name: self.likely_type(plan.inputs[name]) for name in plan.request.inputs}
        check_groups(graph, plan.request, declared, lambda request: build(replace(plan, request=request)))
        fuse(graph)
        return graph

    def apply(self, g: Builder, node: Node, inputs: Sequence[Item]) -> Sequence[Item | None]:
        if not list_ops.takes_lists(node.op) and any(isinstance(x, TensorList) for x in inputs):
            raise RegraftError("it is not supported on a list of tensors")
        lowering = next((own for fits, own in _BY_DTYPE if fits(g, node, *inputs)), self.lowerings[node.op])
        results = results_of(call(lowering, g, node, *inputs))
        dilated = self._dilations.improved(g, node, inputs, results)
        return results if dilated is None else [dilated]

    def write_of(self, node: Node) -> Write | None:
        return uniform_write(node)

    def state_input(self, g: Builder, variable: Ref) -> tuple[str, Value]:
        name, stored = self._graph.name_of_state(variable.node), self.nodes[variable.node].attrs.get("value")
        start = stored if isinstance(stored, Tensor) else starting_value(self, variable, name)
        return name, g.input(name, start.dtype, self._graph.state_shape(variable.node, start.shape), start)


def _hollow_constants(pruned: Pruned) -> Iterator[Blocker]:
    filled = sorted((node for node in pruned.nodes.values() if node.filled_bytes), key=lambda x: -x.filled_bytes)
    if sum(node.filled_bytes for node in filled) > FILL_LIMIT:
        largest: Tensor = filled[0].attrs["value"]
        yield Blocker(
            "Const",
            tuple(node.name for node in filled),
            f"it declares the huge shape {shape_text(largest.shape)}, but the file does not hold its values",
            f"at most {bytes_text(FILL_LIMIT)} of constants are filled in from repeated values",
        )
