"""Fold a BatchNormalization, a scale or a shift into the layer before it, the layer after it, or its neighbour."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.core.tensor import Tensor
from regraft.graph.builder import Builder
from regraft.graph.common import Value, attributes_of, layer_of, origin_of
from regraft.graph.initialisers import array_of
from regraft.graph.moved_axes import MOVES, source_axes
from regraft.graph.passes.folding.affine import AFFINE_OPS, Affine, affine_of
from regraft.graph.passes.folding.layers import LAYER_OPS, ScaledKernels, layer_at
from regraft.graph.passes.rewriting import Results, Rule, only_maker, rule

_ROUNDING = ("Cast", "Ceil", "Floor", "Round")
_LARGEST_FORWARD_SHIFT = 16  # a layer would lose digits by summing inputs that are further off centre
_LARGEST_JOINED_SHIFT = 1 << 16  # adding and then subtracting a larger number is a way to round


def scale_rules(forwards: bool) -> list[Rule]:
    kernels = ScaledKernels()
    rules = [Rule(AFFINE_OPS, partial(_into_layer_before, kernels)), into_batch_norm, into_neighbour]
    return [*rules, Rule(LAYER_OPS, partial(_into_layer_after, kernels))] if forwards else rules


@dataclass(frozen=True)
class _Path:
    """From `maker`, through `moves` that only rearrange axes, to a reader. `axis` is one of the maker's result."""

    maker: ir.Node
    moves: Sequence[ir.Node]
    axis: int | None

    def again(self, g: Builder, x: Value) -> Value:
        for node in self.moves:
            with g.stamped(layer_of(node)):
                x = g.op(node.op_type, x, *node.inputs[1:], **attributes_of(node))
        return x


def _path(reader: ir.Node, x: Value | None, axis: int | None, ops: Sequence[str]) -> _Path | None:
    """Back from `x` to one of these ops, if nothing else reads what lies between. It follows that axis of `x`."""
    moves: list[ir.Node] = []
    while (node := only_maker(x, reader, *MOVES, *ops)) is not None and node.op_type in MOVES:
        if axis is not None and ((moved := source_axes(node)) is None or (axis := moved[axis]) is None):
            return None
        moves.insert(0, node)
        x, reader = node.inputs[0], node
    return None if node is None else _Path(node, moves, axis)


def _into_layer_before(kernels: ScaledKernels, g: Builder, node: ir.Node, *inputs: Value) -> Results:
    if not any(only_maker(x, node, *MOVES, *LAYER_OPS) for x in inputs[:2]) or (affine := affine_of(node)) is None:
        return None
    path = _path(node, affine.x, affine.axis, LAYER_OPS)
    layer = layer_at(path.maker) if path else None
    if path is None or layer is None or (x := layer.node.inputs[0]) is None:
        return None
    if path.axis not in (None, layer.axis) or (layer.needs_add and not affine.scales):
        return None
    kernel = kernels.times(layer, layer.factor(affine.scale, of_outputs=True))
    y = kernel and layer.build(g, x, kernel, layer.bias() * affine.scale + affine.shift)
    return None if y is None else [path.again(g, y)]


def _into_layer_after(kernels: ScaledKernels, g: Builder, node: ir.Node, x: Value, *weights: Value) -> Results:
    """A shift can go only into a layer that does not pad, since the padding would not be shifted."""
    layer = layer_at(node) if only_maker(x, node, *MOVES, *AFFINE_OPS) else None
    path = _path(node, x, layer.axis, AFFINE_OPS) if layer else None
    affine = affine_of(path.maker) if path else None
    if layer is None or path is None or affine is None or affine.axis not in (None, path.axis):
        return None
    if affine.shifts and (layer.pads or layer.needs_add or np.abs(affine.shift).max() > _LARGEST_FORWARD_SHIFT):
        return None
    kernel = kernels.times(layer, layer.factor(affine.scale, of_outputs=False))
    bias = layer.bias() + (layer.response(affine.shift) if affine.shifts else 0)
    y = kernel and layer.build(g, path.again(g, affine.x), kernel, bias)
    return None if y is None else [y]


