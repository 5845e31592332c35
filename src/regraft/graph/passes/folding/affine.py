"""Read a node as `x * scale + shift`, with one number for all of `x` or one for each place along an axis."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.graph.common import Value, dtype_of, shape_of
from regraft.graph.initialisers import array_of, tensor_of
from regraft.graph.passes.folding.idle_ops import keeps_shape

AFFINE_OPS = ("Add", "BatchNormalization", "Div", "Mul", "Neg", "Sub")


@dataclass(frozen=True)
class Affine:
    """`scale` and `shift` are finite float64 vectors. With no `axis` they have one element."""

    x: Value
    axis: int | None
    scale: Array
    shift: Array

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())


def affine_of(node: ir.Node) -> Affine | None:
    if node.outputs[0].shape is None or dtype_of(node.outputs[0]).kind != "f":
        return None
    with np.errstate(all="ignore"):
        found = _normalisation(node) if node.op_type == "BatchNormalization" else _arithmetic(node)
    return found if found and np.isfinite(found.scale).all() and np.isfinite(found.shift).all() else None


def _normalisation(node: ir.Node) -> Affine | None:
    x, *weights = node.inputs
    arrays = [array.astype(np.float64) for w in weights if (array := array_of(w)) is not None]
    if x is None or len(arrays) < 4 or len(shape_of(x) or ()) < 2 or node.attributes.get_int("training_mode"):
        return None
    scale, shift, mean, variance = arrays
    factor = scale / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    return Affine(x, 1, factor, shift - mean * factor)


def _arithmetic(node: ir.Node) -> Affine | None:
    op, swapped = node.op_type, tensor_of(node.inputs[0]) is not None
    x, operand = node.inputs[::-1] if swapped and op != "Neg" else (*node.inputs, None)[:2]
    if x is None or x.const_value is not None or (op == "Div" and swapped):
        return None
    if op == "Neg":
        return Affine(x, None, -np.ones(1), np.zeros(1))
    tensor = tensor_of(operand)
    if tensor is None or not keeps_shape(x, tensor.shape) or sum(size != 1 for size in tensor.shape) > 1:
        return None
    lacking = len(shape_of(x) or ()) - tensor.ndim
    axis = next((lacking + place for place, size in enumerate(tensor.shape) if size != 1), None)
    numbers = tensor.numpy().astype(np.float64).ravel()
    if op in ("Div", "Mul"):
        return Affine(x, axis, numbers if op == "Mul" else 1 / numbers, np.zeros_like(numbers))
    sign = -1 if op == "Sub" else 1
    return Affine(x, axis, np.full_like(numbers, sign if swapped else 1), numbers if swapped else sign * numbers)
