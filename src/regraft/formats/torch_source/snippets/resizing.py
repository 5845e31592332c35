# mypy: ignore-errors
import math

import torch


def source_places(
    x,
    dim: int,
    coordinates: str,
    size: int | None = None,
    scale: float | None = None,
):
    """Where each pixel of a resized axis lies in `x`. Worked out in float32."""
    old = x.shape[dim]
    if scale is None:
        assert size is not None
        scale = size / float(old)
    if size is None:
        size = int(torch.tensor(scale, dtype=torch.float32) * old)
    places = torch.arange(size, dtype=torch.float32, device=x.device)
    if size == 1 and not coordinates.startswith("half_pixel"):
        return places
    if coordinates == "align_corners":
        return places * (old - 1) / (size - 1)
    if coordinates == "asymmetric":
        return places / scale
    shift = (old - size / scale) / 2 if coordinates == "half_pixel_symmetric" else 0.0
    return (places + 0.5) / scale - 0.5 + shift


def crop_places(x, dim: int, first, last, size: int):
    """`size` places from `first` to `last`, which are fractions of the axis."""
    steps = torch.arange(size, dtype=torch.float32, device=x.device)
    reach = x.shape[dim] - 1
    if size == 1:
        return steps + 0.5 * (first + last) * reach
    return first * reach + steps * (last - first) * reach / (size - 1)


def fill_outside(y, dim: int, places, size: int, value: float):
    """`value` for the pixels that were taken from outside an axis of that size."""
    outside = (places < 0) | (places > size - 1)
    return y.transpose(dim, -1).masked_fill(outside, value).transpose(dim, -1)


def resize_nearest(x, dim: int, places, rounding: str):
    """Resize one axis. PyTorch's `interpolate` would pick other pixels."""
    if rounding.startswith("round"):
        places = places + (0.5 if rounding.endswith("ceil") else -0.5)
    down = rounding in ("floor", "round_prefer_ceil")
    places = places.floor() if down else places.ceil()
    return x.index_select(dim, places.long().clamp(0, x.shape[dim] - 1))


def neighbours(places, reach: float):
    """For each place, a row of the pixels that may be within reach of it."""
    count = math.ceil(reach)
    steps = torch.arange(1 - count, 1 + count, device=places.device)
    return places.floor()[:, None] + steps


def blend(x, dim: int, near, weights, exclude_outside: bool):
    """Along `dim`, each row of `near` gives one weighted mean of pixels."""
    if exclude_outside:
        weights = weights * ((near >= 0) & (near < x.shape[dim]))
    weights = weights / weights.sum(1, keepdim=True)
    places = near.long().clamp(0, x.shape[dim] - 1).flatten()
    pixels = x.transpose(dim, -1).index_select(-1, places)
    pixels = pixels.reshape(pixels.shape[:-1] + near.shape)
    return (pixels * weights.to(x.dtype)).sum(-1).transpose(dim, -1)


def resize_linear(x, dim: int, places, blur: float = 1.0, exclude: bool = False):
    """Resize one axis. `blur` widens the kernel, against aliasing."""
    near = neighbours(places, blur)
    weights = (1 - (near - places[:, None]).abs() / blur).clamp(min=0)
    return blend(x, dim, near, weights, exclude)


def resize_cubic(
    x,
    dim: int,
    places,
    a: float,
    blur: float = 1.0,
    exclude: bool = False,
):
    """Resize one axis with Keys' kernel. `blur` widens it, against aliasing."""
    near = neighbours(places, 2 * blur)
    d = ((near - places[:, None]).abs() / blur).clamp(max=2)
    inner, outer = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return blend(x, dim, near, torch.where(d <= 1, inner, outer), exclude)
