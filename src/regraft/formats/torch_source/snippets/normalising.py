# mypy: ignore-errors
import torch


def batch_norm(x, mean, variance, weight, bias, eps: float):
    """Normalise each channel with given statistics, in any rank and precision."""
    scale = weight * torch.rsqrt(variance + eps)
    return ((x.transpose(1, -1) - mean) * scale + bias).transpose(1, -1).to(x.dtype)
