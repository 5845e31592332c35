"""The one graph that every source is lowered to, and that everything downstream reads.

It is an ONNX model, with stamps that keep what lowering would lose: which layer of the source each node stands for,
and what each initialiser was.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import onnx_ir as ir

from regraft.core.dtypes import STRING, DType
from regraft.core.errors import RegraftError
from regraft.core.request import Shape, TensorSpec
from regraft.core.tensor import Tensor
from regraft.core.transforms import Unary

OPSET = 18
IR_VERSION = 8
GUARD = "Guard"  # regraft's own op: it hands on its first input, and stops the run unless its second is true
GUARD_FAILED = " stops the run: "  # in a node's name, which is all that ONNX Runtime tells of a node that fails

Value = ir.Value
Role = Literal["parameter", "statistic", "constant"]
Attributes = dict[str, Any]  # of an ONNX node, whose op tells the type of each


class Hints(TypedDict, total=False):
    """What a source's op promises and ONNX's does not. `passes/ort_workarounds` reads most."""

    module: str  # the path of the PyTorch module that it was exported from, for a writer that names layers
    keeps_nan: bool  # a maximum or a minimum is NaN if any of its terms is
    skips_nan: bool  # a search or a pool ignores NaN
    refuses_negative: bool  # a negative index stops the run
    plain_gate: bool  # a sigmoid that only feeds layers need not keep the digits of its smallest results
    short_erfc: bool  # its 1 - erf(x) stands for erfc(x)
    integer_kernels: bool  # the layer is meant to run on the levels of its quantised inputs
    float32_coordinates: bool  # a resize multiplies each cell's number by one float32 scale


@dataclass(frozen=True, eq=False)
class SourceLayer:
    """A layer or op of the source."""

    name: str
    type: str
    hints: Hints = field(default_factory=Hints)


@dataclass(frozen=True)
class Origin:
    """A tensor of the source: its name and `shape` there, what it is for, and the `steps` that it has taken since.

    A TensorFlow variable has its name in the graph, which need not be its key in the checkpoint.
    """

    name: str
    role: Role
    shape: tuple[int, ...] = ()
    steps: tuple[Unary, ...] = ()

    def then(self, *steps: Unary) -> "Origin":
        return Origin(self.name, self.role, self.shape, self.steps + steps)


@dataclass
class Graph:
    """The model's inputs and outputs have the source's names, layouts and dtypes.

    names     source names to values, for the tensors that the model still computes in the source's layout.
    renamed   outputs that had to take another name, because an input has theirs (Caffe's in-place layers do that).
    unchanged the model is an ONNX file's own, at its own opset, with no stamps.
    state     for each value that the model keeps between calls, its input and the output to feed there next time.
    overridable  initialisers that the ONNX file lists as inputs too. They count as weights until it is written again.
    """

    model: ir.Model
    names: dict[str, Value]
    renamed: dict[str, str] = field(default_factory=dict)
    unchanged: bool = False
    state: dict[str, str] = field(default_factory=dict)
    overridable: list[Value] = field(default_factory=list)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        """Those that must be fed."""
        return {value.name or "": spec_of(value) for value in self.model.graph.inputs if is_required(value)}

    @property
    def defaults(self) -> dict[str, Tensor]:
        """The inputs that may be left out, such as state, and what they then hold."""
        return {x.name or "": default for x in self.model.graph.inputs if (default := default_of(x)) is not None}

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return {value.name or "": spec_of(value) for value in self.model.graph.outputs}

    @property
    def results(self) -> dict[str, TensorSpec]:
        """The outputs, without those that only hand on state."""
        return {name: spec for name, spec in self.outputs.items() if name not in self.state.values()}

    @property
    def notes(self) -> list[str]:
        """What the user must know about its results."""
        drawing = (layer_of(node).name for node in self.model.graph.all_nodes() if node.op_type.startswith("Random"))
        first = None if self.unchanged else next(drawing, None)
        return [f"{first} draws random numbers, which are not the source's, whatever its seeds"] if first else []


def layer_of(node: ir.Node) -> SourceLayer:
    return node.meta.get("layer") or SourceLayer(node.name or "", node.op_type)


def origin_of(value: Value) -> Origin:
    return value.meta.get("origin") or Origin(value.name or "", "constant")


def default_of(value: Value) -> Tensor | None:
    default: Tensor | None = value.meta.get("default")
    return default


def is_required(value: Value) -> bool:
    """Whether an input must be fed."""
    return value.const_value is None and default_of(value) is None


def is_read(value: Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def made_by(value: Value | None, *ops: str) -> ir.Node | None:
    """The node that makes `value`, if it is one of these ops."""
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in ops else None


def argument_of(value: Value | None, *ops: str) -> Value | None:
    """The first input of that node."""
    node = made_by(value, *ops)
    return None if node is None else node.inputs[0]


def typed_like(value: Value) -> Value:
    return Value(type=value.type, shape=None if value.shape is None else value.shape.copy())


def shape_of(value: Value) -> Shape | None:
    """None for an unknown rank, and for each size that is dynamic."""
    return None if value.shape is None else tuple(size if isinstance(size, int) else None for size in value.shape)


def dtype_of(value: Value) -> DType:
    if not value.dtype:
        raise RegraftError(f"{value.name or 'a value'} is not a tensor of a known type")
    return STRING if value.dtype == ir.DataType.STRING else value.dtype.numpy()


def spec_of(value: Value) -> TensorSpec:
    names = tuple("" if isinstance(size, int) else size.value or "" for size in value.shape or ())
    return TensorSpec(shape_of(value), None if value.dtype is None else dtype_of(value), names)


def static_shape(value: Value) -> tuple[int, ...] | None:
    """The shape of a tensor, if every size is known."""
    shape = shape_of(value)
    if shape is None or None in shape or not isinstance(value.type, ir.TensorType):
        return None
    return tuple(size or 0 for size in shape)


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [attr.value for attr in node.attributes.values() if attr.type == ir.AttributeType.GRAPH]


def values_in(graph: ir.Graph) -> set[Value]:
    """Its inputs, its initialisers and what its nodes make, with those of its subgraphs."""
    given = {x for each in (graph, *graph.subgraphs()) for x in (*each.inputs, *each.initializers.values())}
    return given | {y for node in graph.all_nodes() for y in node.outputs}


def attributes_of(node: ir.Node) -> Attributes:
    return {name: attr.value for name, attr in node.attributes.items()}


def onnx_type(dtype: DType) -> ir.DataType:
    return ir.DataType.STRING if dtype == STRING else ir.DataType.from_numpy(dtype)
