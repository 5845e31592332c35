"""Walk the common graph, write each node, and gather every one that cannot be written."""

from collections import ChainMap, defaultdict
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import dtype_name
from regraft.core.errors import RegraftError, some
from regraft.core.op_tables import import_modules
from regraft.core.tensor import Tensor
from regraft.core.text import counted, shape_text
from regraft.formats.samediff.schema import Kind
from regraft.formats.samediff.writing.program import FIX_THE_INPUTS, LONGEST_TABLE, OpCall, Program, Var
from regraft.formats.samediff.writing.registry import WRITERS, OnnxNode
from regraft.graph.common import Graph, Value, default_of, dtype_of, is_read, is_required, layer_of, shape_of
from regraft.graph.initialisers import is_trained, tensor_of
from regraft.graph.known_values import KnownValues

import_modules(f"{__package__}.ops")

Scope = ChainMap[Value, Var]

_LOADABLE = frozenset("bool float16 float32 float64 int8 int16 int32 int64 uint8".split())
_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_IGNORE_EMPTY_INPUTS = frozenset(["Concat", "ConstantOfShape", "Expand", "If", "Reshape", "Resize", "Squeeze"])
_TABULATED = frozenset(["AveragePool", "GatherElements", "OneHot", "Pad", "Range", "Resize", "Trilu"])


def translate(graph: Graph) -> tuple[dict[str, Var], list[OpCall], dict[str, Var]]:
    """The placeholders, the steps and the outputs."""
    main, translator = graph.model.graph, _Translator()
    scope: Scope = ChainMap()
    for value in main.inputs:
        if is_required(value):
            scope[value] = Var(value.name or "", Kind.PLACEHOLDER, dtype_of(value), shape_of(value))
    inputs = {x.name: x for x in scope.values()}
    scope.update({value: _with_sizes_checked(translator.sd, x) for value, x in scope.items()})
    scope.update({x: _state(translator.sd, x, start) for x in main.inputs if (start := default_of(x)) is not None})
    results = translator.block(main, scope)
    translator.refuse_faults()
    outputs: dict[str, Var] = {}
    for value, y in zip(main.outputs, results, strict=True):
        name = value.name or ""
        is_own = y.kind == Kind.RESULT and y not in outputs.values()
        outputs[name] = inputs.get(name) or (y if is_own else translator.sd.copy(y, y.dtype))
    for name, x in (inputs | outputs).items():
        if x.dtype.name not in _LOADABLE:
            raise RegraftError(f"{name} is {dtype_name(x.dtype)}, which ND4J cannot take")
    return inputs, translator.sd.steps, outputs


def _state(sd: Program, value: Value, start: Tensor) -> Var:
    """A placeholder has no default, so state is a constant that the caller sets. The copy is never folded."""
    sd.scope = value.name or ""
    x = sd.copy(Var(sd.scope, Kind.CONSTANT, start.dtype, start.shape, start), start.dtype)
    x.shape = shape_of(value)
    return x


def _with_sizes_checked(sd: Program, x: Var) -> Var:
    """ND4J takes any array for a placeholder, and ops that were made for one size may run on another and be wrong."""
    if not any(x.sizes):
        return x
    sd.scope = x.name
    fixed = sd.binary("multiply", sd.shape_of(x), sd.constant([size is not None for size in x.sizes]))
    agree = sd.binary("equals", fixed, sd.constant([size or 0 for size in x.sizes]))
    return sd.checked(x, agree, f"{x.name} has the shape {shape_text(x.shape)}")


