"""The nodes that subgraphs are inlined into, and what one call of a subgraph knows while that is done."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.text import bytes_text, shape_text
from regraft.formats.tflite.network import FILL_LIMIT, Operator, Subgraph, TensorInfo
from regraft.graph.assembly import Namer

MAX_INLINED_NODES = 500_000


class Handle(NamedTuple):
    """A variable, a table, or one `column` of a table. Handles are followed before the run, and are never tensors."""

    name: str
    container: str = ""
    column: str = ""


Variable = Handle | TensorInfo
Operand = Ref | Handle


def misfit(op: Operator, reason: str) -> RegraftError:
    return RegraftError(f"{op.outputs[0].name} ({op.type}): {reason}" if op.outputs else f"{op.type}: {reason}")


def only_refs(operands: Iterable[Operand]) -> list[Ref]:
    return [x for x in operands if isinstance(x, Ref)]


def _lack_of_values(tensor: TensorInfo) -> str:
    """Why a tensor that no op makes cannot be a constant. A variable with no values is filled with zeros."""
    if tensor.dtype is None or (tensor.values is None and not tensor.is_variable and 0 not in tensor.allocated):
        return "no op makes it, and it has no values"
    if tensor.values is None and math.prod(tensor.allocated) * tensor.dtype.itemsize > FILL_LIMIT:
        return f"it is state of the huge shape {shape_text(tensor.allocated)}, which is over {bytes_text(FILL_LIMIT)}"
    return ""


class NodeTable:
    """
    named      the tensors that users can name. No other node takes one of their names.
    operators  the operator behind each ordinary node.
    tensors    what the file says of constants and variables.
    """

    def __init__(self, subgraphs: Sequence[Subgraph], main: Subgraph) -> None:
        self.subgraphs, self.named = subgraphs, {x for x in main.tensors if x.dtype is not None}
        self.nodes: dict[str, Node] = {}
        self.operators: dict[str, Operator] = {}
        self.tensors: dict[Ref, TensorInfo] = {}
        self.stored: dict[TensorInfo, Ref] = {}
        self.fresh = Namer(x.name for x in self.named)
        self._left = MAX_INLINED_NODES + sum(len(x.tensors) + len(x.operators) for x in subgraphs)

    def add(self, node: Node) -> Ref:
        self.spend(1)
        self.nodes[node.name] = node
        return Ref(node.name)

    def add_plumbing(self, wish: str, op: str, inputs: Sequence[Ref], control: Sequence[str] = (), **attrs: str) -> Ref:
        return self.add(Node(self.fresh(wish), op, tuple(inputs), tuple(control), attrs, added=True))

    def spend(self, count: int) -> None:
        self._left -= count
        if self._left < 0:
            raise RegraftError(f"the model's subgraphs expand to more than {MAX_INLINED_NODES:,} nodes")

    def constant(self, tensor: TensorInfo) -> Ref:
        """One node outside all branches and loops, however often the tensor's subgraph is called."""
        if tensor not in self.stored:
            name = tensor.name if tensor in self.named else self.fresh(tensor.name)
            problem = tuple(filter(None, [tensor.problem or _lack_of_values(tensor)]))
            self.stored[tensor] = self.add(Node(name, "Const", attrs={"value": tensor.values}, problem=problem))
            self.tensors[Ref(name)] = tensor
        return self.stored[tensor]

    def callee(self, op: Operator, role: str) -> Subgraph:
        index = op.options[f"{role}_subgraph_index"]
        if not isinstance(index, int) or not 0 <= index < len(self.subgraphs):
            raise misfit(op, f"it calls subgraph {index}, and the file has {len(self.subgraphs)}")
        return self.subgraphs[index]


@dataclass
class Scope:
    """`latest` has the present value of every variable, and `control` ties the call's nodes to their branch or loop."""

    table: NodeTable
    latest: dict[Variable, Ref]
    control: tuple[str, ...] = ()
    depth: int = 0
    operands: dict[TensorInfo, Operand] = field(default_factory=dict)

    def inner(self) -> "Scope":
        """For a call that always runs, and so assigns these very variables."""
        return Scope(self.table, self.latest, self.control, self.depth + 1)

    def branch(self, anchor: Ref, latest: Mapping[Variable, Ref]) -> "Scope":
        self.table.spend(len(latest))
        return Scope(self.table, dict(latest), (anchor.node,), self.depth + 1)

    def operand(self, tensor: TensorInfo) -> Operand:
        return self.latest.get(tensor) or self.operands.get(tensor) or self.table.constant(tensor)

    def arguments(self, op: Operator) -> list[Operand]:
        return [self.operand(x) for x in op.inputs if x is not None]

    def define(self, op: Operator, results: Sequence[Operand]) -> None:
        if len(results) != len(op.outputs):
            raise misfit(op, f"it has {len(op.outputs)} outputs, and gives {len(results)}")
        for tensor, result in zip(op.outputs, results, strict=True):
            if tensor in self.latest and isinstance(result, Ref):
                self.latest[tensor] = result
            elif tensor in self.operands or tensor in self.table.stored:
                raise misfit(op, f"it writes {tensor.name}, which has been written or read before")
            else:
                self.operands[tensor] = result

    def name(self, op: Operator, slot: int = 0) -> str:
        """Ops have no names, so a node takes that of an output."""
        if slot >= len(op.outputs):
            return self.table.fresh(op.type)
        tensor = op.outputs[slot]
        is_free = tensor in self.table.named and not self.depth and tensor not in self.latest
        return tensor.name if is_free else self.table.fresh(tensor.name)

    def result(self, op: Operator, slot: int, structural_op: str, *inputs: Ref) -> Ref:
        """A node of the driver's that stands for one output of `op`."""
        control = self.control if structural_op == "Identity" else ()
        return self.table.add(Node(self.name(op, slot), structural_op, inputs, control, original_op=op.type))
