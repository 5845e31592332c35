"""What an ONNX file tells its callers, and building its graph again would lose."""

from collections.abc import Mapping
from dataclasses import dataclass

from regraft.core.errors import some
from regraft.core.request import TensorSpec
from regraft.graph.common import OPSET, Graph, Value, spec_of
from regraft.graph.initialisers import tensor_of
from regraft.graph.passes.axis_names import set_axis_name
from regraft.graph.passes.edges import Edges

_WEIGHTED = frozenset("BatchNormalization Conv ConvTranspose Gemm InstanceNormalization MatMul PRelu".split())
_INVENTED = "unk__"  # how ONNX's inference begins the names that it gives to sizes


@dataclass(frozen=True)
class OnnxInterface:
    opset: int
    edges: Mapping[str, TensorSpec]
    metadata: Mapping[str, str]
    doc_string: str | None

    @classmethod
    def of(cls, graph: Graph) -> "OnnxInterface":
        model = graph.model
        edges = {x.name or "": spec_of(x) for x in (*model.graph.inputs, *model.graph.outputs)}
        return cls(model.opset_imports.get("", OPSET), edges, dict(model.metadata_props), model.doc_string)

    def restore(self, graph: Graph, edges: Edges) -> None:
        """Axes get the file's names again. One that had none there takes that of the input's axis that it equals."""
        model, specs = graph.model, edges.as_written(self.edges)
        model.metadata_props.update(self.metadata)
        model.doc_string = self.doc_string
        of_inputs: dict[str, str] = {}
        for value in (*model.graph.inputs, *model.graph.outputs):
            given = dict(enumerate(specs.get(value.name or "", TensorSpec()).axis_names))
            for axis, own in enumerate(spec_of(value).axis_names):
                name = given.get(axis, "")
                name = of_inputs.get(own, own) if not name or name.startswith(_INVENTED) else name
                if own:
                    of_inputs.setdefault(own, name)
                    set_axis_name(value, axis, name)


def open_defaults(graph: Graph, *, keep_weights: bool) -> list[str]:
    """Make inputs of the initialisers that a caller may override, so that they still are once the graph is rebuilt.

    With `keep_weights`, those that are only weights of layers stay initialisers, to be folded. Returns a note on them.
    """
    main, fixed = graph.model.graph, []
    for value in graph.overridable:
        if keep_weights and _is_weight(value):
            fixed.append(value.name or "")
            continue
        del main.initializers[value.name or ""]
        value.meta["default"], value.const_value = tensor_of(value), None
        main.inputs.append(value)
    graph.overridable = []
    if not fixed:
        return []
    return [f"these weights can no longer be fed, since they may be folded: {', '.join(some(fixed, 3))}"]


def _is_weight(value: Value) -> bool:
    return bool(value.uses()) and all(node.op_type in _WEIGHTED and position > 0 for node, position in value.uses())
