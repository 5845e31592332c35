"""Ops that move values and compute nothing."""

from collections.abc import Sequence

import torch

from regraft.comparing.recording.tensors import TorchTensor
from regraft.comparing.recording.twins.table import Operand, Spelling, Twin, like, twin_of

_END = 2**63 - 1


@twin_of("alias", "clone", "contiguous", "detach")
def same(x: TorchTensor, **_: object) -> Spelling:
    return x


@twin_of("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(x: TorchTensor, p: float, train: bool, **_: object) -> Spelling:
    return None if train and p else x


@twin_of("copy")
def copy(x: TorchTensor, src: TorchTensor, **_: object) -> Spelling:
    return like(x, src).expand(x.shape)


@twin_of("fill")
def fill(x: TorchTensor, value: Operand, **_: object) -> Spelling:
    return like(x, value).expand(x.shape)


@twin_of("view", "_unsafe_view", "reshape")
def reshape(
    x: TorchTensor, size: Sequence[int] | None = None, shape: Sequence[int] | None = None, **_: object
) -> Spelling:
    if (sizes := shape if size is None else size) is None:  # a view as another type
        return None
    return Twin("Reshape", x, list(sizes), allowzero=1 if 0 in sizes else None)


@twin_of("flatten")
def flatten(x: TorchTensor, start_dim: int, end_dim: int, **_: object) -> Spelling:
    return Twin("Flatten", x, axis=1) if x.ndim > 2 and start_dim == 1 and end_dim in (-1, x.ndim - 1) else None


@twin_of("unsqueeze")
def unsqueeze(x: TorchTensor, dim: int, **_: object) -> Spelling:
    return Twin("Unsqueeze", x, [dim])


@twin_of("squeeze")
def squeeze(x: TorchTensor, dim: int | Sequence[int] | None = None, **_: object) -> Spelling:
    asked = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = [axis for axis in asked if x.ndim and x.shape[axis] == 1]
    return Twin("Squeeze", x, axes) if axes else x


@twin_of("permute")
def permute(x: TorchTensor, dims: Sequence[int], **_: object) -> Spelling:
    return Twin("Transpose", x, perm=[axis % x.ndim for axis in dims]) if x.ndim > 1 else x


@twin_of("transpose", "t")
def transpose(x: TorchTensor, dim0: int = 0, dim1: int = -1, **_: object) -> Spelling:
    axes = list(range(x.ndim or 1))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return permute(x, axes)


@twin_of("expand")
def expand(x: TorchTensor, size: Sequence[int], **_: object) -> Spelling:
    return Twin("Expand", x, [1 if length == -1 else length for length in size])


@twin_of("repeat")
def tile(x: TorchTensor, repeats: Sequence[int], **_: object) -> Spelling:
    return Twin("Tile", x.reshape(*[1] * (len(repeats) - x.ndim), *x.shape), list(repeats))


@twin_of("cat")
def concatenate(parts: Sequence[TorchTensor], dim: int, **_: object) -> Spelling:
    """PyTorch passes over a part of shape (0,), which an empty cache often is."""
    dtype = parts[0].dtype
    for part in parts:
        dtype = torch.promote_types(dtype, part.dtype)
    kept = [part.to(dtype) for part in parts if part.shape != (0,)]
    return Twin("Concat", *kept, axis=dim) if len(kept) > 1 else kept


@twin_of("stack")
def stack(parts: Sequence[TorchTensor], dim: int, **_: object) -> Spelling:
    return concatenate([part.unsqueeze(dim) for part in parts], dim)


@twin_of("split_with_sizes", "unsafe_split_with_sizes")
def split_into(x: TorchTensor, split_sizes: Sequence[int], dim: int, **_: object) -> Spelling:
    return Twin("Split", x, list(split_sizes), axis=dim)


@twin_of("split", "unsafe_split")
def split(x: TorchTensor, split_size: int | Sequence[int], dim: int, **_: object) -> Spelling:
    if not isinstance(split_size, int) or not (length := x.shape[dim]):
        return None
    return split_into(x, [min(split_size, length - start) for start in range(0, length, split_size)], dim)


@twin_of("unbind")
def unbind(x: TorchTensor, dim: int, **_: object) -> Spelling:
    return [x.select(dim, index) for index in range(x.shape[dim])]


@twin_of("slice")
def part(x: TorchTensor, dim: int, start: int | None, end: int | None, step: int, **_: object) -> Spelling:
    return Twin("Slice", x, [start or 0], [_END if end is None else end], [dim], [step])


@twin_of("flip")
def flip(x: TorchTensor, dims: Sequence[int], **_: object) -> Spelling:
    return Twin("Slice", x, [-1] * len(dims), [-_END] * len(dims), list(dims), [-1] * len(dims))


@twin_of("select")
def select(x: TorchTensor, dim: int, index: int, **_: object) -> Spelling:
    return Twin("Gather", x, like(x, index, torch.int64), axis=dim)


@twin_of("index_select")
def take(x: TorchTensor, dim: int, index: TorchTensor, **_: object) -> Spelling:
    return Twin("Gather", x, index.reshape(-1), axis=dim)


@twin_of("index")
def index(x: TorchTensor, indices: Sequence[TorchTensor | None], **_: object) -> Spelling:
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if len(given) != 1 or given[0][1].dtype not in (torch.int32, torch.int64):
        return None
    return Twin("Gather", x, given[0][1], axis=given[0][0])


@twin_of("embedding")
def embedding(table: TorchTensor, indices: TorchTensor, **_: object) -> Spelling:
    return Twin("Gather", table, indices, axis=0)


@twin_of("gather")
def gather(x: TorchTensor, dim: int, index: TorchTensor, **_: object) -> Spelling:
    return Twin("GatherElements", x, index, axis=dim)


@twin_of("tril")
def lower_triangle(x: TorchTensor, diagonal: int, **_: object) -> Spelling:
    return Twin("Trilu", x, like(x, diagonal, torch.int64), upper=0)


@twin_of("triu")
def upper_triangle(x: TorchTensor, diagonal: int, **_: object) -> Spelling:
    return Twin("Trilu", x, like(x, diagonal, torch.int64), upper=1)


@twin_of("pixel_shuffle")
def pixel_shuffle(x: TorchTensor, upscale_factor: int, **_: object) -> Spelling:
    return Twin("DepthToSpace", x, blocksize=upscale_factor, mode="CRD") if x.ndim == 4 else None
