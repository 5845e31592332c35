# mypy: ignore-errors
import torch


def check_shape(x, shape: list[int | None]):
    """This code holds only for these sizes. None stands for any size."""
    fits = x.dim() == len(shape)
    for wanted, size in zip(shape, x.shape):
        fits = fits and (wanted is None or wanted == size)
    if not fits:
        raise ValueError(f"expected an input of {list(shape)}, but got {list(x.shape)}")


def checked_sizes(x, ok: bool, message: str):
    """The original stops here unless `ok` is true."""
    if not ok:
        raise ValueError(message)
    return x


def checked(x, ok, message: str):
    """The original stops here unless the tensor `ok` is true."""
    if torch.compiler.is_compiling():
        torch._assert_async(ok, message)
    elif not bool(ok):
        raise ValueError(message)
    return x
