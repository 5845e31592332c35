"""Make arrays fit the inputs that they are meant for, or say why they do not."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from regraft.core.dtypes import STRING, Array, is_float
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec
from regraft.core.text import shape_text

FILLS = ("ones", "zeros", "random")
FILLED_ELEMENTS = 1 << 31


def fitted(
    given: Mapping[str, object], declared: Mapping[str, TensorSpec], reshaped: Mapping[str, TensorSpec], strict: bool
) -> dict[str, Array]:
    """Cast and check what is fed. A shape that the user gave binds, and a declared one does if `strict`."""
    arrays = {}
    for name, values in given.items():
        spec = declared.get(name, TensorSpec())
        arrays[name] = cast(name, values, spec)
        check_shape(name, arrays[name].shape, reshaped.get(name, spec), strict or name in reshaped)
    return arrays


def cast(name: str, values: object, spec: TensorSpec) -> Array:
    """Floats may be rounded to a narrower float. Any other change of value is refused."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise RegraftError(f"the value for {name} is not an array", str(error)) from None
    dtype = array.dtype.newbyteorder("=") if spec.dtype is None else spec.dtype
    if array.dtype == dtype:
        return array
    if (array.dtype.kind in "OSU") != (dtype == STRING) or array.dtype.kind == "c":
        raise RegraftError(f"{name} takes {dtype}, and was given {array.dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
    same = np.isfinite(converted) == np.isfinite(array) if is_float(dtype) else converted == array
    if not np.all(same):
        raise RegraftError(f"{name} takes {dtype}, which cannot hold {array[~same].flat[0]}")
    return converted


def check_shape(name: str, shape: tuple[int, ...], spec: TensorSpec, binding: bool) -> None:
    """Sizes are `binding` where the source's own framework would insist on them."""
    if spec.shape is None:
        return
    same_rank = len(spec.shape) == len(shape)
    if same_rank and not (binding and any(a not in (b, None) for a, b in zip(spec.shape, shape, strict=True))):
        return
    override = f"if the network works at that size too, add --shape {name}={','.join(map(str, shape))}"
    reordered = same_rank and None not in spec.shape[1:] and Counter(spec.shape[1:]) == Counter(shape[1:])
    if reordered and spec.shape[1:] != shape[1:]:
        override = "its axes are in another order: transpose the array to the model's layout"
    raise RegraftError(
        f"{name} takes {shape_text(spec.shape)}, and was given {shape_text(shape)}", override if same_rank else ""
    )


def fill(name: str, spec: TensorSpec, kind: str, generator: np.random.Generator) -> Array:
    """A dynamic batch is 1. Random floats are standard normal; random integers are 0 or 1, valid as any index."""
    if spec.shape is None or None in spec.shape[1:]:
        example = "1,224,224,3" if spec.shape is None else ",".join(str(size or "N") for size in spec.shape)
        raise RegraftError(
            f"{name} is {shape_text(spec.shape)}, so it cannot be filled", f"add --shape {name}={example}"
        )
    shape = tuple(1 if size is None else size for size in spec.shape)
    dtype = np.dtype(np.float32) if spec.dtype is None else spec.dtype
    if dtype == STRING:
        raise RegraftError(f"{name} takes strings, so it cannot be filled", "feed a tensor after it: --input NAME=FILE")
    if math.prod(shape) > FILLED_ELEMENTS:
        raise RegraftError(f"{name} is {shape_text(shape)}, which is too large to fill")
    if kind != "random":
        return np.full(shape, kind == "ones", dtype)
    if is_float(dtype):
        return np.asarray(generator.standard_normal(shape, np.float32), dtype)
    return np.asarray(generator.integers(0, 256 if dtype == np.uint8 else 2, shape), dtype)
