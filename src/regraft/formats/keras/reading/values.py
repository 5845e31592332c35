"""Keras's JSON for what JSON lacks: tuples, slices, arrays and tensors. Nothing here is ever imported or run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from regraft.core.dtypes import DType, dtype_named
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.request import TensorSpec
from regraft.formats.keras.reading.network import Json, Output

FLOAT, INT = np.dtype(np.float32), np.dtype(np.int32)
EPSILON = 1e-7  # of `keras.backend.epsilon()`
MAX_DEPTH = 200  # of lists and dicts; a model inside a model adds three


@contextmanager
def refusing_odd_configs() -> Iterator[None]:
    """For code that walks a config, any part of which may be missing or of the wrong type."""
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise RegraftError(f"its config is not one that Keras writes: {detail}", f"if it is damaged, {AGAIN}") from None


def parse(text: bytes) -> Json:
    try:
        return _decoded(json.loads(text), 0)
    except (ValueError, RecursionError) as error:
        raise RegraftError(f"its config is not valid JSON: {error}", f"if it is truncated, {AGAIN}") from None


def _decoded(item: Json, depth: int) -> Json:
    if depth > MAX_DEPTH:
        raise RegraftError(f"its config nests more than {MAX_DEPTH} deep")
    if isinstance(item, list):
        return [_decoded(part, depth + 1) for part in item]
    if not isinstance(item, dict):
        return item
    fields = {key: _decoded(part, depth + 1) for key, part in item.items()}
    return _special(fields) if "class_name" in fields else fields


def _special(fields: dict[str, Json]) -> Json:
    """Keras 2 puts the content beside the class's name, and Keras 3 in a config."""
    content = fields.get("config") or fields
    match fields["class_name"]:
        case "__tuple__":
            return tuple(content["items"] if "items" in content else content["value"])
        case "TensorShape":
            return content["items"]
        case "__slice__":
            return slice(content["start"], content["stop"], content["step"])
        case "__ellipsis__":
            return Ellipsis
        case "__bytes__":
            return content["value"]
        case "__numpy__" | "__tensor__":
            return np.array(content["value"], dtype_of(content["dtype"]))
        case "__keras_tensor__" if content.get("keras_history"):
            layer, call, slot = content["keras_history"]
            return Output(str(layer), int(call), int(slot), spec_of(content.get("shape"), content.get("dtype")))
    return fields


def policy_of(dtype: Json) -> str:
    """The name of a dtype, or of a policy such as `mixed_float16`. Empty if there is none."""
    if not isinstance(dtype, dict):
        return str(dtype or "")
    settings = dtype.get("config") or {}
    if "mode" in settings:
        return f"{settings['mode']}_from_{settings.get('source_name')}"
    return str(settings.get("name", dtype.get("class_name")))


def dtype_of(dtype: Json) -> DType:
    """The dtype in which a layer with this policy takes and gives its values."""
    return dtype_named(policy_of(dtype).rpartition("_from_")[2].removeprefix("mixed_") or "float32")


def spec_of(shape: Json, dtype: Json) -> TensorSpec:
    if shape is not None and not all(size is None or (type(size) is int and size >= 0) for size in shape):
        raise RegraftError(f"{shape} is not a shape")
    return TensorSpec(None if shape is None else tuple(shape), dtype_of(dtype))
