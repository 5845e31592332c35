"""Attention that the source spells out as two products and a softmax."""

import math

import onnx_ir as ir

from regraft.formats.torch_source.idioms.patterns import Found, match, matches, only_use
from regraft.formats.torch_source.ops.shaping import permuted
from regraft.formats.torch_source.syntax import Expr, F, as_float32
from regraft.formats.torch_source.translator import Translator, idiom
from regraft.formats.torch_source.value_facts import holds
from regraft.graph.common import Value, made_by, shape_of
from regraft.graph.origins import permutation

_PRODUCT = ("=", "product", ("MatMul", "q", "keys"))
_SCALED = ("=", "scaled", [("Mul", _PRODUCT, "factor"), ("Div", _PRODUCT, "divisor"), _PRODUCT])
_SOFTMAX = ("=", "softmax", ("Softmax", ("=", "scores", [("Add", _SCALED, "mask"), _SCALED])))
# A query that may see no key gives NaN, which PyTorch's exporter replaces by 0 as its own attention does.
_WEIGHTS = ("=", "weights", [("Where", ("IsNaN", "softmax"), 0, _SOFTMAX), _SOFTMAX])


@idiom("MatMul")
def attention(t: Translator, node: ir.Node) -> Expr | None:
    found = next((it for it in matches(t, ("MatMul", _WEIGHTS, "v"), node.outputs[0], {}) if _fits(t, it)), None)
    if found is None:
        return None
    (q, of_q), (keys, of_keys) = _unscaled(t, found["q"]), _unscaled(t, found["keys"])
    factor, divisor = (_number(t, found[key]) if key in found else 1 for key in ("factor", "divisor"))
    if not factor or not divisor or (scale := of_q * of_keys * factor / divisor) <= 0:
        return None
    is_usual = math.isclose(scale**-2, t.shape(q)[-1] or 0, rel_tol=1e-6)
    mask = t(found["mask"]) if "mask" in found else None
    k = t.let(_untransposed(t, keys), "", keys)
    return F.scaled_dot_product_attention(
        t(q), k, t(found["v"]), attn_mask=mask, scale=None if is_usual else as_float32(scale)
    )


def _fits(t: Translator, found: Found) -> bool:
    """No other op reads the inner tensors, no operand is a dense layer's weight, and the mask is no larger."""
    operands, softmax = [found[key] for key in ("q", "keys", "v")], found["softmax"].producer()
    ranks = {len(shape_of(x) or ()) for x in (*operands, found["scores"])}
    if softmax is None or len(ranks) > 1 or min(ranks) < 3 or "float" not in holds(found["q"]):
        return False
    has_weight = any(x.const_value is not None for x in operands)
    if has_weight or softmax.attributes.get_int("axis", -1) not in (-1, min(ranks) - 1):
        return False
    is_guarded = found["weights"] is not found["softmax"]
    is_private = all(only_use(found[key]) for key in ("product", "scaled", "scores", "weights"))
    if not is_private or (is_guarded and (len(found["softmax"].uses()) > 2 or found["softmax"].is_graph_output())):
        return False
    return _adds_no_size(found.get("mask", found["product"]), found["product"])


def _adds_no_size(mask: Value, scores: Value) -> bool:
    own, theirs = shape_of(mask) or (), shape_of(scores) or ()
    return 1 < len(own) <= len(theirs) and all(a == 1 or b != 1 for a, b in zip(own[::-1], theirs[::-1], strict=False))


def _number(t: Translator, value: Value) -> float | None:
    """The one number in what is worked out from constants."""
    if value.const_value is not None:
        return t.literal(value)
    array = t.known(value) if math.prod(size or 2 for size in shape_of(value) or ()) == 1 else None
    return None if array is None else float(array.item())


def _unscaled(t: Translator, value: Value) -> tuple[Value, float]:
    for found in matches(t, ("Mul", "x", "factor"), value, {}):
        if (factor := _number(t, found["factor"])) and shape_of(found["x"]) == shape_of(value):
            return found["x"], factor
    return value, 1


def _untransposed(t: Translator, keys: Value) -> Expr:
    """`keys` with their last two axes swapped back."""
    if (node := made_by(keys, "Transpose")) is not None and (perm := permutation(node)):
        return permuted(t(node.inputs[0]), [*perm[:-2], perm[-1], perm[-2]])
    return t(original) if (original := _transposed_as_matrices(t, keys)) else t(keys).transpose(-2, -1)


def _transposed_as_matrices(t: Translator, keys: Value) -> Value | None:
    """PyTorch's exporter joins the leading axes of `k`, transposes it, and parts them again."""
    flat = ("=", "flat", ("Reshape", "k", "joined"))
    found = match(t, ("Reshape", ("=", "swapped", ("Transpose", flat)), "parted"), keys)
    swap = found["swapped"].producer() if found else None
    if found is None or swap is None or permutation(swap) != (0, 2, 1):
        return None
    k, rank = found["k"], t.rank(keys)
    if len(shape_of(k) or ()) != rank:
        return None

    def has(value: Value, target: Value, axis: int, of_k: int) -> bool:
        size, numbers = t.shape(value)[axis], t.numbers(target)
        return size == t.shape(k)[of_k] if size else numbers is not None and t.is_size(numbers[axis], k, of_k % rank)

    parted = enumerate([*range(rank - 2), -1, -2])
    joins = all(has(found["flat"], found["joined"], axis, axis) for axis in (-2, -1))
    return k if joins and all(has(keys, found["parted"], *axes) for axes in parted) else None
