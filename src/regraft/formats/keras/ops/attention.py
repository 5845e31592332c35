"""Luong's and Bahdanau's attention, and attention with several heads."""

import math
from collections.abc import Sequence

from regraft.core.errors import RegraftError
from regraft.formats.keras import keras_layer
from regraft.formats.keras.lowering.layer_call import LayerCall
from regraft.formats.keras.ops.activations import masked_softmax
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.dense import dense, matmul
from regraft.ops.elementwise import fold
from regraft.ops.shapes import count_to, reshape, unsqueeze
from regraft.ops.sizes import Size, product

keras_layer.ignore("(query|key|value|output)_shape|use_gate|flash_attention", "MultiHeadAttention")
keras_layer.ignore("use_gate|flash_attention", "GroupedQueryAttention")


def _distances(g: Builder, queries: Size, keys: Size) -> Term:
    """How far each key lies before each query."""
    return Term(g, count_to(g, queries)).op("Unsqueeze", [1]) - count_to(g, keys)


def _flags(g: Builder, mask: Value | None, axis: int) -> list[Value]:
    return [] if mask is None or mask.shape == () else [g.op("Unsqueeze", g.cast(mask, bool), [axis])]


def _scores(g: Builder, layer: LayerCall, query: Value, key: Value) -> Term:
    layer.ignore("use_scale")
    scale = layer.optional("scale")
    if layer.op == "Attention" and layer.choice("score_mode", "dot", "concat") == "dot":
        scores = Term(g, matmul(g, query, key, transpose_b=True))
        return scores if scale is None else scores * scale
    sums = Term(g, unsqueeze(g, query, [-2])) + unsqueeze(g, key, [-3])
    if layer.op == "AdditiveAttention":
        return (sums.op("Tanh") if scale is None else sums.op("Tanh") * scale).op("ReduceSum", [-1], keepdims=0)
    squashed = (sums if scale is None else sums * scale).op("Tanh")
    return squashed.op("ReduceSum", [-1], keepdims=0) * layer.weight("concat_score_weight", ())


