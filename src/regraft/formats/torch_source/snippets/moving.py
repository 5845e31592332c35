# mypy: ignore-errors
import torch


def integers(x) -> list[int]:
    """TorchScript must be told what a list holds."""
    return torch.jit.annotate(list[int], x.long().tolist())


def reshape(x, shape: list[int]):
    """A 0 in `shape` keeps the size that `x` has there."""
    return x.reshape([x.shape[dim] if n == 0 else n for dim, n in enumerate(shape)])


def broadcast(x, shape: list[int]):
    """Like `expand`, but a 1 in `shape` keeps the size that `x` has there."""
    return x.expand_as(x + x.new_zeros(shape))


def stepped_slice(x, dim: int, start: int, stop: int, step: int):
    """`start:stop:step` along `dim`, where the step may be negative."""
    size, back = x.shape[dim], int(step < 0)
    start = min(max(start + size if start < 0 else start, 0), size - back)
    stop = min(max(stop + size if stop < 0 else stop, -back), size - back)
    span, stride = (start - stop, -step) if step < 0 else (stop - start, step)
    count = (max(span, 0) + stride - 1) // stride
    return x.index_select(dim, start + step * torch.arange(count, device=x.device))


def from_start(indices, size: int):
    """A negative index counts from the end of an axis of that size."""
    return torch.where(indices < 0, indices + size, indices)


def depth_to_space(x, block: int):
    """Like `pixel_shuffle`, but the place in the block is the channels' outer axis."""
    n, c, h, w = x.shape
    x = x.reshape(n, block, block, c // block // block, h, w).permute(0, 3, 4, 1, 5, 2)
    return x.reshape(n, c // block // block, h * block, w * block)


def space_to_depth(x, block: int):
    """Like `pixel_unshuffle`, but the place in the block is the outer axis."""
    n, c, h, w = x.shape
    x = x.reshape(n, c, h // block, block, w // block, block).permute(0, 3, 5, 1, 2, 4)
    return x.reshape(n, c * block * block, h // block, w // block)


def reverse_sequences(x, lengths, time_dim: int):
    """Reverse the first `lengths` steps of each sequence, and leave the rest."""
    x = x.transpose(0, time_dim)
    steps = torch.arange(x.shape[0], device=x.device)[:, None]
    places = torch.where(steps < lengths, lengths - 1 - steps, steps)
    return x[places, torch.arange(x.shape[1], device=x.device)].transpose(0, time_dim)


def one_hot(labels, count: int, dim: int):
    """Booleans, with a new axis at `dim`. A label out of range has no True."""
    hot = labels[..., None] == torch.arange(count, device=labels.device)
    return hot.movedim(labels.dim(), dim % hot.dim())


def row_numbers(indices, sizes: list[int]):
    """Number the places in the last axis of `indices`, as if their axes were one."""
    rows = torch.zeros(indices.shape[:-1], dtype=torch.int64, device=indices.device)
    for dim in range(indices.shape[-1]):
        places = torch.arange(sizes[dim], device=indices.device)
        rows = rows * sizes[dim] + places[indices[..., dim]]
    return rows


def gather_nd(x, indices, batch_dims: int):
    """The last axis of `indices` holds places within each example of `x`."""
    rows = row_numbers(indices, x.shape[batch_dims:])
    table = x.flatten(batch_dims, batch_dims + int(indices.shape[-1]) - 1)
    table = table.flatten(0, batch_dims - 1)
    examples = torch.arange(table.shape[0], device=x.device)[:, None]
    found = table[examples, rows.reshape(table.shape[0], -1)]
    return found.reshape(rows.shape + table.shape[2:])


def scatter_nd(x, indices, updates, reduce: str):
    """Combine `updates` into `x`, at the places in the last axis of `indices`."""
    rows = x[None].flatten(0, int(indices.shape[-1]))[..., None].flatten(1)
    places = row_numbers(indices, x.shape).reshape(-1, 1).expand(-1, rows.shape[1])
    rows = rows.scatter_reduce(0, places, updates.reshape(places.shape), reduce)
    return rows.reshape(x.shape)


def top_k(x, k: int, dim: int, largest: bool = True):
    """Unlike `torch.topk`, this puts equal values in the order of their indices."""
    to_onnx = False if torch.jit.is_scripting() else torch.onnx.is_in_onnx_export()
    if to_onnx:
        values, indices = x.topk(k, dim, largest)  # ONNX's TopK has that order
        return values, indices
    values, indices = x.sort(dim=dim, descending=largest, stable=True)
    return values.narrow(dim, 0, k), indices.narrow(dim, 0, k)


def shifted(x, dim: int, first: int):
    """`x` one step later along `dim`, with `first` before it."""
    start = torch.full_like(x.sum(dim, keepdim=True), first, dtype=x.dtype)
    return torch.cat([start, x], dim).narrow(dim, 0, x.shape[dim])


def unique(x, dim: int, by_value: bool):
    """The distinct slices, where each is first, which each slice is, and counts."""
    _, which, counts = torch.unique(x, return_inverse=True, return_counts=True, dim=dim)
    places = torch.arange(x.shape[dim], device=x.device)
    first = torch.full_like(counts, x.shape[dim])
    first = first.scatter_reduce(0, which, places, "amin")
    order = (which[first] if by_value else first).argsort()
    values = x.index_select(dim, first[order])
    return values, first[order], order.argsort()[which], counts[order]
