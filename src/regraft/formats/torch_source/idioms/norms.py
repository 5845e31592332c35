"""Normalisation that the source spells out in arithmetic."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from regraft.formats.torch_source.idioms.affine import restores
from regraft.formats.torch_source.idioms.patterns import Found, Pattern, match, matches
from regraft.formats.torch_source.members import Stored
from regraft.formats.torch_source.ops.normalisation import (
    batch_norm_layer,
    group_norm_layer,
    layer_norm_layer,
    rms_norm_layer,
)
from regraft.formats.torch_source.syntax import Expr, as_float32, plain
from regraft.formats.torch_source.translator import Translator, idiom
from regraft.formats.torch_source.value_facts import holds
from regraft.graph.common import Value, layer_of, made_by, shape_of


def _aligned(title: str, pattern: Pattern) -> Pattern:
    """`pattern`, perhaps with axes added or moved so that it broadcasts. `title` names it as it is then."""
    return ("=", title, [("Unsqueeze", pattern), ("Transpose", pattern), pattern])


_SPREAD = ("Sqrt", ("Add", "variance", "eps"))
_INVERSE = [("Reciprocal", _SPREAD), ("Div", 1, _SPREAD)]
_FACTOR = ("=", "factor", [("Mul", _INVERSE, "gamma"), _INVERSE])
_SHIFT = [("Sub", "beta", ("Mul", "mean", "factor")), ("Mul", ("Neg", "mean"), "factor")]
_CENTRED = ("Sub", "x", _aligned("shift", "mean"))
# As `tf.nn.batch_normalization` has it, and as the textbooks do.
_FOLDED = ("Add", ("Mul", "x", _aligned("scale", _FACTOR)), _aligned("shift", _SHIFT))
_PLAIN = [("Div", _CENTRED, _aligned("scale", _SPREAD)), ("Mul", _CENTRED, _aligned("scale", _INVERSE))]
_DEVIATION = ("Sub", "x", ["mean", ("Unsqueeze", "mean")])
_SQUARED = [("Mul", ("=", "deviation", _DEVIATION), "deviation"), ("Pow", ("=", "deviation", _DEVIATION), 2)]
_MEAN_SQUARE = ("=", "moment", ("ReduceMean", _SQUARED))
# Newer TensorFlow takes off the square of the deviations' mean, which is zero but for rounding.
_VARIANCE = [
    _MEAN_SQUARE,
    ("Max", ("Sub", _MEAN_SQUARE, ("Mul", ("=", "bias", ("ReduceMean", _DEVIATION)), "bias")), 0),
]
_AFFINE = {"weight": "gamma", "bias": "beta"}


@idiom("Add", "Mul", "Div")
def normalisation(t: Translator, node: ir.Node) -> Expr | None:
    for found in matches(t, [_FOLDED, _PLAIN], node.outputs[0], {}):
        x, eps = found["x"], t.known(found["eps"])
        if eps is None or eps.size != 1 or not eps.item() > 0 or x.shape is None or "float" not in holds(x):
            continue
        if t.known(x) is None and shape_of(node.outputs[0]) == t.shape(x):
            form = _with_own_statistics if t.known(found["mean"]) is None else _with_stored_statistics
            if (result := form(t, found, plain(eps.flat[0]))) is not None:
                return result
    return None


def _with_stored_statistics(t: Translator, found: Found, eps: float) -> Expr | None:
    x = found["x"]
    axes = [axis for axis in (1, -1) if all(t.per_channel(found[key], x, axis) for key in ("scale", "shift"))]
    slots = {"running_mean": "mean", "running_var": "variance", **_AFFINE}
    if not axes or not 2 <= t.rank(x) <= 5:
        return None
    if (tensors := _tensors(t, found, slots, [t.shape(x)[axes[0]] or 0])) is None:
        return None
    layer = batch_norm_layer(t, x, tensors, eps, 0.1, *(found.get(key) for key in slots.values()), hint=_hint(t))
    return t.call(layer, x) if axes[0] == 1 else layer(t(x).movedim(-1, 1)).movedim(1, -1)


def _with_own_statistics(t: Translator, found: Found, eps: float) -> Expr | None:
    x, rank = found["x"], t.rank(found["x"])
    spread = next(matches(t, _VARIANCE, found["variance"], found), None)
    if spread is None or not any(matches(t, ("ReduceMean", "x"), found["mean"], found)):
        return None
    axes = _axes(t, found["mean"], rank)
    means = [spread[key] for key in ("mean", "moment", "bias") if key in spread]
    if any(_axes(t, mean, rank) != axes for mean in means) or shape_of(spread["deviation"]) != t.shape(x):
        return None
    sizes = [t.shape(x)[axis] or 0 for axis in axes]
    kept = all(t.rank(mean) == rank for mean in means)
    if axes and axes == list(range(rank - len(axes), rank)) and all(sizes) and kept and not _is_moved(found):
        return _layer_norm(t, found, sizes, eps)
    return _batch_norm(t, found, spread["deviation"], eps) if axes == [0, *range(2, rank)] and rank <= 5 else None


def _is_moved(found: Found) -> bool:
    return any(made_by(found[key], "Transpose", "Unsqueeze") for key in ("scale", "shift"))


def _layer_norm(t: Translator, found: Found, sizes: list[int], eps: float) -> Expr | None:
    x, tensors = found["x"], _tensors(t, found, _AFFINE, sizes)
    affine = [found.get(key) for key in _AFFINE.values()]
    if tensors is None or any(t.shape(value)[-len(sizes) :] != tuple(sizes) for value in affine if value):
        return None
    return t.call(layer_norm_layer(t, sizes, tensors, eps, x, *affine, hint=_hint(t)), x)


def _batch_norm(t: Translator, found: Found, deviation: Value, eps: float) -> Expr | None:
    x, centre = found["x"], next(matches(t, ("Sub", "x", "centre"), deviation, found))["centre"]
    if not all(t.is_per_channel(value, x, 1) for value in (found["scale"], found["shift"], centre)):
        return None
    if (tensors := _tensors(t, found, _AFFINE, [t.shape(x)[1] or 0])) is None:
        return None
    return t.call(batch_norm_layer(t, x, tensors, eps, 0.1, x, *map(found.get, _AFFINE.values()), hint=_hint(t)), x)


def _axes(t: Translator, mean: Value, rank: int) -> list[int]:
    node = made_by(mean, "ReduceMean")
    axes = None if node is None or len(node.inputs) < 2 else t.known(node.inputs[1])
    return [] if axes is None else sorted((axes % rank).tolist())


def _tensors(t: Translator, found: Found, slots: dict[str, str], shape: Sequence[int]) -> dict[str, Stored] | None:
    """The layer has both a weight and a bias, or neither."""
    tensors = t.owned(**{slot: found.get(key) for slot, key in slots.items()})
    if tensors is None or any(stored.tensor.size != math.prod(shape) for stored in tensors.values()):
        return None
    tensors = {slot: stored.reshape(shape) for slot, stored in tensors.items()}
    if given := tensors.get("weight") or tensors.get("bias"):
        for slot, number in (("weight", 1), ("bias", 0)):
            tensors.setdefault(slot, given.filler_of(number))
    return tensors


def _hint(t: Translator) -> str:
    """The last op's own name, such as `add_1`, says nothing. Its scope does."""
    whole = layer_of(t.node).name
    return t.module or whole.rpartition("/")[0] or whole


