"""Layers that move values about, and those that make them from nothing."""

import itertools

from regraft.core.text import shape_text
from regraft.formats.caffe import caffe_layer
from regraft.formats.caffe.lowering.feeds import dummy_shapes, one_each
from regraft.formats.caffe.lowering.node import LayerNode
from regraft.formats.caffe.ops.axes import require, require_equal, require_images, reshape
from regraft.formats.caffe.reading.settings import Settings
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term
from regraft.ops import checks
from regraft.ops.indexing import gather
from regraft.ops.operands import axis_of
from regraft.ops.shapes import flatten
from regraft.ops.sizes import product


@caffe_layer("Split")
def split(g: Builder, layer: LayerNode, x: Value) -> list[Value]:
    return [x] * len(layer.tops)


@caffe_layer("Flatten")
def flatten_axes(g: Builder, layer: LayerNode, x: Value) -> Value:
    p, shape = layer.flatten_param, g.sizes(x)
    start, end = axis_of(g, x, p.axis), axis_of(g, x, p.end_axis) + 1
    require(start <= end, "end_axis comes before axis")
    if start == 1 and end == len(shape):
        return flatten(g, x)
    return reshape(g, x, [*shape[:start], product(g, shape[start:end]), *shape[end:]])


@caffe_layer("Reshape")
def reshape_axes(g: Builder, layer: LayerNode, x: Value) -> Value:
    """The new sizes replace `num_axes` axes from `axis` on, and a 0 among them copies the size at its place."""
    p, old = layer.reshape_param, g.sizes(x)
    start = p.axis if p.axis >= 0 else len(old) + p.axis + 1
    end = len(old) if p.num_axes == -1 else start + p.num_axes
    given = p.shape.dim
    require(0 <= start <= end <= len(old), f"axis and num_axes do not fit {shape_text(g.shape(x))}")
    require(0 not in given[len(old) - start :], f"a dim of 0 has no size to copy in {shape_text(g.shape(x))}")
    require(given.count(-1) <= 1 and min(given, default=0) >= -1, "only one dim can be -1, and none less")
    new = [*old[:start], *(size or old[axis] for axis, size in enumerate(given, start)), *old[end:]]
    return reshape(g, x, new)


@caffe_layer("Concat")
def concat(g: Builder, layer: LayerNode, x: Value, *others: Value) -> Value:
    return g.op("Concat", x, *others, axis=_axis(g, x, layer.concat_param, "concat_dim"))


@caffe_layer("Slice")
def slice_axis(g: Builder, layer: LayerNode, x: Value) -> list[Value]:
    p, parts = layer.slice_param, len(layer.tops)
    axis = _axis(g, x, p, "slice_dim")
    size, points = g.shape(x)[axis], p.slice_point
    if parts == 1 and not points:
        return [x]
    if not points:
        require(not (size or 0) % parts, f"{size} cannot be cut into {parts} equal parts")
        return g.ops("Split", parts, x, g.ints([g.op("Div", g.size(x, axis), parts)] * parts), axis=axis)
    require(len(points) == parts - 1, "it needs one slice_point fewer than it has tops")
    lengths = [b - a for a, b in itertools.pairwise([0, *points])]
    require(min(lengths) > 0 and points[-1] <= (size or points[-1]), f"the slice points must rise, up to {size}")
    return g.ops("Split", parts, x, g.ints([*lengths, g.op("Sub", g.size(x, axis), points[-1])]), axis=axis)


def _axis(g: Builder, x: Value, p: Settings, old_name: str) -> int:
    require("axis" not in p or old_name not in p, f"it has both axis and {old_name}")
    return axis_of(g, x, p.get(old_name, p.axis))


@caffe_layer("Crop")
def crop(g: Builder, layer: LayerNode, x: Value, like: Value) -> Value:
    p = layer.crop_param
    require(g.rank(x) == g.rank(like), "its bottoms must have the same number of axes")
    axes = list(range(axis_of(g, x, p.axis), g.rank(x)))
    starts = one_each(p, "offset", len(axes)) if p.offset else [0] * len(axes)
    for axis, start in zip(axes, starts, strict=True):
        have, want = g.shape(x)[axis], g.shape(like)[axis]
        fits = have is None or want is None or start + want <= have
        require(fits, f"{shape_text(g.shape(like))} at the offsets {starts} does not fit in {shape_text(g.shape(x))}")
    ends = g.ints([g.op("Add", g.size(like, axis), start) for axis, start in zip(axes, starts, strict=True)])
    inside = Term(g, ends) <= g.ints([g.size(x, axis) for axis in axes])
    return g.op("Slice", x, starts, checks.require(g, ends, "the crop does not fit in its blob", inside), axes)


@caffe_layer("Tile")
def tile(g: Builder, layer: LayerNode, x: Value) -> Value:
    p = layer.tile_param
    require(p.tiles > 0, "tiles must be positive")
    tiled = axis_of(g, x, p.axis)
    return g.op("Tile", x, [p.tiles if axis == tiled else 1 for axis in range(g.rank(x))])


@caffe_layer("Permute")
def permute(g: Builder, layer: LayerNode, x: Value) -> Value:
    """Axes that `order` leaves out follow in their old order."""
    order = layer.permute_param.order
    return g.transpose(x, [*order, *(axis for axis in range(g.rank(x)) if axis not in order)])


@caffe_layer("ShuffleChannel")
def shuffle_channel(g: Builder, layer: LayerNode, x: Value) -> Value:
    require_images(g, x)
    group = layer.shuffle_channel_param.group
    require(group and not (g.shape(x)[1] or 0) % group, f"the channels do not fit group: {group}")
    batch, channels, *plane = g.sizes(x)
    grouped = reshape(g, x, [batch, group, g.op("Div", channels, group), *plane])
    return reshape(g, g.transpose(grouped, [0, 2, 1, 3, 4]), g.sizes(x))


@caffe_layer("BatchReindex")
def batch_reindex(g: Builder, layer: LayerNode, x: Value, indices: Value) -> Value:
    require(g.rank(indices) == 1, "its second bottom must have one axis")
    return gather(g, x, indices)


@caffe_layer("Filter")
def filter_batch(g: Builder, layer: LayerNode, *bottoms: Value) -> list[Value]:
    """The last bottom says which samples of the others pass."""
    require(len(bottoms) > 1, "it needs a blob and a selector")
    *blobs, selector = bottoms
    for x in blobs:
        require_equal(g.shape(selector), (g.shape(x)[0], *[1] * (g.rank(selector) - 1)))
    chosen = reshape(g, g.op("NonZero", reshape(g, selector, [-1])), [-1])
    return [g.op("Gather", x, chosen) for x in blobs]


@caffe_layer("Parameter")
def parameter(g: Builder, layer: LayerNode) -> Value:
    return layer.blob(0, layer.parameter_param.shape.dim)


@caffe_layer("DummyData")
def dummy_data(g: Builder, layer: LayerNode) -> list[Value]:
    """Only constants come here. With a random filler, the tops are inputs."""
    p, tops = layer.dummy_data_param, len(layer.tops)
    values = [float(filler.value) for filler in one_each(p, "data_filler", tops)] if p.data_filler else [0.0] * tops
    shapes = dummy_shapes(p, tops)
    return [g.op("Expand", g.constant(value), list(shape)) for value, shape in zip(values, shapes, strict=True)]
