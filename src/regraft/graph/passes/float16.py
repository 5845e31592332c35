"""`--dtype float16`: compute in float16 where that is safe. Inputs and outputs keep their types.

float16 is for the layers that have weights, and for what lies between two of them and merely moves, adds or bounds
values. Everything else, such as a norm's statistics or a final softmax, costs little and stays as it is.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from regraft.core.errors import some
from regraft.core.tensor import Tensor
from regraft.core.traversal import reach
from regraft.graph.builder import Builder
from regraft.graph.common import Graph, Value, attributes_of, dtype_of, layer_of, typed_like
from regraft.graph.initialisers import initialiser, is_trained, tensor_of
from regraft.graph.passes.rewriting import Results, Rule, rewrite
from regraft.graph.plain_builder import Inputs

# For each value, its largest magnitude in each of a few runs. None if the graph could not be run.
Peaks = Callable[[Graph, Sequence[Value]], Mapping[Value, Sequence[float]] | None]

LARGEST = 65504.0
SAFE_PEAKS = (2.0**-12, LARGEST / 2)  # below, a tensor has few digits left; above, another input may overflow
ROUNDING = 1e-3  # twice the relative error of a number in float16's normal range

_WIDE = (ir.DataType.FLOAT, ir.DataType.DOUBLE)
_LAYERS = frozenset("Conv ConvTranspose Einsum GRU Gather Gemm LSTM MatMul RNN".split())
_BETWEEN = _LAYERS | frozenset(
    "Abs Add AveragePool BatchNormalization Clip Concat DepthToSpace Div Elu Erf Expand Flatten GlobalAveragePool "
    "GlobalMaxPool HardSigmoid HardSwish LeakyRelu Max MaxPool Min Mish Mul Neg PRelu Pad ReduceMax ReduceMean Relu "
    "Reshape Resize Selu Sigmoid Slice Softmax Softplus SpaceToDepth Split Squeeze Sub Sum Tanh Tile Transpose "
    "Unsqueeze".split()
)
_DIVISORS = {"BatchNormalization": 4, "Div": 1}  # the input of which every element must keep its digits


def fits_float16(tensor: Tensor, *, each: bool = False) -> bool:
    """Whether float16 holds it with no more than the usual rounding: of the whole, or of `each` element."""
    energy = lost = 0.0
    for chunk in tensor.chunks():
        finite = chunk if np.isfinite(chunk).all() else chunk[np.isfinite(chunk)]
        if np.abs(finite).max(initial=0) > LARGEST:
            return False
        gap = np.abs(finite.astype(np.float16) - finite)
        if each and (gap > ROUNDING * np.abs(finite)).any():
            return False
        energy, lost = energy + np.square(finite, dtype=float).sum(), lost + np.square(gap, dtype=float).sum()
    return math.sqrt(lost) <= ROUNDING * math.sqrt(energy)


def to_float16(graph: Graph, peaks: Peaks) -> list[str]:
    """Returns notes for the user."""
    main = graph.model.graph
    layers = [node for node in main if _kernels(node)]
    candidates = _between(layers)
    unsafe, narrowing = _unsafe_values(graph, candidates, peaks), _Narrowing()
    kept = [node for node in candidates if not narrowing.fits(node, unsafe or set())]
    barred = set(kept)
    narrowing.nodes = set(_between([node for node in layers if node not in barred], barred))
    rewrite(graph, [Rule(tuple(_BETWEEN | {"Shape"}), narrowing.build)])
    notes = []
    if unsafe is None:
        notes.append("the graph does not run on noise, so only its weights were checked against float16's range")
    if kept:
        names = ", ".join(some(dict.fromkeys(layer_of(node).name for node in kept), 5))
        notes.append(f"these layers are not in float16, whose range their values could leave: {names}")
    elif not any(x.dtype == ir.DataType.FLOAT16 for x in main.initializers.values()):
        notes.append("nothing is in float16: no layer has floating-point weights")
    return notes


def _unsafe_values(graph: Graph, nodes: Sequence[ir.Node], peaks: Peaks) -> set[Value] | None:
    """Those that the nodes read or make, and whose peaks are out of the safe range."""
    computed = {x: None for node in nodes for x in (*_operands(node).values(), *node.outputs) if _is_computed(x)}
    if (found := peaks(graph, list(computed)) if computed else {}) is None:
        return None
    return {x for x, seen in found.items() if any(n > SAFE_PEAKS[1] or 0 < n < SAFE_PEAKS[0] for n in seen)}


def _is_computed(x: Value) -> bool:
    return x.const_value is None and x.dtype in _WIDE


def _operands(node: ir.Node) -> dict[int, Value]:
    """The inputs that have the type that the op computes in, by position. A Resize's scales, for one, do not."""
    inputs = node.inputs[:1] if node.op_type == "Resize" else node.inputs
    return {position: x for position, x in enumerate(inputs) if x is not None and x.dtype in _WIDE}


