# mypy: ignore-errors
import torch


def batch_norm(x, mean, variance, weight, bias, eps):
    """Normalise each channel with given statistics, in any rank and precision."""
    scale = weight * torch.rsqrt(variance + eps)
    return ((x.movedim(1, -1) - mean) * scale + bias).movedim(-1, 1).to(x.dtype)
