# mypy: ignore-errors
import torch
import torch.nn.functional as F
from torch import nn


def pad_same(x, kernel, stride, dilation=None, value=0.0, lower=False):
    """Pad so that ceil(size / stride) windows fit. An odd cell goes at the end."""
    pads = []
    for size, k, s, d in zip(x.shape[2:], kernel, stride, dilation or [1, 1, 1]):
        total = max((k - 1) * d - (size - 1) % s, 0)
        first = total - total // 2 if lower else total // 2
        pads = [first, total - first, *pads]
    return F.pad(x, pads, value=value) if any(pads) else x


class Conv2dSame(nn.Conv2d):
    """A convolution with TensorFlow's SAME padding, which may be uneven."""

    def forward(self, x):
        x = pad_same(x, self.kernel_size, self.stride, self.dilation)
        return super().forward(x)


def avg_pool_same(x, kernel, stride):
    """An average pool with SAME padding, which is left out of the divisor."""
    pool = [F.avg_pool1d, F.avg_pool2d, F.avg_pool3d][len(kernel) - 1]
    filled = pad_same(torch.ones_like(x[:1, :1]), kernel, stride)
    sums = pool(pad_same(x, kernel, stride), kernel, stride)
    return sums / pool(filled, kernel, stride)


def max_pool_with_indices(x, kernel, stride, dilation, pad):
    """The maxima, and where they are in the whole flattened input."""
    pool = [F.max_pool1d, F.max_pool2d, F.max_pool3d][len(kernel) - 1]
    padded = F.pad(x, pad, value=-torch.inf)
    y, found = pool(padded, kernel, stride, dilation=dilation, return_indices=True)
    places = F.pad(torch.arange(x.numel(), device=x.device).reshape(x.shape), pad)
    return y, places.flatten(2).gather(2, found.flatten(2)).reshape(y.shape)


def pad_from_inside(x, pads, mode):
    """Pad any axes, by repeating the edge or by reflecting as often as it takes."""
    for dim, (before, after) in enumerate(pads):
        if before or after:
            last = x.shape[dim] - 1
            places = torch.arange(-before, last + 1 + after, device=x.device)
            if mode == "reflect" and last:
                places = last - (places % (2 * last) - last).abs()
            x = x.index_select(dim, places.clamp(0, last))
    return x
