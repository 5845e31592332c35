"""Reshaping, joining, splitting and repeating."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from regraft.core.dataflow import Node
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.ops.settings import at_least_1d, flag, integer, integers, need
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute
from regraft.ops import blocks, joining, shapes
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.operands import axis_of
from regraft.ops.padding import pad
from regraft.ops.shapes import broadcast_to, flatten, permute, reshape, squeeze, unsqueeze
from regraft.ops.sizes import Size, product
from regraft.ops.slicing import END, part

# What the codes in a shape stand for. `_npx_reshape` numbers them in another way.
_CODES = {0: "copy", -2: "copy the rest", -3: "merge", -4: "split"}
_NUMPY_CODES = {-2: "copy", -3: "skip", -4: "copy the rest", -5: "merge", -6: "split"}


@mxnet_op("Reshape", "_npx_reshape")
def reshape_by_codes(g: Builder, node: Node, x: Value) -> Value:
    is_numpy, step = node.op != "Reshape", -1 if flag(node, "reverse") else 1
    shape = integers(node, "newshape" if is_numpy else "shape")
    old_form, keeps_batch = integers(node, "target_shape"), flag(node, "keep_highest")
    node.choice("order", "C")
    if not shape and not is_numpy:
        need(old_form, "it has no shape")
        shape, step = tuple(0 if keeps_batch and not axis else size or -1 for axis, size in enumerate(old_form)), 1
    sizes = g.sizes(x) if min(shape, default=1) < -1 or 0 in shape else []
    wanted = _decoded(g, shape[::step], sizes[::step], _NUMPY_CODES if is_numpy else _CODES)
    return reshape(g, x, wanted[::step])


def _decoded(g: Builder, shape: Sequence[int], sizes: Sequence[Size], meanings: dict[int, str]) -> list[Size]:
    codes, left, wanted = deque(shape), deque(sizes), list[Size]()

    def take() -> Size:
        need(left, f"its input has too few axes for the shape {tuple(shape)}")
        return left.popleft()

    while codes:
        match meanings.get(code := codes.popleft()):
            case "copy":
                wanted.append(take())
            case "skip":
                take()
            case "copy the rest":
                wanted += [take() for _ in range(len(left))]
            case "merge":
                wanted.append(product(g, [take(), take()]))
            case "split":
                whole, parts = take(), (codes.popleft(), codes.popleft())
                rest = compute(g, lambda whole, other: whole // other, whole, max(parts))
                wanted += [rest if size == -1 else size for size in parts]
            case _:
                need(code >= -1, f"{code} is no size")
                wanted.append(code)
                if left:
                    take()
    return wanted


@mxnet_op("_np_reshape")
def numpy_reshape(g: Builder, node: Node, x: Value) -> Value:
    node.choice("order", "C")
    return reshape(g, x, integers(node, "newshape"))


@mxnet_op("reshape_like")
def reshape_like(g: Builder, node: Node, x: Value, like: Value) -> Value:
    own, other = (slice(node.attr(f"{side}_begin", None), node.attr(f"{side}_end", None)) for side in ("lhs", "rhs"))
    sizes = g.sizes(x)
    sizes[own] = g.sizes(like)[other]
    return reshape(g, x, sizes)


@mxnet_op("Flatten")
def flatten_examples(g: Builder, node: Node, x: Value) -> Value:
    return flatten(g, x)


@mxnet_op("expand_dims")
def expand_dims(g: Builder, node: Node, x: Value) -> Value:
    return unsqueeze(g, x, [integer(node, "axis")])


@mxnet_op("squeeze", "_np_squeeze")
def squeeze_axes(g: Builder, node: Node, x: Value) -> Value:
    axes = integers(node, "axis")
    need(axes or None not in g.shape(x), "with no axis, its input's sizes must be fixed with --shape")
    return at_least_1d(g, squeeze(g, x, axes)) if node.op == "squeeze" else squeeze(g, x, axes)


@mxnet_op("transpose", "_np_transpose")
def transpose(g: Builder, node: Node, x: Value) -> Value:
    return permute(g, x, integers(node, "axes") or range(g.rank(x))[::-1])


@mxnet_op("SwapAxis")
def swap_axes(g: Builder, node: Node, x: Value) -> Value:
    return shapes.swap_axes(g, x, integer(node, "dim1", 0), integer(node, "dim2", 0))


@mxnet_op("depth_to_space", "space_to_depth")
def move_blocks(g: Builder, node: Node, x: Value) -> Value:
    move = blocks.depth_to_space if node.op == "depth_to_space" else blocks.space_to_depth
    return move(g, x, block=integer(node, "block_size"), layout=CHANNELS_FIRST)


@mxnet_op("Concat", "_npi_concatenate")
def concat(g: Builder, node: Node, *xs: Value) -> Value:
    axis = integer(node, "dim", 1) if node.op == "Concat" or "dim" in node.attrs else integer(node, "axis", 0)
    return g.op("Concat", *xs, axis=axis)


@mxnet_op("stack", "_npi_stack")
def stack(g: Builder, node: Node, *xs: Value) -> Value:
    return joining.stack(g, xs, axis=integer(node, "axis", 0))


@mxnet_op("SliceChannel", "_split_v2")
def split(g: Builder, node: Node, x: Value) -> list[Value]:
    axis, starts = integer(node, "axis", 1), integers(node, "indices")
    if count := integer(node, "num_outputs") if node.op == "SliceChannel" else integer(node, "sections", 0):
        pieces = joining.split(g, x, count, axis=axis)
    else:
        pieces = [part(g, x, axis, start, stop) for start, stop in zip(starts, (*starts[1:], END), strict=True)]
    return [at_least_1d(g, squeeze(g, y, [axis])) for y in pieces] if flag(node, "squeeze_axis") else pieces


@mxnet_op("tile")
def tile_all(g: Builder, node: Node, x: Value) -> Value:
    return shapes.numpy_tile(g, x, integers(node, "reps"))


@mxnet_op("repeat")
def repeat(g: Builder, node: Node, x: Value) -> Value:
    x, axis = shapes.along(g, x, node.attr("axis", None))
    return shapes.repeat(g, x, integer(node, "repeats"), axis)


@mxnet_op("broadcast_to", "broadcast_axis", "broadcast_like")
def broadcast(g: Builder, node: Node, x: Value, like: Value | None = None) -> Value:
    """A 0 in a shape keeps the size."""
    sizes: Sequence[Size]
    if like is not None:
        every = range(g.rank(x))
        axes, sizes = integers(node, "lhs_axes", *every), [g.size(like, i) for i in integers(node, "rhs_axes", *every)]
    elif node.op == "broadcast_to":
        axes, sizes = tuple(range(g.rank(x))), integers(node, "shape")
    else:
        axes, sizes = integers(node, "axis"), integers(node, "size")
    wanted = {axis_of(g, x, axis): size for axis, size in zip(axes, sizes, strict=True) if size != 0}
    return broadcast_to(g, x, g.ints([wanted.get(axis, size) for axis, size in enumerate(g.sizes(x))]))


@mxnet_op("Pad")
def pad_axes(g: Builder, node: Node, x: Value) -> Value:
    amounts = g.constant(np.reshape(integers(node, "pad_width"), (-1, 2)))
    value = g.constant(node.attr("constant_value", 0), g.dtype(x))
    return pad(g, x, amounts, mode=node.choice("mode", "constant", "edge", "reflect"), value=value)


mxnet_op.functions({"shape_array": lambda g, x: g.op("Shape", x), "size_array": lambda g, x: g.ints([g.op("Size", x)])})
