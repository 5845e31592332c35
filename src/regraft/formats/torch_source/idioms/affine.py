"""Fold a stored scale or shift into the layer before it, and a dense layer's reshaping into the layer itself."""

import math
import re

import numpy as np
import onnx_ir as ir

from regraft.formats.torch_source.idioms.patterns import match, only_use
from regraft.formats.torch_source.members import Member, Stored
from regraft.formats.torch_source.ops.linear import dense_layer
from regraft.formats.torch_source.syntax import Expr
from regraft.formats.torch_source.translator import Translator, idiom
from regraft.formats.torch_source.value_facts import holds
from regraft.graph.common import Value, layer_of, shape_of, static_shape
from regraft.graph.origins import permutation


@idiom("Add", "Mul")
def scale_or_shift(t: Translator, node: ir.Node) -> Expr | None:
    """Caffe's Scale after a BatchNorm, and TensorFlow's BiasAdd."""
    for y, factor in (node.inputs, node.inputs[::-1]):
        if y is None or factor is None or y not in t.calls or not only_use(y) or t.literal(factor) is not None:
            continue
        call = t.calls[y]
        if (stored := _fitting(t, call.member, factor, y)) is None:
            continue
        # Steps of an unrolled cell share one layer, even if each cuts the bias from a larger tensor anew.
        key = (stored.part, stored.tensor.numpy().tobytes()) if stored.part else factor
        fold = _with_weight if node.op_type == "Mul" else _with_bias
        if (member := fold(t, call.member, stored, key)) is not None:
            return t.call(member, call.source, call.argument)
    return None


def _fitting(t: Translator, layer: Member, factor: Value, y: Value) -> Stored | None:
    """`factor` in the shape of the layer's own scale or bias, if it is stored and broadcasts over `y` as those do."""
    if layer.kind != "norm":
        return t.per_channel(factor, y, axis=-1 if layer.kind == "fc" else 1)
    size = layer.constructor.arguments[0].value
    shape = tuple(int(part.text) for part in size.parts or [size])
    own, stored = static_shape(factor) or (), t.stored(factor)
    if stored is None or own[-len(shape) :] != shape or np.prod(own) != np.prod(shape) or len(own) > t.rank(y):
        return None
    return stored.reshape(shape)


def _with_weight(t: Translator, layer: Member, weight: Stored, key: object) -> Member | None:
    if layer.kind not in ("bn", "norm") or "weight" in layer.tensors:
        return None
    if layer.kind == "norm":
        return _changed(t, layer, {"weight": weight}, key, elementwise_affine=True, bias=False)
    return _changed(t, layer, {"weight": weight, "bias": weight.filler_of(0)}, key, affine=True)


def _with_bias(t: Translator, layer: Member, bias: Stored, key: object) -> Member | None:
    has_bias = "bias" in layer.tensors and not layer.tensors["bias"].filler
    if has_bias or layer.kind not in ("bn", "norm", "conv", "deconv", "fc"):
        return None
    tensors = {"weight": layer.tensors.get("weight") or bias.filler_of(1), "bias": bias}
    return _changed(t, layer, tensors, key, bias=True, affine=True, elementwise_affine=True)


def _changed(t: Translator, layer: Member, tensors: dict[str, Stored], key: object, **arguments: bool) -> Member:
    member = t.layer(
        layer.kind, layer.constructor.changed(arguments), layer.tensors | tensors, layer, key, hint=layer.hint
    )
    member.general = layer.general and layer.general.changed(arguments)
    return member


@idiom("Reshape")
def dense_over_last_axis(t: Translator, node: ir.Node) -> Expr | None:
    """TensorFlow flattens a sequence to rows for a dense layer, and restores it after. `nn.Linear` needs neither."""
    y, result = node.inputs[0], node.outputs[0]
    call = None if y is None else t.calls.get(y)
    if call is None or call.member.kind != "fc" or call.source is None or y is None or not only_use(y):
        return None
    found = match(t, ("Reshape", "x"), call.source)
    if found is None or any(value.shape is None for value in (found["x"], call.source, y, result)):
        return None
    same_rows = t.shape(found["x"])[-1:] == t.shape(call.source)[-1:] and t.shape(y)[-1:] == t.shape(result)[-1:]
    if not same_rows or t.shape(call.source)[-1] is None or not restores(t, node, found["x"], skip_last=True):
        return None
    return t.call(call.member, found["x"])


@idiom("Transpose")
def features_as_image(t: Translator, node: ir.Node) -> Expr | None:
    """(N, C) is reshaped to a channels-last image of one pixel, as squeeze-and-excitation does."""
    found = match(t, ("Transpose", ("Reshape", "x")), node.outputs[0])
    after = shape_of(node.outputs[0]) or ()
    if found is None or permutation(node) != (0, 3, 1, 2) or None in after[1:]:
        return None
    fits = after[2:] == (1, 1) and (shape_of(found["x"]) or ())[1:] == after[1:2]
    return t(found["x"])[:, :, None, None] if fits else None


@idiom("Einsum", "Add")
def dense_by_einsum(t: Translator, node: ir.Node) -> Expr | None:
    """Keras' attention projects with "abc,cde->abde": a dense layer whose inputs or outputs have several axes."""
    product = ("=", "product", ("Einsum", "x", "kernel"))
    found = match(t, [product, ("Add", product, "bias")], node.outputs[0])
    if found is None or (einsum := found["product"].producer()) is None or len(einsum.inputs) != 2:
        return None
    if einsum is not node and not only_use(found["product"]):
        return None
    letters = re.fullmatch(r"(\w+)(\w+),\2(\w+)->\1\3", einsum.attributes["equation"].as_string())
    tensors = t.owned(weight=found["kernel"], bias=found.get("bias"))
    if letters is None or tensors is None or len(set(every := "".join(letters.groups()))) != len(every):
        return None
    summed, shape = len(letters[2]), tensors["weight"].tensor.shape
    features, units, x = math.prod(shape[:summed]), math.prod(shape[summed:]), found["x"]
    if (shape_of(x) or ())[-summed:] != shape[:summed] or "float" not in holds(x):
        return None
    if bias := tensors.get("bias"):
        if bias.tensor.shape != shape[summed:]:
            return None
        tensors["bias"] = bias.reshape([units])
    weight = tensors["weight"]
    tensors["weight"] = Stored(weight.tensor.reshape([features, units]).transpose((1, 0)), weight.origin)
    layer = dense_layer(t, tensors, found["kernel"], found.get("bias"), hint=layer_of(einsum).name)
    y = layer(t(x).flatten(-summed) if summed > 1 else t(x))
    return y.unflatten(-1, shape[summed:]) if len(shape) - summed > 1 else y


def restores(t: Translator, reshape: ir.Node, x: Value, skip_last: bool = False) -> bool:
    """Whether a Reshape, whose input has as many elements as `x`, gives the shape of `x`.

    It does if all sizes but one are known to be equal. With `skip_last`, the last axis is not compared.
    """
    old, new, target = shape_of(x), shape_of(reshape.outputs[0]), reshape.inputs[1]
    if old is None or new is None or len(old) != len(new) or target is None:
        return False
    numbers = t.numbers(target)
    unsure = [
        axis
        for axis in range(len(old) - skip_last)
        if (old[axis] is None or old[axis] != new[axis]) and (numbers is None or not t.is_size(numbers[axis], x, axis))
    ]
    return len(unsure) <= 1