def _kernels(node: ir.Node) -> list[Value]:
    operands = _operands(node).values() if node.op_type in _LAYERS else ()
    stored = [x for x in operands if x.const_value is not None and len(x.shape or ()) > 1]
    return list(filter(is_trained, stored)) if node.op_type == "Gather" else stored


def _between(layers: Sequence[ir.Node], barred: Collection[ir.Node] = ()) -> list[ir.Node]:
    """These layers, and the nodes on a way from one to another that has only harmless ops, in the graph's order."""

    def harmless(start: ir.Node, nodes: Iterable[ir.Node | None]) -> list[ir.Node]:
        return [node for node in nodes if node and node not in barred and node.graph is start.graph and _passes(node)]

    def readers(node: ir.Node) -> list[ir.Node]:
        return harmless(node, (reader for y in node.outputs if y.dtype in _WIDE for reader in y.consumers()))

    def makers(node: ir.Node) -> list[ir.Node]:
        return harmless(node, (x.producer() for x in _operands(node).values()))

    chosen = reach(layers, readers).keys() & reach(layers, makers)
    return [node for node in layers[0].graph or () if node in chosen] if layers else []


def _passes(node: ir.Node) -> bool:
    """A layer whose kernel is dequantised is part of a quantised group, which runtimes know only in float32."""
    makers = (x.producer() for x in _operands(node).values())
    return node.op_type in _BETWEEN and not any(maker and maker.op_type == "DequantizeLinear" for maker in makers)


class _Narrowing:
    """Each of `nodes` is built again between casts, and the casts between two of them cancel."""

    def __init__(self) -> None:
        self.nodes: set[ir.Node] = set()
        self._halves: dict[Value, Value] = {}
        self._fitting: dict[tuple[Value, bool], bool] = {}

    def fits(self, node: ir.Node, unsafe: set[Value]) -> bool:
        operands = _operands(node)
        weights = (self._holds(x, position == _DIVISORS.get(node.op_type)) for position, x in operands.items())
        return unsafe.isdisjoint([*operands.values(), *node.outputs]) and all(weights)

    def _holds(self, x: Value, each: bool) -> bool:
        if (x, each) not in self._fitting:
            self._fitting[x, each] = (tensor := tensor_of(x)) is None or fits_float16(tensor, each=each)
        return self._fitting[x, each]

    def build(self, g: Builder, node: ir.Node, *inputs: Value | None) -> Results:
        if node.op_type == "Shape":
            is_widened = (x := inputs[0]) is not None and x.meta.get("widened")
            return [g.op("Shape", self._halves[x], **attributes_of(node))] if x and is_widened else None
        if node not in self.nodes:
            return self._with_stored_halves(g, node, inputs)
        operands = {position: self._half(g, x) for position, x in _operands(node).items()}
        results = [typed_like(y) for y in node.outputs]
        for y in results:
            y.type = ir.TensorType(ir.DataType.FLOAT16) if y.dtype in _WIDE else y.type
        g.node(node.op_type, [operands.get(at, x) for at, x in enumerate(inputs)], [*node.attributes.values()], results)
        return [self._widened(g, new, old) for new, old in zip(results, node.outputs, strict=True)]

    def _with_stored_halves(self, g: Builder, node: ir.Node, inputs: Inputs) -> Results:
        """A layer that computes in its old type, in a loop or for fear of overflow, still has its kernel halved."""
        stored = {x for x in _kernels(node) if is_trained(x) and self._holds(x, False)}
        if not stored:
            return None
        operands = [g.cast(self._half(g, x), dtype_of(x)) if x and x in stored else x for x in inputs]
        return g.node(node.op_type, operands, [*node.attributes.values()], [*map(typed_like, node.outputs)]).outputs

    def _half(self, g: Builder, x: Value) -> Value:
        if x not in self._halves:
            tensor = tensor_of(x)
            half = None if tensor is None else initialiser(tensor.astype(np.dtype(np.float16)), x.meta.get("origin"))
            self._halves[x] = half or g.cast(x, np.float16)
        return self._halves[x]

    def _widened(self, g: Builder, half: Value, like: Value) -> Value:
        if half.dtype == like.dtype:
            return half
        wide = g.cast(half, dtype_of(like))
        wide.meta["widened"], self._halves[wide] = True, half
        return wide
