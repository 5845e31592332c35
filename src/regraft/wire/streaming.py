"""Write tensors a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from regraft.core.progress import Advance
from regraft.core.tensor import CHUNK_BYTES, Tensor


def raw_bytes(tensor: Tensor, advance: Advance) -> Iterator[memoryview]:
    """Its bytes in C order, counted as progress. The header is written by then, so the count must be exact."""
    left = tensor.nbytes
    for chunk in tensor.chunks():
        assert chunk.dtype == tensor.dtype, (chunk.dtype, tensor)
        yield chunk.view(np.uint8).data
        advance(chunk.nbytes)
        left -= chunk.nbytes
    assert left == 0, (left, tensor)


def write_all(write: Callable[[bytes | memoryview], object], chunks: Iterable[bytes | memoryview]) -> None:
    """A large chunk is written by another thread, while this one reads and checks the next."""
    from concurrent.futures import ThreadPoolExecutor

    pending = None
    with ThreadPoolExecutor(1) as writer:
        for chunk in chunks:
            if pending is not None:
                pending.result()
                pending = None
            if len(chunk) < CHUNK_BYTES // 4:
                write(chunk)
            else:
                pending = writer.submit(write, chunk)
        if pending is not None:
            pending.result()