@keras_layer("Attention", "AdditiveAttention")
def attention(
    g: Builder,
    layer: LayerCall,
    inputs: Sequence[Value],
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> list[Value]:
    layer.refuse_training("dropout")
    query, value, key = (*inputs, inputs[1])[:3]
    query_mask, value_mask = (layer.mask or [None, None])[:2]
    allowed = _flags(g, value_mask, -2)
    if layer.attr("causal", False) or use_causal_mask:
        allowed.append((_distances(g, g.size(query, -2), g.size(key, -2)) >= 0).value)
    mask = fold(g, "logical_and", allowed) if allowed else None
    # A causal mask alone leaves no row empty, and so means the same in every version.
    is_new = value_mask is not None and layer.version.since(3, 16)
    weights = masked_softmax(g, _scores(g, layer, query, key).value, [-1], mask, adds=not is_new, zeroes=is_new)
    y = matmul(g, weights, value)
    for asked in _flags(g, query_mask, -1):
        y = where(Term(g, asked), y, 0).value
    return [y, weights] if return_attention_scores else [y]


def _project(g: Builder, layer: LayerCall, part: str, x: Value, heads: int, depth: int) -> Value:
    """From (..., features) to (..., heads, depth)."""
    kernel = g.op("Flatten", layer.weight(f"{part}/kernel", (g.shape(x)[-1], heads, depth)))
    bias = layer.optional(f"{part}/bias", (heads, depth))
    y = dense(g, layer.cast(x), kernel, None if bias is None else g.op("Reshape", bias, [-1]))
    return reshape(g, y, [*g.sizes(x)[:-1], heads, depth])


def _merge_heads(g: Builder, layer: LayerCall, x: Value) -> Value:
    *outer, heads, depth = g.sizes(x)
    sizes = g.shape(layer.weight("output/kernel"))[2:]
    kernel = g.op("Flatten", layer.weight("output/kernel", (*g.shape(x)[-2:], *sizes)), axis=2)
    bias = layer.optional("output/bias", sizes)
    flat = reshape(g, x, [*outer, product(g, [heads, depth])])
    y = dense(g, flat, kernel, None if bias is None else g.op("Reshape", bias, [-1]))
    return reshape(g, y, [*outer, *(size or 0 for size in sizes)])


def _allowed(
    g: Builder, layer: LayerCall, query: Value, value: Value, masks: Sequence[Value | None], causal: bool
) -> Value | None:
    """`masks` are those of the query, the value and the key, and then the one that the call names."""
    parts = [*_flags(g, masks[0], -1), *_flags(g, masks[1], -2), *_flags(g, masks[2], -2)]
    window = layer.attr("sliding_window", None)
    if causal or window is not None:
        distances = _distances(g, g.size(query, 1), g.size(value, 1)).op("Unsqueeze", [0])
        parts += [(distances >= 0).value] if causal else []
        parts += [] if window is None else [(abs(distances) < window).value]
    named = masks[3] if masks[3] is None or isinstance(masks[3], Value) else g.constant(masks[3])
    if not parts and not layer.version.since(3):
        return named  # Keras 2 scales its penalty by a mask of floats
    parts += [] if named is None else [g.cast(named, bool)]
    return fold(g, "logical_and", parts) if parts else None


def _attend(
    g: Builder,
    layer: LayerCall,
    projected: Sequence[Value],
    axes: Sequence[int],
    mask: Value | None,
    scored: bool,
    may_mask_rows: bool,
) -> tuple[Value, Value]:
    """The query, the key and the value are each (..., heads, depth). It gives the result and the scores.

    Versions of Keras differ only in a row that is wholly masked.
    """
    rank, count = g.rank(projected[0]), len(axes)
    order = [*(axis for axis in range(rank - 1) if axis not in axes), *axes, rank - 1]
    query, key, value = (g.transpose(x, order) for x in projected)
    outer, (queries, keys) = g.sizes(query)[: -count - 1], (g.sizes(x)[-count - 1 : -1] for x in (query, key))

    def rows(x: Value) -> Value:
        """With the attended axes as one."""
        sizes = g.sizes(x)
        return x if count == 1 else reshape(g, x, [*outer, product(g, sizes[-count - 1 : -1]), sizes[-1]])

    scaled = g.op("Mul", rows(query), 1 / math.sqrt(g.shape(query)[-1] or 1))
    flat = matmul(g, scaled, rows(key), transpose_b=True)
    scores = flat if count == 1 else reshape(g, flat, [*outer, *queries, *keys])
    while mask is not None and g.rank(mask) < g.rank(scores):
        mask = g.op("Unsqueeze", mask, [max(g.rank(mask) - 2 * count, 0)])
    # Keras 3 has a fused path, which leaves a wholly masked row uniform.
    since = layer.version.since
    is_fused = not layer.attr("dropout", 0) and not scored and rank == 4 and may_mask_rows and since(3, 7)
    adds = not (layer.attr("softmax_robust_masking", may_mask_rows and since(3, 13)) or is_fused)
    zeroes = may_mask_rows and not is_fused and since(3, 10)
    scores = masked_softmax(g, scores, range(-count, 0), mask, adds=adds, zeroes=zeroes)
    y = matmul(g, scores if count == 1 else reshape(g, scores, g.sizes(flat)), rows(value))
    y = y if count == 1 else reshape(g, y, [*outer, *queries, g.size(y, -1)])
    return g.transpose(y, [order.index(axis) for axis in range(rank)]), scores


def _head_sizes(layer: LayerCall) -> tuple[int, int, int, int]:
    """The heads of the query, those of the key and the value, and the depths of the key and the value."""
    if layer.op == "MultiHeadAttention":
        (heads,), (depth,) = layer.sizes("num_heads", 1), layer.sizes("key_dim", 1)
        return heads, heads, depth, layer.sizes("value_dim", 1, depth)[0]
    heads, shared, depth = (layer.sizes(key, 1)[0] for key in ("num_query_heads", "num_key_value_heads", "head_dim"))
    if heads % shared:
        raise RegraftError(f"{heads} query heads cannot share {shared} heads of keys")
    return heads, shared, depth, depth


@keras_layer("MultiHeadAttention", "GroupedQueryAttention")
def multi_head_attention(
    g: Builder,
    layer: LayerCall,
    query: Value,
    value: Value,
    key: Value | None = None,
    query_mask: Value | None = None,
    value_mask: Value | None = None,
    key_mask: Value | None = None,
    attention_mask: Value | None = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> list[Value]:
    layer.ignore("use_bias")
    layer.refuse_training("dropout")
    heads, shared, depth, value_depth = _head_sizes(layer)
    queries = _project(g, layer, "query", query, heads, depth)
    others = [
        _project(g, layer, "key", value if key is None else key, shared, depth),
        _project(g, layer, "value", value, shared, value_depth),
    ]
    if shared != heads:
        others = [g.op("Gather", x, [head * shared // heads for head in range(heads)], axis=2) for x in others]
    given = layer.attr("attention_axes", None)
    listed = range(1, g.rank(query) - 1) if given is None else [given] if isinstance(given, int) else given
    axes = [axis % g.rank(query) for axis in listed]
    masks = query_mask, value_mask, key_mask, attention_mask
    mask = _allowed(g, layer, query, value, masks, use_causal_mask)
    may_mask_rows = any(each is not None for each in (*masks, layer.attr("sliding_window", None)))
    y, scores = _attend(g, layer, [queries, *others], axes, mask, return_attention_scores, may_mask_rows)
    if layer.has("gate/kernel"):
        y = g.op("Mul", y, g.op("Sigmoid", _project(g, layer, "gate", query, heads, value_depth)))
    y = _merge_heads(g, layer, y)
    return [y, scores] if return_attention_scores else [y]
