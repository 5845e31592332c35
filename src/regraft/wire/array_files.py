"""Write what `np.save` writes, as a `.npy` file or a member of an `.npz`: one array, or a pickle of several."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from regraft.core.dtypes import STRING
from regraft.core.errors import RegraftError
from regraft.core.progress import Advance
from regraft.core.tensor import Tensor
from regraft.wire.npy_header import encode_header
from regraft.wire.pickled_arrays import array_record, as_array, is_array
from regraft.wire.pickling import Parts, Streamed, pickled
from regraft.wire.stored import Text
from regraft.wire.unpickling import Call
from regraft.wire.weight_files import raw_bytes


def plain_file(name: str, tensor: Tensor, given: Any, advance: Advance) -> tuple[int, Parts]:
    """Its size and its bytes. Strings get a fixed width, and are text if `given`, the source's array, was."""
    tensor = _fixed_width(name, tensor, given) if tensor.dtype == STRING else tensor
    header = encode_header(tensor.shape, tensor.dtype)

    def parts() -> Iterator[bytes | memoryview]:
        yield header
        yield from raw_bytes(tensor, advance)

    return len(header) + tensor.nbytes, parts()


def pickled_file(root: Any, aliases: Mapping[int, Any]) -> Parts:
    if not (isinstance(root, Call) and is_array(root) and root.state and isinstance(root.state[-1], list)):
        root = array_record((), STRING, [root])
    yield encode_header(tuple(root.state[-4]), STRING)
    yield from pickled(root, 4, aliases)


def pickled_array(tensor: Tensor, given: Any, advance: Advance) -> Any:
    if tensor.dtype != STRING:
        return array_record(tensor.shape, tensor.dtype, Streamed(tensor.nbytes, raw_bytes(tensor, advance)), given)
    strings, before = tensor.numpy(), as_array(given) if isinstance(given, Call) else None
    if isinstance(before, Tensor) and np.array_equal(before.numpy(), strings):
        return given  # It knows whether they were text or bytes.
    return array_record(tensor.shape, STRING, strings.ravel().tolist())


def _fixed_width(name: str, tensor: Tensor, given: Any) -> Tensor:
    strings = tensor.numpy()
    if any(string.endswith(b"\0") for string in strings.flat):
        raise RegraftError(f"{name}: NumPy cannot hold a string that ends in a zero byte", "leave it out with --drop")
    if isinstance(given, Text):
        return Tensor.of(np.array([string.decode() for string in strings.flat], np.str_).reshape(strings.shape))
    return Tensor.of(strings.astype(np.bytes_))
