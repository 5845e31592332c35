# mypy: ignore-errors


def check_shape(x, shape):
    """This code holds only for these sizes. None stands for any size."""
    pairs = zip(shape, x.shape)
    if x.dim() != len(shape) or any(n is not None and n != m for n, m in pairs):
        raise ValueError(f"expected an input of {shape}, but got {tuple(x.shape)}")


def checked(x, ok, message):
    """The original stops here unless `ok` is true."""
    if not ok:
        raise ValueError(message)
    return x