@idiom("Reshape")
def layer_norm_of_rows(t: Translator, node: ir.Node) -> Expr | None:
    """Keras' LayerNormalization reshapes to (1, rows, features, 1), to use the kernel of batch normalisation."""
    normal = ("=", "normal", ("LayerNormalization", ("=", "rows", ("Reshape", "x")), "one"))
    found = match(t, ("Reshape", ("Add", ("Mul", normal, "scale"), "shift")), node.outputs[0])
    if found is None or not restores(t, node, found["x"]) or (inner := found["normal"].producer()) is None:
        return None
    features = t.shape(found["x"])[-1]
    fills = (t.is_filled(found[key], number) for key, number in [("one", 1), ("scale", 1), ("shift", 0)])
    if features is None or (shape_of(found["rows"]) or ())[2:] != (features, 1) or not all(fills):
        return None
    if inner.attributes.get_int("axis") != 2 or len(inner.inputs) > 2:
        return None
    eps = as_float32(inner.attributes.get_float("epsilon", 1e-5))
    return t.call(layer_norm_layer(t, [features], {}, eps, hint=_hint(t)), found["x"])


_ROOT_MEAN = ("Sqrt", ("Add", ("=", "moment", ("ReduceMean", [("Pow", "x", 2), ("Mul", "x", "x")])), "eps"))
_RMS = [("Div", "x", _ROOT_MEAN), ("Mul", "x", [("Reciprocal", _ROOT_MEAN), ("Div", 1, _ROOT_MEAN)])]


@idiom("Mul")
def root_mean_square(t: Translator, node: ir.Node) -> Expr | None:
    found = match(t, ("Mul", ("=", "normal", _RMS), "gamma"), node.outputs[0])
    if found is None or found["normal"] in t.calls or (x := found["x"]).shape is None or found["moment"].shape is None:
        return None
    eps, weight, rank = t.literal(found["eps"]), t.per_channel(found["gamma"], x, -1), t.rank(x)
    over_last = _axes(t, found["moment"], rank) == [rank - 1] and t.rank(found["moment"]) == rank
    if eps is None or weight is None or not over_last or t.rank(node.outputs[0]) != rank or "float" not in holds(x):
        return None
    return rms_norm_layer(t, weight, eps, found["gamma"], hint=_hint(t))(t(x))


@idiom("Add")
def groups_as_instances(t: Translator, node: ir.Node) -> Expr | None:
    """PyTorch exports a group norm as an instance norm of (batch, groups, the rest)."""
    normal = ("=", "normal", ("InstanceNormalization", ("=", "groups", ("Reshape", "x", "target")), "one", "zero"))
    found = match(t, ("Add", ("Mul", ("=", "whole", ("Reshape", normal)), "gamma"), "beta"), node.outputs[0])
    if found is None or not (t.is_filled(found["one"], 1) and t.is_filled(found["zero"], 0)):
        return None
    x, target = found["x"], t.known(found["target"])
    inner, outer = found["normal"].producer(), found["whole"].producer()
    weight, bias = (t.per_channel(found[key], x) for key in ("gamma", "beta"))
    if target is None or weight is None or bias is None or inner is None or outer is None or not restores(t, outer, x):
        return None
    batch, groups, *_ = target.tolist()
    if batch not in (0, t.shape(x)[0]) or groups < 1 or weight.tensor.size % groups:
        return None
    eps, tensors = as_float32(inner.attributes.get_float("epsilon", 1e-5)), {"weight": weight, "bias": bias}
    key = found["gamma"], found["beta"]
    return group_norm_layer(t, groups, weight.tensor.size, tensors, eps, *key, hint=_hint(t))(t(x))
