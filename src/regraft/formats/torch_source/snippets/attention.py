# mypy: ignore-errors
import torch
import torch.nn.functional as F


def attention_bias(
    q,
    k,
    mask: torch.Tensor | None = None,
    past: int = 0,
    lengths: torch.Tensor | None = None,
    left: int | None = None,
    right: int | None = None,
):
    """What is added to the scores: minus infinity where a key is hidden.

    A query sees `left` keys before its own place and `right` after it. The queries
    follow `past` keys, or are the last of each example's `lengths` keys.
    """
    keys = torch.arange(k.shape[2], device=q.device)
    places = torch.arange(q.shape[2], device=q.device)[:, None] + past
    bias = q.new_zeros(q.shape[2], k.shape[2])
    if mask is not None:
        if mask.dtype == torch.bool:
            mask = torch.zeros_like(mask, dtype=q.dtype).masked_fill(~mask, -torch.inf)
        bias = bias + mask.to(q.dtype)
    if lengths is not None:
        places = places + lengths[:, None, None, None] - q.shape[2]
        bias = torch.where(keys < lengths[:, None, None, None], bias, -torch.inf)
    if left is not None:
        bias = torch.where(keys >= places - left, bias, -torch.inf)
    if right is not None:
        bias = torch.where(keys <= places + right, bias, -torch.inf)
    return bias


def masked_softmax(scores):
    """A query that may see no key gets zeros."""
    hidden = (scores == -torch.inf).all(-1, keepdim=True)
    return F.softmax(scores.masked_fill(hidden, 0), dim=-1).masked_fill(hidden, 0)


def rotate(x, cos, sin, interleaved: bool = False):
    """A rotary embedding. It rotates one pair of features for each angle."""
    half = cos.shape[-1]
    pairs, rest = x[..., : 2 * half], x[..., 2 * half :]
    if interleaved:
        a, b = pairs[..., ::2], pairs[..., 1::2]
        pairs = torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(-2)
        return torch.cat([pairs, rest], -1)
    a, b = pairs[..., :half], pairs[..., half:]
    return torch.cat([a * cos - b * sin, a * sin + b * cos, rest], -1)
