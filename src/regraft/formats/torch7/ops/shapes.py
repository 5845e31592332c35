"""Reshaping, slicing and reducing. Several modules guess whether there is a batch axis.

A dynamic batch counts as more than one sample.
"""

import math

from regraft.core.errors import RegraftError
from regraft.core.request import known_count
from regraft.core.text import shape_text
from regraft.formats.torch7 import torch7_layer
from regraft.formats.torch7.module import Module
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import compute
from regraft.ops.padding import pad_space
from regraft.ops.shapes import flatten, full, reshape, squeeze, unsqueeze
from regraft.ops.sizes import known_size, product
from regraft.ops.slicing import END, part, slice_by_size


@torch7_layer("nn.View")
def view(g: Builder, m: Module, x: Value) -> Value:
    size, outer = m.attr("size"), max(g.rank(x) - m.attr("numInputDims", g.rank(x)), 0)
    count, sample = abs(math.prod(size)), known_count(g.shape(x)[outer:])
    if sample is not None and sample % count:
        raise RegraftError(f"the shape {shape_text(g.shape(x))} cannot be viewed as {shape_text(size)}")
    if not outer and (-1 in size or sample == count):
        return reshape(g, x, size)
    is_one_each = -1 in size or sample == count
    if is_one_each or (g.rank(x) > 1 and known_count(g.shape(x)[1:]) == count):
        return reshape(g, x, [product(g, g.sizes(x)[: outer if is_one_each else 1]), *size])
    return reshape(g, x, [-1, *size])


@torch7_layer("nn.Reshape")
def reshaping(g: Builder, m: Module, x: Value) -> Value:
    size = m.attr("size")
    is_sample = known_count(g.shape(x)) == math.prod(size) and g.shape(x)[0] != 1
    return reshape(g, x, [g.size(x, 0), *size] if m.attr("batchMode", not is_sample) else size)


@torch7_layer("nn.Collapse")
def collapse(g: Builder, m: Module, x: Value) -> Value:
    return flatten(g, x) if g.rank(x) > m.attr("nInputDim") else reshape(g, x, [-1])


@torch7_layer("nn.Bottle")
def bottle(g: Builder, m: Module, x: Value, given: Value | None = None) -> Value:
    """Join the leading axes into one batch, or with what the container was `given`, part them again."""
    leading = max(g.rank(given or x) - m.attr("nInputDim") + 1, 1)
    if leading == 1:
        return x
    if given is None:
        return reshape(g, x, [product(g, g.sizes(x)[:leading]), *g.sizes(x)[leading:]])
    return reshape(g, x, [*g.sizes(given)[:leading], *g.sizes(x)[1:]])


@torch7_layer("nn.Inception")
def inception(g: Builder, m: Module, x: Value, given: Value | None = None) -> Value:
    """Give a lone image a batch axis, or with what the container was `given`, take it away again."""
    if g.rank(given or x) != 3:
        return x
    return unsqueeze(g, x, [0]) if given is None else squeeze(g, x, [0])


@torch7_layer("nn.Squeeze")
def squeezing(g: Builder, m: Module, x: Value) -> Value:
    has_batch = g.rank(x) - 1 == m.attr("numInputDims", None)
    axes = [m.axis(x, "dim", "numInputDims")] if "dim" in m.fields else range(has_batch, g.rank(x))
    for axis in filter(None, axes):
        known_size(g.shape(x)[axis], "each size that it may drop")
    ones = [axis for axis in axes if g.shape(x)[axis] == 1][: g.rank(x) - 1]
    return squeeze(g, x, ones) if ones else x


@torch7_layer("nn.Unsqueeze")
def unsqueezing(g: Builder, m: Module, x: Value) -> Value:
    return unsqueeze(g, x, [m.attr("pos") - 1 + g.rank(x) - m.attr("numInputDims", g.rank(x))])


@torch7_layer("nn.Transpose")
def transpose(g: Builder, m: Module, x: Value) -> Value:
    order, shift = list(range(g.rank(x))), g.rank(x) - m.attr("numInputDims", g.rank(x)) - 1
    for a, b in m.attr("permutations"):
        order[a + shift], order[b + shift] = order[b + shift], order[a + shift]
    return g.transpose(x, order)


@torch7_layer("nn.Replicate")
def replicate(g: Builder, m: Module, x: Value) -> Value:
    axis = m.attr("dim", 1) - 1 + (g.rank(x) > m.attr("ndim", g.rank(x)))
    return g.op("Expand", unsqueeze(g, x, [axis]), [m.attr("nfeatures"), *[1] * (g.rank(x) - axis)])


@torch7_layer("nn.Narrow")
def narrow(g: Builder, m: Module, x: Value) -> Value:
    """A negative length counts back from the end. A negative index keeps all but the last `length` cells."""
    axis, index, length = m.axis(x, "dimension"), m.attr("index"), m.attr("length")
    if length < 0:
        length = compute(g, lambda size: size - index + m.attr("length") + 2, g.size(x, axis))
    if index < 0:
        index, length = 1, compute(g, lambda size, cut: size - cut, g.size(x, axis), length)
    starts, lengths = [0] * g.rank(x), [-1] * g.rank(x)
    starts[axis], lengths[axis] = index - 1, length
    return slice_by_size(g, x, starts, lengths)


@torch7_layer("nn.Select")
def select(g: Builder, m: Module, x: Value) -> Value:
    index = m.attr("index")
    return g.op("Gather", x, index if index < 0 else index - 1, axis=m.axis(x, "dimension"))


@torch7_layer("nn.Padding")
def padding(g: Builder, m: Module, x: Value) -> Value:
    """A negative `pad` goes before the cell `index`, and a positive one after that cell from the end."""
    axis = m.attr("dim") - 1 + (g.rank(x) != m.attr("nInputDim", g.rank(x)))
    pad, skipped, value = m.attr("pad"), m.attr("index", 1) - 1, m.attr("value", 0)
    if not skipped:
        return pad_space(g, x, [max(-pad, 0)], [max(pad, 0)], value, first=axis)
    at, shape = -skipped if pad > 0 else skipped, g.sizes(x)
    filler = full(g, [*shape[:axis], abs(pad), *shape[axis + 1 :]], value, g.dtype(x))
    return g.op("Concat", part(g, x, axis, 0, at), filler, part(g, x, axis, at, END), axis=axis)


@torch7_layer("nn.Max", "nn.Mean", "nn.Min", "nn.Sum")
def reduction(g: Builder, m: Module, x: Value) -> Value:
    op = "Mean" if m.attr("sizeAverage", False) else m.kind.removeprefix("nn.")
    return g.op(f"Reduce{op}", x, [m.axis(x, "dimension")], keepdims=g.rank(x) == 1 or not m.attr("squeeze", True))


@torch7_layer("nn.Constant")
def constant(g: Builder, m: Module, x: Value) -> Value:
    value = m.weight("value")
    has_batch = g.rank(x) > m.attr("nInputDim", g.rank(x))
    return g.op("Expand", value, g.ints([g.size(x, 0), *g.sizes(value)])) if has_batch else value


@torch7_layer("nn.Copy")
def copy(g: Builder, m: Module, x: Value) -> Value:
    return g.cast(x, m.attr("output").dtype)
