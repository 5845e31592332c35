"""SameDiff's front end. Its control flow is TensorFlow 1's, under other names."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.request import Request, TensorSpec
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.formats.samediff import samediff_op
from regraft.formats.samediff.lowering.nodes import Nodes
from regraft.formats.samediff.ops.tensor_arrays import write_of
from regraft.formats.samediff.schema import Kind, SameDiffNetwork
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.initialisers import role_by_name
from regraft.lower.building import OpByOpFrontEnd
from regraft.lower.dataflow import Write
from regraft.lower.dataflow.tensor_lists import Item
from regraft.lower.registry import is_built_in

_ARGUMENTS = ("ints", "floats", "bools", "dimensions")


class SameDiffFrontEnd(OpByOpFrontEnd):
    registry = samediff_op
    noun = "variable"
    has_control_flow = True
    checks = frozenset(["Assert", "check_numerics"])

    def __init__(self, source: Source, request: Request) -> None:
        super().__init__(source, request)
        assert isinstance(source.network, SameDiffNetwork)
        self._network, self._graph = source.network, Nodes(source.network, self.lowerings)
        self.nodes, self.names = self._graph.nodes, self._graph.refs
        placeholders = (x for x in source.network.variables.values() if x.kind == Kind.PLACEHOLDER)
        self.inputs = {self.names[x.name]: TensorSpec(x.shape, x.dtype) for x in placeholders}
        self._fed = {self.find(name, fed=True) for name in request.inputs}

    def op_counts(self) -> Mapping[str, int]:
        return Counter(self._graph.types)

    def find(self, name: str, *, fed: bool) -> Ref | None:
        """Imported graphs keep TensorFlow's names, where `op:0` is `op`."""
        return self.names.get(name) or self.names.get(name.removesuffix(":0"))

    def declared_type(self, ref: Ref) -> TensorSpec:
        """A scalar and an unknown rank may look alike, so what seems a scalar can be fed anything."""
        variable = self._network.variables[self.name_of_input(ref)]
        shape = variable.shape if ref in self.inputs or variable.tensor is None else variable.tensor.shape
        return TensorSpec(None if shape == () and ref in self._fed else shape, variable.dtype)

    def likely_outputs(self, fed: Collection[Ref]) -> Mapping[str, Ref]:
        return {name: self.names[name] for name in self._network.outputs or self._graph.likely_outputs()}

    def apply(self, g: Builder, node: Node, inputs: Sequence[Item]) -> Sequence[Item | None]:
        """ND4J allocates a result in its declared type, whatever the op would give."""
        declared = zip(super().apply(g, node, inputs), node.attr("dtypes", [None]), strict=False)
        return [g.cast(y, dtype) if isinstance(y, Value) and dtype is not None else y for y, dtype in declared]

    def attributes(self, node: Node) -> Mapping[str, object]:
        """Each argument that is not zero, as in `ints.0`. A plugin is the judge of its own."""
        if not is_built_in(self.lowerings[node.op]):
            return {}
        return {f"{kind}.{place}": x for kind in _ARGUMENTS for place, x in enumerate(node.attrs.get(kind, ())) if x}

    def write_of(self, node: Node) -> Write | None:
        return write_of(node)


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
