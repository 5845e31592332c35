"""TensorFlow's SAME padding, for a size that is known. The output has ceil(size / stride) cells."""


def same_pads(size: int, span: int, stride: int) -> tuple[int, int]:
    """Before and after, on one axis. `span` is the dilated kernel's length. An odd cell goes last."""
    total = max(span - (size % stride or stride), 0)
    return total // 2, total - total // 2
