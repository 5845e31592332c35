"""Sizes that ONNX's inference loses: it uses an input of sizes only if all of them are known."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.core.text import shape_text
from regraft.graph.common import shape_of, static_shape
from regraft.graph.known_values import Dim, KnownValues
from regraft.graph.type_inference import Misfit

Sizes = Sequence[Dim | None]


def refine_shape(node: ir.Node, known: KnownValues) -> None:
    op, x, result = node.op_type, node.inputs[0] if node.inputs else None, node.outputs[0]
    if x is None:
        return
    if op == "Transpose" and result.shape is None and "perm" in node.attributes:
        result.shape = ir.Shape([None] * len(node.attributes["perm"].as_ints()))
    if op in ("Pad", "Resize", "Slice", "Split", "Tile") and x.shape is not None:
        _add_sizes(node, _untouched_sizes(node, x.shape, known))
    if op == "Reshape":
        _check_count(static_shape(x), static_shape(result))
    if op in ("ConstantOfShape", "Expand", "Reshape") and (target := node.inputs[-1]) is not None:
        sizes = None if known.is_known(target) else known.sizes(target)
        if sizes is not None and sizes.ndim == 1 and (told := _asked_sizes(op, shape_of(x), sizes)) is not None:
            result.shape = ir.Shape(told)


def _check_count(before: tuple[int, ...] | None, after: tuple[int, ...] | None) -> None:
    if before is not None and after is not None and math.prod(before) != math.prod(after):
        raise Misfit(f"{shape_text(before)} cannot be reshaped to {shape_text(after)}")


def _asked_sizes(op: str, own: Sizes | None, sizes: Array) -> Sizes | None:
    """The result's shape, from a target that is partly known."""
    if op == "ConstantOfShape":
        return list(sizes)
    if op == "Reshape":
        return [size if type(size) is int and size > 0 else None for size in sizes]
    if own is None:
        return None
    pairs = zip([1] * (len(sizes) - len(own)) + list(own), [1] * (len(own) - len(sizes)) + list(sizes), strict=True)
    return [a if b == 1 else b if a == 1 or type(b) is int else a for a, b in pairs]


def _untouched_sizes(node: ir.Node, shape: ir.Shape, known: KnownValues) -> Sizes:
    """An op with computed bounds still keeps the rank, and the sizes of the axes that it does not touch."""
    if node.op_type == "Resize" and len(node.inputs) == 4 and "keep_aspect_ratio_policy" not in node.attributes:
        given = known.sizes(node.inputs[3]) if node.inputs[3] else None
        if given is not None and given.size == len(shape):
            return list(given)
    touched = _touched_axes(node, len(shape), known)
    return [None if axis in touched else size for axis, size in enumerate(shape)]


def _touched_axes(node: ir.Node, rank: int, known: KnownValues) -> Sequence[int]:
    op, (_, first, _, axes) = node.op_type, (*node.inputs, None, None, None)[:4]
    amounts = None if first is None else known.sizes(first)
    if op == "Split":
        return [node.attributes.get_int("axis", 0) % rank]
    if op == "Slice" and axes is not None and (listed := known.known(axes)) is not None:
        return list(listed.ravel() % rank)
    if op == "Pad" and axes is None and amounts is not None and amounts.size == 2 * rank:
        return [place % rank for place, amount in enumerate(amounts) if amount != 0]
    if op == "Tile" and amounts is not None and amounts.size == rank:
        return [axis for axis, amount in enumerate(amounts) if amount != 1]
    return range(rank)


def _add_sizes(node: ir.Node, sizes: Sizes) -> None:
    if negative := [size for size in sizes if type(size) is int and size < 0]:
        raise Misfit(f"an axis cannot have the size {negative[0]}")
    for result in node.outputs:
        inferred = [None] * len(sizes) if result.shape is None else list(result.shape)
        result.shape = ir.Shape([a if type(a) is int or b is None else b for a, b in zip(inferred, sizes, strict=True)])
