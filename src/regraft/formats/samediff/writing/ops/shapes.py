"""Ops that make, measure or rearrange tensors."""

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.samediff.schema import DTYPES
from regraft.formats.samediff.writing.program import Program, Var
from regraft.formats.samediff.writing.registry import OnnxNode, writes


@writes("Shape")
def shape(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.take(sd.shape_of(x), range(x.rank)[node.attr("start") : node.attr("end")], 0)


@writes("Size")
def size(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.reduce("reduce_prod", sd.shape_of(x), [0], keep=False)


@writes("Reshape")
def reshape(sd: Program, node: OnnxNode, x: Var, sizes: Var) -> Var:
    if node.shape.count(None) <= 1:
        return sd.reshape(x, node.shape)
    if sizes.tensor is not None:
        given = sizes.known("the shape").tolist()
        return sd.reshape(x, [sd.size(x, axis) if n == 0 else None if n < 0 else n for axis, n in enumerate(given)])
    if not node.attr("allowzero"):  # a 0 stands for the input's own size
        own = sd.vector([sd.size(x, axis) if axis < x.rank else 0 for axis in range(len(node.shape))])
        sizes = sd.select(sd.binary("equals", sizes, 0), own, sizes)
    return sd.op("reshape", x, sizes)


@writes("Flatten")
def flatten(sd: Program, node: OnnxNode, x: Var) -> Var:
    axes, cut = range(x.rank), node.attr("axis", 1)
    return sd.regroup(x, [axes[:cut], axes[cut:]])


@writes("Squeeze")
def squeeze(sd: Program, node: OnnxNode, x: Var, axes: Var | None = None) -> Var:
    if axes is None:
        return sd.squeeze(x, [axis for axis in range(x.rank) if x.size(axis) == 1])
    return sd.squeeze(x, (axes.known("the axes").ravel() % x.rank).tolist())


@writes("Unsqueeze")
def unsqueeze(sd: Program, node: OnnxNode, x: Var, axes: Var) -> Var:
    new = axes.known("the axes").ravel()
    return sd.unsqueeze(x, (new % (x.rank + new.size)).tolist())


@writes("Transpose")
def transpose(sd: Program, node: OnnxNode, x: Var) -> Var:
    return sd.permute(x, node.attr("perm") or range(x.rank)[::-1])


@writes("Concat")
def concat(sd: Program, node: OnnxNode, *xs: Var) -> Var:
    return sd.concat([x for x in xs if 0 not in x.sizes], node.attr("axis"))


@writes("Split")
def split(sd: Program, node: OnnxNode, x: Var, sizes: Var | None = None) -> list[Var]:
    axis = node.attr("axis", 0)
    if sizes is not None:
        return sd.split(x, axis, sizes.known("the sizes").tolist())
    total, count = x.sizes[axis], node.attr("num_outputs", node.results)
    if total is None:  # ND4J's own op takes numbers only, and throws unless the parts are equal
        numbers = sd.cast(x, np.dtype(np.int8)) if x.dtype == bool else x
        parts = sd.ops("split", [numbers.dtype] * count, numbers, ints=[count, axis % x.rank])
        return [sd.cast(part, x.dtype) for part in parts]
    each = -(-total // count)
    return sd.split(x, axis, [min(each, total - i * each) for i in range(count)])


@writes("Tile")
def tile(sd: Program, node: OnnxNode, x: Var, repeats: Var) -> Var:
    return sd.op("tile", x, repeats) if x.rank else x


@writes("Expand")
def expand(sd: Program, node: OnnxNode, x: Var, sizes: Var) -> Var:
    if node.shape == x.shape and None not in node.shape:
        return x
    if None not in node.shape:
        return sd.expand(x, sd.constant(node.shape), node.shape)
    x = sd.with_rank(x, len(node.shape))
    if missing := x.rank - sizes.size(0):
        sizes = sd.concat([sd.constant([1] * missing), sizes], 0)
    return sd.expand(x, sd.binary("maximum", sd.shape_of(x), sizes), node.shape)


@writes("ConstantOfShape")
def fill(sd: Program, node: OnnxNode, sizes: Var) -> Var:
    value = sd.constant(node.attr("value").numpy().flat[0] if node.attr("value") else 0, node.dtype)
    return sd.expand(value, sizes, node.shape) if node.shape else value


@writes("RandomUniformLike")
def uniform(sd: Program, node: OnnxNode, x: Var) -> Var:
    """Dropout has it on its path, even when it keeps everything."""
    bounds = [node.attr("low", 0.0), node.attr("high", 1.0)]
    return sd.op("randomuniform", sd.shape_of(x), dtype=node.dtype, ints=[DTYPES[node.dtype.name][0]], floats=bounds)


@writes("Range")
def arange(sd: Program, node: OnnxNode, start: Var, limit: Var, step: Var) -> Var:
    if node.shape[0] is not None:
        return sd.binary("add", sd.binary("multiply", sd.like(start, range(node.shape[0])), step), start)
    if start.dtype.kind == "f":
        raise RegraftError("ND4J may give a range of floats another length than ONNX does")
    return sd.op("range", start, limit, step)


@writes("Pad")
def pad(sd: Program, node: OnnxNode, x: Var, pads: Var, value: Var | None = None, axes: Var | None = None) -> Var:
    amounts = np.zeros((x.rank, 2), np.int64)
    amounts[slice(None) if axes is None else axes.known("the axes")] = pads.known("the pads").reshape(2, -1).T
    added, mode = np.maximum(amounts, 0).tolist(), node.attr("mode", "constant")
    if mode == "constant":
        x = sd.pad(x, added, 0 if value is None else sd.reshape(value, []))
    for axis, (front, back) in enumerate(np.minimum(amounts, 0).tolist()):
        if front or back:
            x = sd.slice(x, {axis: (-front, x.size(axis) + front + back)})
    for axis, both in enumerate(added):
        if mode != "constant" and any(both):
            x = sd.take(x, np.pad(np.arange(x.size(axis)), both, mode).tolist(), axis)
    return x


@writes("DepthToSpace")
def depth_to_space(sd: Program, node: OnnxNode, x: Var) -> Var:
    block = node.attr("blocksize")
    depth, height, width = x.size(1) // block**2, sd.size(x, 2), sd.size(x, 3)
    if node.attr("mode", "DCR") == "DCR":
        y = sd.permute(sd.reshape(x, [None, block, block, depth, height, width]), [0, 3, 4, 1, 5, 2])
    else:
        y = sd.permute(sd.reshape(x, [None, depth, block, block, height, width]), [0, 1, 4, 2, 5, 3])
    return sd.regroup(y, [[0], [1], [2, 3], [4, 5]])


@writes("SpaceToDepth")
def space_to_depth(sd: Program, node: OnnxNode, x: Var) -> Var:
    block = node.attr("blocksize")
    depth, height, width = x.size(1), x.size(2) // block, x.size(3) // block
    y = sd.permute(sd.reshape(x, [None, depth, height, block, width, block]), [0, 3, 5, 1, 2, 4])
    return sd.reshape(y, [None, depth * block**2, height, width])


@writes("Trilu")
def triangle(sd: Program, node: OnnxNode, x: Var, k: Var | None = None) -> Var:
    cut = np.triu if node.attr("upper", 1) else np.tril
    mask = cut(np.ones((x.size(-2), x.size(-1)), bool), 0 if k is None else k.known("k").item())
    return sd.select(sd.constant(mask, bool), x, sd.like(x, 0))
