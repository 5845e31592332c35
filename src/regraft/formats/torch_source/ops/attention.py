"""Attention and rotary embeddings."""

import math

from regraft.formats.torch_source.syntax import Expr, F, Syntax, name, torch
from regraft.formats.torch_source.translator import Number, Translator, translates
from regraft.formats.torch_source.value_facts import Unsupported, holds
from regraft.graph.common import Value, is_read

_SHORT_MASKS_SINCE = 24


@translates("Attention")
def attention(
    t: Translator,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> list[Expr]:
    query = t.let(_heads(t, q, q_num_heads), "q", q)
    keys, values = _cached(t, k, past_k, kv_num_heads, "k"), _cached(t, v, past_v, kv_num_heads, "v")
    groups = q_num_heads // kv_num_heads if t.rank(q) == 3 else _groups(t, q, k)
    key, value = (x if groups == 1 else x.repeat_interleave(groups, dim=1) for x in (keys, values))
    value = value if v.dtype == q.dtype else value.to(t.dtype(q))
    left, right = (None if size < 0 else size for size in (left_window_size, 0 if is_causal else right_window_size))
    limits: dict[str, Syntax] = {
        "mask": _whole_mask(t, mask, keys, None if past_k else k) if mask else None,
        "past": t.size(past_k, 2) if past_k and (left, right) != (None, None) else None,
        "lengths": t(lengths) if lengths else None,
        "left": left,
        "right": right,
    }
    limits = {title: limit for title, limit in limits.items() if limit is not None}
    bias = t.let(name("attention_bias")(query, keys, **limits), "bias", q) if limits else None
    if softcap > 0 or any(map(is_read, t.node.outputs[3:])):
        size = t.size(q, -1) // (q_num_heads if t.rank(q) == 3 else 1)
        stages = _stages(t, q, query @ key.transpose(2, 3), size, scale, softcap, bias)
        return [_merged(t, q, stages[3] @ value), keys, values, stages[qk_matmul_output_mode]]
    options = _masking(t, mask, q, limits, bias)
    y = F.scaled_dot_product_attention(query, key, value, **options, scale=scale)
    return [_merged(t, q, t.let(y, "", q)), keys, values]


def _heads(t: Translator, x: Value, count: int) -> Expr:
    """As (batch, heads, steps, features)."""
    return t(x) if t.rank(x) == 4 else t(x).unflatten(2, (count, -1)).transpose(1, 2)


def _merged(t: Translator, like: Value, heads: Expr) -> Expr:
    return heads if t.rank(like) == 4 else heads.transpose(1, 2).flatten(2)


def _cached(t: Translator, x: Value, past: Value | None, heads: int, hint: str) -> Expr:
    new = _heads(t, x, heads)
    return t.let(new if past is None else torch.cat([t(past), new], dim=2), hint, x)


def _groups(t: Translator, q: Value, k: Value) -> Number:
    """How many heads of queries share one head of keys."""
    return t.size(q, 1) // t.size(k, 1)


def _whole_mask(t: Translator, mask: Value, keys: Expr, k: Value | None) -> Expr:
    """A mask may be shorter than the keys, and then hides the rest. `k` holds all the keys, if any value does."""
    if holds(mask) != "bool" and "float" not in holds(mask):
        raise Unsupported("its mask holds integers")
    width = t.shape(mask)[-1]
    if (t.node.version or 0) < _SHORT_MASKS_SINCE or (k and width is not None and width == t.shape(k)[-2]):
        return t(mask)
    missing = keys.shape[2] - t.size(mask, -1)
    return t.let(F.pad(t(mask), (0, missing), value=None if holds(mask) == "bool" else -math.inf), "mask", mask)


def _masking(
    t: Translator, mask: Value | None, q: Value, limits: dict[str, Syntax], bias: Expr | None
) -> dict[str, Syntax]:
    """PyTorch's own arguments, where one of them says it all."""
    if limits == {"right": 0}:
        return {"is_causal": True}
    is_plain = mask is not None and len(limits) == 1 and t.rank(mask) > 1 and holds(mask) in ("bool", holds(q))
    return {"attn_mask": limits["mask"] if is_plain else bias}


def _stages(
    t: Translator, q: Value, products: Expr, size: Number, scale: float | None, cap: float, bias: Expr | None
) -> list[Expr]:
    """The scores as they are, capped, masked, and as weights."""
    if scale is None and isinstance(size, Expr):
        raise Unsupported("the size of its heads is not known")
    scores = t.let(products * (scale or 1 / math.sqrt(size)), "scores", q)
    capped = t.let(torch.tanh(scores / cap) * cap, "capped", q) if cap > 0 else scores
    masked = capped if bias is None else t.let(capped + bias, "masked", q)
    return [scores, capped, masked, t.let(name("masked_softmax")(masked), "weights", q)]


@translates("RotaryEmbedding")
def rotary_embedding(
    t: Translator,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Expr:
    """`torch.onnx.ops.rotary_embedding` has no gradient. The angles tell how many features are rotated."""
    angles = [
        t.let((t(table) if positions is None else t(table)[t(positions)]).unsqueeze(1), hint, x)
        for table, hint in ((cos, "cos"), (sin, "sin"))
    ]
    return _merged(t, x, name("rotate")(_heads(t, x, num_heads), *angles, interleaved=bool(interleaved) or None))