class _Translator:
    def __init__(self) -> None:
        self.sd = Program()
        self._knowledge = KnownValues()
        self._stored: dict[Value, Var] = {}
        self._faults: dict[tuple[str, ...], list[str]] = defaultdict(list)

    def refuse_faults(self) -> None:
        if self._faults:
            lines = [f"{op} ({', '.join(some(names, 2))}): {why}" for (op, why, *_), names in self._faults.items()]
            remedies = dict.fromkeys(remedy for fault in self._faults for remedy in fault[2:])
            raise RegraftError(
                f"{counted(len({fault[0] for fault in self._faults}), 'kind')} of op cannot be written as SameDiff",
                *some(lines, 30),
                *remedies,
                "--fetch writes the part before them, and ONNX can hold them all",
            )

    def block(self, graph: ir.Graph, scope: Scope) -> list[Var]:
        for node in graph:
            layer = layer_of(node)
            self.sd.scope, first_step = layer.name or node.name or node.op_type, len(self.sd.steps)
            try:
                results = self._node(node, scope)
            except RegraftError as error:
                op = layer.type if layer.type == node.op_type else f"{layer.type}, as ONNX's {node.op_type}"
                self._faults[op, *error.args].append(layer.name or node.outputs[0].name or "")
                results = [Var("", Kind.RESULT, dtype_of(value), shape_of(value)) for value in node.outputs]
            made = {y for step in self.sd.steps[first_step:] for y in step.outputs}
            for value, y in zip(node.outputs, results, strict=False):
                if y in made:
                    y.name, y.shape = value.name or y.name, shape_of(value)
                scope[value] = y
        return [self._variable(value, scope) for value in graph.outputs]

    def _variable(self, value: Value, scope: Scope) -> Var:
        if (tensor := tensor_of(value)) is None:
            return scope[value]
        if value not in self._stored:
            kind = Kind.TRAINABLE if is_trained(value) else Kind.CONSTANT
            self._stored[value] = Var(value.name or "", kind, tensor.dtype, tensor.shape, tensor)
        return self._stored[value]

    def _node(self, node: ir.Node, scope: Scope) -> Sequence[Var]:
        if (known := self._known_integers(node)) is not None:
            return known
        if node.op_type == "Loop":
            raise RegraftError("no limit to its steps is known before the run", FIX_THE_INPUTS)
        if node.op_type != "If" and node.op_type not in WRITERS:
            raise RegraftError("ND4J has no op that is known to do the same")
        _check_tensors(node)
        inputs = [None if x is None else self._variable(x, scope) for x in node.inputs]
        if node.op_type == "If":
            return self._branches(node, self._variable(node.inputs[0] or Value(), scope), scope)
        # ND4J rounds float16 after every addition, so it only stores that type here.
        inputs = [self.sd.cast(x, _SINGLE) if x and x.dtype == _HALF and not _is_empty(x) else x for x in inputs]
        made = WRITERS[node.op_type](self.sd, OnnxNode.of(node), *inputs)
        results = [made] if isinstance(made, Var) else made
        if any(map(is_read, node.outputs[len(results) :])):
            raise RegraftError(f"only {counted(len(results), 'result')} of it can be written")
        return [self.sd.cast(y, dtype_of(value)) for value, y in zip(node.outputs, results, strict=False)]

    def _known_integers(self, node: ir.Node) -> list[Var] | None:
        """Sizes and axes that were computed from stored values, such as a graph's variables."""
        if not all(map(self._knowledge.is_known, node.inputs)) or not all(map(_is_tensor, node.outputs)):
            return None
        self._knowledge.learn(node)
        arrays = [self._knowledge.known(y) if dtype_of(y).kind in "iub" else None for y in node.outputs]
        constants = [self.sd.constant(array, array.dtype) for array in arrays if array is not None]
        return constants if len(constants) == len(arrays) else None

    def _branches(self, node: ir.Node, predicate: Var, scope: Scope) -> list[Var]:
        """As in TensorFlow 1: whatever enters a branch passes a switch, and so does what leaves it."""
        sd, sides = self.sd, []
        predicate = sd.reshape(predicate, [])

        def gated(x: Var, side: int) -> Var:
            y = sd.ops("switch", [x.dtype] * 2, x, predicate)[side]
            y.shape = x.shape
            return y

        for side, name in enumerate(("else_branch", "then_branch")):
            branch = node.attributes[name].as_graph()
            read = dict.fromkeys(x for inner in branch.all_nodes() for x in inner.inputs if x in scope)
            entering = {x: gated(scope[x], side) for x in read if x is not None and scope[x].tensor is None}
            sides.append([gated(y, side) for y in self.block(branch, scope.new_child(entering))])
        sd.scope = layer_of(node).name
        return [sd.copy(sd.op("merge", no, yes), yes.dtype) for no, yes in zip(*sides, strict=True)]


def _is_tensor(value: Value) -> bool:
    return isinstance(value.type, ir.TensorType)


def _is_empty(x: Var) -> bool:
    return 0 in (x.shape or ())


def _check_tensors(node: ir.Node) -> None:
    given = [x for x in node.inputs if x is not None]
    for value in (*given, *node.outputs):
        if not _is_tensor(value):
            raise RegraftError("it works on a list of tensors")
        if (dtype := dtype_of(value)).name not in _LOADABLE:
            raise RegraftError(f"ND4J cannot load {dtype_name(dtype)}")
    data = [] if node.op_type in _IGNORE_EMPTY_INPUTS else given[:1]
    if any(0 in (shape_of(value) or ()) for value in (*data, *node.outputs) if is_read(value)):
        raise RegraftError("it has a tensor with no elements, which ND4J mishandles")
    if node.op_type in _TABULATED and any((size or 0) > LONGEST_TABLE for size in shape_of(node.outputs[0]) or ()):
        raise RegraftError(f"its result has an axis longer than {LONGEST_TABLE:,}")
