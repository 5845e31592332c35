# mypy: ignore-errors
import torch
import torch.nn.functional as F
from torch import nn


def pad_same(
    x,
    kernel: list[int],
    stride: list[int],
    dilation: list[int] | None = None,
    value: float = 0.0,
    lower: bool = False,
):
    """Pad so that ceil(size / stride) windows fit. An odd cell goes at the end."""
    pads: list[int] = []
    for axis in range(len(kernel) - 1, -1, -1):
        reach = (kernel[axis] - 1) * (1 if dilation is None else dilation[axis])
        total = max(reach - (x.shape[axis + 2] - 1) % stride[axis], 0)
        first = total - total // 2 if lower else total // 2
        pads += [first, total - first]
    return F.pad(x, pads, value=value) if sum(pads) > 0 else x


class Conv2dSame(nn.Conv2d):
    """A convolution with TensorFlow's SAME padding, which may be uneven."""

    def forward(self, x):
        x = pad_same(x, self.kernel_size, self.stride, self.dilation)
        return self._conv_forward(x, self.weight, self.bias)


def avg_pool_same(x, kernel: list[int], stride: list[int]):
    """An average pool with SAME padding, which is left out of the divisor."""
    filled = pad_same(torch.ones_like(x[:1, :1]), kernel, stride)
    sums = F.avg_pool2d(pad_same(x, kernel, stride), kernel, stride)
    return sums / F.avg_pool2d(filled, kernel, stride)


def window_sums(x, kernel: list[int], stride: list[int], dilation: list[int]):
    """The sum of each window of a pool, which may be dilated."""
    for axis, size in enumerate(kernel):
        taps = torch.arange(size, device=x.device) * dilation[axis]
        room = x.shape[axis + 2] - (size - 1) * dilation[axis]
        starts = torch.arange(0, room, stride[axis], device=x.device)
        cells = x.transpose(axis + 2, 0)[starts[:, None] + taps]
        x = cells.sum(1).transpose(axis + 2, 0)
    return x


def cell_numbers(x, by_columns: bool = False):
    """The place of each cell in the whole flattened `x`."""
    numbers = torch.arange(x.numel(), device=x.device)
    if not by_columns:
        return numbers.reshape(x.shape)
    order = [dim if dim < 2 else x.dim() + 1 - dim for dim in range(x.dim())]
    return numbers.reshape(x.permute(order).shape).permute(order)


def pad_from_inside(x, pads: list[tuple[int, int]], mode: str):
    """Pad any axes: repeat the edge, or reflect or wrap as often as it takes."""
    for dim, (before, after) in enumerate(pads):
        if before != 0 or after != 0:
            last = x.shape[dim] - 1
            places = torch.arange(-before, last + 1 + after, device=x.device)
            if mode == "wrap":
                places = places % (last + 1)
            elif mode == "reflect" and last > 0:
                places = last - (places % (2 * last) - last).abs()
            x = x.index_select(dim, places.clamp(0, last))
    return x
