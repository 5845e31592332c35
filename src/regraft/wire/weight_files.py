"""What the writers of weight files have in common."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from regraft.core.progress import Advance
from regraft.core.tensor import CHUNK_BYTES, Tensor
from regraft.core.weights import Weights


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


def nested(weights: Weights, separator: str, leaf: Callable[[str], Any]) -> dict[Any, Any]:
    """Dicts within dicts that lead to `leaf(name)` for each name, as `weights.nesting` has them.

    A name stays flat where its keys would not be read back as that name, or where one of them is itself a tensor's.
    """
    paths = {name: weights.nesting.get(name, (name,)) for name in weights}
    paths = {name: keys if separator.join(map(str, keys)) == name else (name,) for name, keys in paths.items()}
    taken = {separator.join(map(str, keys[:end])) for keys in paths.values() for end in range(1, len(keys))}
    clashes = taken & paths.keys()
    root: dict[Any, Any] = {}
    for name, keys in paths.items():
        if clashes and any(separator.join(map(str, keys[:end])) in clashes for end in range(1, len(keys))):
            keys = (name,)
        level = root
        for key in keys[:-1]:
            level = level.setdefault(key, {})
        level[keys[-1]] = leaf(name)
    return root
