"""Layers that join tensors, and their masks: with AND before Keras 3, and with OR since 3.4."""

from collections.abc import Sequence

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.reading.network import Json
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, larger, where
from regraft.ops.elementwise import fold
from regraft.ops.normalisation import unit_length
from regraft.ops.operands import axis_of
from regraft.ops.reductions import reduce
from regraft.ops.shapes import full, move_axis, reshape, unsqueeze
from regraft.ops.sizes import product

_FOLDS = {"Add": "add", "Subtract": "sub", "Multiply": "mul", "Maximum": "maximum", "Minimum": "minimum"}
_MODES = {"sum": "Add", "mul": "Multiply", "max": "Maximum", "ave": "Average"}  # of Keras 1's one Merge layer
_NEUTRAL = {"Multiply": 1, "Maximum": -float("inf"), "Minimum": float("inf")}


def _operands(g: Builder, layer: LayerCall, xs: Json) -> list[Value]:
    """A list may hold constants. Keras 3 promotes integers that are merged with floats."""
    listed = [xs] if isinstance(xs, Value) else xs
    values = [x if isinstance(x, Value) else g.constant(x, layer.dtype) for x in listed]
    return values if len({g.dtype(x) for x in values}) == 1 else [layer.cast(x) for x in values]


def combine(g: Builder, op: str, xs: Sequence[Value]) -> Value:
    """A tensor of lower rank gains its axes after the batch."""
    if all(x.shape is not None for x in xs):
        rank = max(map(g.rank, xs))
        xs = [unsqueeze(g, x, range(1, 1 + rank - g.rank(x))) if g.rank(x) else x for x in xs]
    return g.op("Div", fold(g, "add", xs), len(xs)) if op == "Average" else fold(g, _FOLDS[op], xs)


@keras_layer(*_FOLDS, "Average")
def merge(g: Builder, layer: LayerCall, inputs: Sequence[Value]) -> Value:
    xs = _operands(g, layer, inputs)
    if layer.mask is None or not layer.version.since(3, 4):
        return combine(g, layer.op, xs)
    # A masked operand is left out. Where all are, a product is 0, and the others take the first.
    masks = [None if mask is None else Term(g, mask).op("Unsqueeze", [-1]) for mask in layer.mask]
    kept = [x if m is None else where(m, x, _NEUTRAL[layer.op]).value for x, m in zip(xs, masks, strict=True)]
    y, present = combine(g, layer.op, kept), [mask.value for mask in masks if mask is not None]
    if len(present) < len(xs):
        return y
    return g.op("Where", fold(g, "logical_or", present), y, 0.0 if layer.op == "Multiply" else xs[0])


@keras_layer(*(f"{op}.compute_mask" for op in (*_FOLDS, "Average")))
def merged_mask(g: Builder, layer: LayerCall, inputs: object) -> Value | None:
    present = [mask for mask in layer.mask or () if mask is not None]
    if not present or (layer.version.since(3, 4) and len(present) < len(layer.mask)):
        return None
    return fold(g, "logical_or" if layer.version.since(3, 4) else "logical_and", present)


@keras_layer("Concatenate")
def concatenate(g: Builder, layer: LayerCall, inputs: Sequence[Value]) -> Value:
    return g.op("Concat", *_operands(g, layer, inputs), axis=layer.attr("axis", -1))


@keras_layer("Concatenate.compute_mask")
def concatenated_mask(g: Builder, layer: LayerCall, xs: Sequence[Value]) -> Value | None:
    """An input without a mask counts as wholly unmasked."""
    if layer.mask is None:
        return None
    kind, masks = "any" if layer.version.since(3, 4) else "all", []
    for x, mask in zip(xs, layer.mask, strict=True):
        mask = full(g, g.sizes(x)[:-1], True, np.dtype(bool)) if mask is None else mask
        masks.append(reduce(g, kind, mask, [-1]) if g.rank(mask) == g.rank(x) else mask)
    axis = axis_of(g, xs[0], layer.attr("concat_axis" if layer.op == "Merge" else "axis", -1))
    if axis == g.rank(xs[0]) - 1:
        return fold(g, "logical_or" if kind == "any" else "logical_and", masks)
    return g.op("Concat", *masks, axis=axis)


def _dot_axes(g: Builder, layer: LayerCall, key: str, xs: Sequence[Value]) -> list[int]:
    given = layer.attr(key)
    return [axis_of(g, x, axis) for x, axis in zip(xs, [given] * 2 if isinstance(given, int) else given, strict=True)]


def _batch_dot(g: Builder, layer: LayerCall, a: Value, b: Value, axes: Sequence[int]) -> Value:
    """For each sample, the sum over one axis of each.

    Before Keras 2.2.5 and TensorFlow 2, further leading axes were batches too.
    """
    if g.rank(a) == g.rank(b) == 2:
        return g.op("ReduceSum", g.op("Mul", a, b), [1])
    if (
        max(g.rank(a), g.rank(b)) > 3
        and not layer.version.on_theano
        and not layer.version.since(2, 2, 5, tensorflow=(2,))
    ):
        if g.rank(a) != g.rank(b):
            raise RegraftError("this version of Keras does not compute a valid product for inputs of these ranks")
        last = g.rank(a) - 1
        a, b = a if axes[0] == last else move_axis(g, a, -1, -2), move_axis(g, b, -1, -2) if axes[1] == last else b
        return g.op("MatMul", a, b)
    a, b = move_axis(g, a, axes[0], -1), move_axis(g, b, axes[1], 1)
    (batch, *rows, depth), columns = g.sizes(a), g.sizes(b)[2:]
    y = g.op(
        "MatMul", reshape(g, a, [batch, product(g, rows), depth]), reshape(g, b, [batch, depth, product(g, columns)])
    )
    return reshape(g, y, [batch, *rows, *columns])


@keras_layer("Dot")
def dot(g: Builder, layer: LayerCall, inputs: Sequence[Value]) -> Value:
    xs = _operands(g, layer, inputs)
    axes = _dot_axes(g, layer, "axes", xs)
    if layer.attr("normalize", False):
        least = 1e-14 if layer.version.since(3) else 1e-12
        xs = [unit_length(g, x, [axis], least) for x, axis in zip(xs, axes, strict=True)]
    return _batch_dot(g, layer, xs[0], xs[1], axes)


@keras_layer("Merge")
def merge_by_mode(g: Builder, layer: LayerCall, xs: Sequence[Value]) -> Value:
    layer.ignore("mode_type", "concat_axis", "dot_axes", "arguments", "output_shape", "output_shape_type")
    layer.ignore("output_mask", "output_mask_type")  # these serve a mode that is a function
    mode = layer.choice("mode", *_MODES, "concat", "dot", "cos")
    if mode in _MODES:
        return combine(g, _MODES[mode], xs)
    if mode == "concat":
        return g.op("Concat", *xs, axis=layer.attr("concat_axis"))
    (a, b), axes = xs, _dot_axes(g, layer, "dot_axes", xs)
    y = _batch_dot(g, layer, a, b, axes)
    if mode == "dot":
        return y
    lengths = (Term(g, _batch_dot(g, layer, a, a, axes)) * _batch_dot(g, layer, b, b, axes)).op("Sqrt")
    return (Term(g, y) / larger(lengths, 1e-7)).op("Unsqueeze", [1]).value


@keras_layer("Merge.compute_mask")
def mask_by_mode(g: Builder, layer: LayerCall, xs: Sequence[Value]) -> Value | None:
    return (concatenated_mask if layer.config["mode"] == "concat" else merged_mask)(g, layer, xs)
