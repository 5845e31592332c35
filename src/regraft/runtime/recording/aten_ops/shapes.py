"""Ops that move values and compute nothing."""

from collections.abc import Sequence

import torch

from regraft.runtime.recording.aten_ops.table import OnnxOp, Operand, Spelling, aten_op, like
from regraft.runtime.recording.tensors import TorchTensor

_END = 2**63 - 1


@aten_op("alias", "clone", "contiguous", "detach")
def same(x: TorchTensor, **_: object) -> Spelling:
    return x


@aten_op("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(x: TorchTensor, p: float, train: bool, **_: object) -> Spelling:
    return None if train and p else x


@aten_op("copy")
def copy(x: TorchTensor, src: TorchTensor, **_: object) -> Spelling:
    return like(x, src).expand(x.shape)


@aten_op("fill")
def fill(x: TorchTensor, value: Operand, **_: object) -> Spelling:
    return like(x, value).expand(x.shape)


@aten_op("view", "_unsafe_view", "reshape")
def reshape(
    x: TorchTensor, size: Sequence[int] | None = None, shape: Sequence[int] | None = None, **_: object
) -> Spelling:
    if (sizes := shape if size is None else size) is None:  # a view as another type
        return None
    return OnnxOp("Reshape", x, list(sizes), allowzero=1 if 0 in sizes else None)


@aten_op("flatten")
def flatten(x: TorchTensor, start_dim: int, end_dim: int, **_: object) -> Spelling:
    return OnnxOp("Flatten", x, axis=1) if x.ndim > 2 and start_dim == 1 and end_dim in (-1, x.ndim - 1) else None


@aten_op("unsqueeze")
def unsqueeze(x: TorchTensor, dim: int, **_: object) -> Spelling:
    return OnnxOp("Unsqueeze", x, [dim])


@aten_op("squeeze")
def squeeze(x: TorchTensor, dim: int | Sequence[int] | None = None, **_: object) -> Spelling:
    asked = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    axes = [axis for axis in asked if x.ndim and x.shape[axis] == 1]
    return OnnxOp("Squeeze", x, axes) if axes else x


@aten_op("permute")
def permute(x: TorchTensor, dims: Sequence[int], **_: object) -> Spelling:
    return OnnxOp("Transpose", x, perm=[axis % x.ndim for axis in dims]) if x.ndim > 1 else x


@aten_op("transpose", "t")
def transpose(x: TorchTensor, dim0: int = 0, dim1: int = -1, **_: object) -> Spelling:
    axes = list(range(x.ndim or 1))
    axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
    return permute(x, axes)


@aten_op("expand")
def expand(x: TorchTensor, size: Sequence[int], **_: object) -> Spelling:
    return OnnxOp("Expand", x, [1 if length == -1 else length for length in size])


@aten_op("repeat")
def tile(x: TorchTensor, repeats: Sequence[int], **_: object) -> Spelling:
    return OnnxOp("Tile", x.reshape(*[1] * (len(repeats) - x.ndim), *x.shape), list(repeats))


@aten_op("cat")
def concatenate(parts: Sequence[TorchTensor], dim: int, **_: object) -> Spelling:
    """PyTorch ignores a part of shape (0,), which an empty cache often is."""
    dtype = parts[0].dtype
    for part in parts:
        dtype = torch.promote_types(dtype, part.dtype)
    kept = [part.to(dtype) for part in parts if part.shape != (0,)]
    return OnnxOp("Concat", *kept, axis=dim) if len(kept) > 1 else kept


@aten_op("stack")
def stack(parts: Sequence[TorchTensor], dim: int, **_: object) -> Spelling:
    return concatenate([part.unsqueeze(dim) for part in parts], dim)


@aten_op("split_with_sizes", "unsafe_split_with_sizes")
def split_into(x: TorchTensor, split_sizes: Sequence[int], dim: int, **_: object) -> Spelling:
    return OnnxOp("Split", x, list(split_sizes), axis=dim)


@aten_op("split", "unsafe_split")
def split(x: TorchTensor, split_size: int | Sequence[int], dim: int, **_: object) -> Spelling:
    if not isinstance(split_size, int) or not (length := x.shape[dim]):
        return None
    return split_into(x, [min(split_size, length - start) for start in range(0, length, split_size)], dim)


@aten_op("unbind")
def unbind(x: TorchTensor, dim: int, **_: object) -> Spelling:
    return [x.select(dim, index) for index in range(x.shape[dim])]


@aten_op("slice")
def part(x: TorchTensor, dim: int, start: int | None, end: int | None, step: int, **_: object) -> Spelling:
    return OnnxOp("Slice", x, [start or 0], [_END if end is None else end], [dim], [step])


@aten_op("flip")
def flip(x: TorchTensor, dims: Sequence[int], **_: object) -> Spelling:
    return OnnxOp("Slice", x, [-1] * len(dims), [-_END] * len(dims), list(dims), [-1] * len(dims))


@aten_op("select")
def select(x: TorchTensor, dim: int, index: int, **_: object) -> Spelling:
    return OnnxOp("Gather", x, like(x, index, torch.int64), axis=dim)


@aten_op("index_select")
def take(x: TorchTensor, dim: int, index: TorchTensor, **_: object) -> Spelling:
    return OnnxOp("Gather", x, index.reshape(-1), axis=dim)


@aten_op("index")
def index(x: TorchTensor, indices: Sequence[TorchTensor | None], **_: object) -> Spelling:
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if len(given) != 1 or given[0][1].dtype not in (torch.int32, torch.int64):
        return None
    return OnnxOp("Gather", x, given[0][1], axis=given[0][0])


@aten_op("embedding")
def embedding(table: TorchTensor, indices: TorchTensor, **_: object) -> Spelling:
    return OnnxOp("Gather", table, indices, axis=0)


@aten_op("gather")
def gather(x: TorchTensor, dim: int, index: TorchTensor, **_: object) -> Spelling:
    return OnnxOp("GatherElements", x, index, axis=dim)


@aten_op("tril")
def lower_triangle(x: TorchTensor, diagonal: int, **_: object) -> Spelling:
    return OnnxOp("Trilu", x, like(x, diagonal, torch.int64), upper=0)


@aten_op("triu")
def upper_triangle(x: TorchTensor, diagonal: int, **_: object) -> Spelling:
    return OnnxOp("Trilu", x, like(x, diagonal, torch.int64), upper=1)


@aten_op("pixel_shuffle")
def pixel_shuffle(x: TorchTensor, upscale_factor: int, **_: object) -> Spelling:
    return OnnxOp("DepthToSpace", x, blocksize=upscale_factor, mode="CRD") if x.ndim == 4 else None