@rule(*AFFINE_OPS)
def into_batch_norm(g: Builder, node: ir.Node, *inputs: Value) -> Results:
    norm = next(filter(None, (only_maker(x, node, "BatchNormalization") for x in inputs[:2])), None)
    affine = affine_of(node) if norm else None
    if norm is None or affine is None or affine.axis not in (None, 1) or affine_of(norm) is None:
        return None
    x, scale, shift, *statistics = norm.inputs
    weights = []
    for old, added, word in ((scale, 0, "scale"), (shift, affine.shift, "shift")):
        stored = array_of(old)
        assert old is not None and stored is not None
        if (new := _held(stored.astype(np.float64) * affine.scale + added, old)) is None:
            return None
        name = f"{layer_of(norm).name}/{word}" if origin_of(old).role == "constant" else origin_of(old).name
        weights.append(g.weight(Tensor.of(new), name))
    with g.stamped(layer_of(norm)):
        return [g.op("BatchNormalization", x, *weights, *statistics, **attributes_of(norm))]


def _held(numbers: Array, like: Value) -> Array | None:
    """In the dtype of `like`, unless that turns one of them into infinity or takes most of its digits."""
    assert like.dtype is not None
    with np.errstate(all="ignore"):
        rounded = numbers.astype(like.dtype.numpy())
    return rounded if np.allclose(rounded.astype(np.float64), numbers, rtol=1e-2, atol=0) else None


@rule("Add", "Div", "Mul", "Neg", "Sub")
def into_neighbour(g: Builder, node: ir.Node, *inputs: Value) -> Results:
    """Two scales become one, and so do two shifts. A scale passes a shift if it can then join a product."""
    maker = next(filter(None, (only_maker(x, node, "Add", "Div", "Mul", "Neg", "Sub") for x in inputs)), None)
    outer, inner = (affine_of(node), affine_of(maker)) if maker else (None, None)
    if maker is None or outer is None or inner is None or _is_rounded(node):
        return None
    axis = inner.axis if outer.axis is None else outer.axis
    if inner.axis not in (None, axis) or not _saves_a_node(maker, inner, outer):
        return None
    y, scale, shift = inner.x, inner.scale * outer.scale, inner.shift * outer.scale + outer.shift
    for op, numbers, neutral in (("Mul", scale, 1), ("Add", shift, 0)):
        if (held := _held(numbers, y)) is None:
            return None
        if (held != neutral).any():
            y = g.op(op, y, held.reshape(() if axis is None else (-1, *[1] * (g.rank(y) - axis - 1))))
    return [y]


def _saves_a_node(maker: ir.Node, inner: Affine, outer: Affine) -> bool:
    if not inner.shifts:
        return not outer.shifts
    if np.abs(inner.shift).max() > _LARGEST_JOINED_SHIFT or inner.scales:
        return False
    if not outer.scales:
        return True
    product = only_maker(inner.x, maker, "Div", "MatMul", "Mul")
    if product is None or outer.shifts:
        return False
    if product.op_type == "MatMul":
        return (layer := layer_at(product)) is not None and {inner.axis, outer.axis} <= {None, layer.axis}
    return (first := affine_of(product)) is not None and len({first.axis, inner.axis, outer.axis} - {None}) < 2


def _is_rounded(node: ir.Node, depth: int = 3) -> bool:
    """Whether its result is soon made a whole number, where a last digit can decide a whole step."""
    readers = node.outputs[0].consumers()
    further = (_is_rounded(reader, depth - 1) for reader in readers if depth and reader.op_type in AFFINE_OPS)
    return any(reader.op_type in _ROUNDING for reader in readers) or any(further)
