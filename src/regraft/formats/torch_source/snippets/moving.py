# mypy: ignore-errors
import torch


def reshape(x, shape):
    """A 0 in `shape` keeps the size that `x` has there."""
    return x.reshape([size or x.shape[dim] for dim, size in enumerate(shape)])


def stepped_slice(x, dim, start, stop, step):
    """`start:stop:step` along `dim`, where the step may be negative."""
    size = x.shape[dim]
    places = range(size)[max(start, -size) : stop : step]
    return x.index_select(dim, x.new_tensor(places, dtype=torch.int64))


def depth_to_space(x, block):
    """Like `pixel_shuffle`, but the place in the block is the channels' outer axis."""
    x = x.unflatten(1, (block, block, -1)).permute(0, 3, 4, 1, 5, 2)
    return x.flatten(4).flatten(2, 3)


def space_to_depth(x, block):
    """Like `pixel_unshuffle`, but the place in the block is the outer axis."""
    x = x.unflatten(3, (-1, block)).unflatten(2, (-1, block))
    return x.permute(0, 3, 5, 1, 2, 4).flatten(1, 3)


def reverse_sequences(x, lengths, time_dim):
    """Reverse the first `lengths` steps of each sequence, and leave the rest."""
    x = x.transpose(0, time_dim)
    steps = torch.arange(x.shape[0], device=x.device)[:, None]
    places = torch.where(steps < lengths, lengths - 1 - steps, steps)
    return x[places, torch.arange(x.shape[1], device=x.device)].transpose(0, time_dim)


def one_hot(labels, count, dim):
    """Booleans, with a new axis at `dim`. A label out of range has no True."""
    hot = labels[..., None] == torch.arange(count, device=labels.device)
    return hot.movedim(-1, dim)


def gather_nd(x, indices, batch_dims):
    """The last axis of `indices` holds places within each example of `x`."""
    ranges = [torch.arange(size, device=x.device) for size in indices.shape[:-1]]
    examples = torch.meshgrid(ranges, indexing="ij")[:batch_dims]
    return x[(*examples, *indices.unbind(-1))]


def scatter_nd(x, indices, updates, reduce):
    """Combine `updates` into `x`, at the places in the last axis of `indices`."""
    depth = indices.shape[-1]
    rows = x.reshape(x.shape[:depth].numel(), -1)
    numbers = torch.arange(len(rows), device=x.device).reshape(x.shape[:depth])
    places = numbers[indices.unbind(-1)].reshape(-1, 1).expand(-1, rows.shape[1])
    rows = rows.scatter_reduce(0, places, updates.reshape(places.shape), reduce)
    return rows.reshape(x.shape)


def top_k(x, k, dim, largest=True):
    """Unlike `torch.topk`, this puts equal values in the order of their indices."""
    values, indices = x.sort(dim=dim, descending=largest, stable=True)
    return values.narrow(dim, 0, k), indices.narrow(dim, 0, k)


def sum_before(x, dim):
    """A cumulative sum that leaves out each element itself."""
    start = torch.zeros_like(x.sum(dim, keepdim=True), dtype=x.dtype)
    return torch.cat([start, x], dim).narrow(dim, 0, x.shape[dim]).cumsum(dim)


def unique(x, dim, by_value):
    """The distinct slices, where each is first, which each slice is, and counts."""
    _, which, counts = x.unique(dim=dim, return_inverse=True, return_counts=True)
    places = torch.arange(len(which), device=x.device)
    first = torch.full_like(counts, len(which)).scatter_reduce(0, which, places, "amin")
    order = torch.arange(len(first), device=x.device) if by_value else first.argsort()
    values = x.index_select(dim, first[order])
    return values, first[order], order.argsort()[which], counts[order]
