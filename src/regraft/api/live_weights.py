"""A live model or a state dict, as the source that `torch.save` or Keras's `save_weights` would have made of it."""

import atexit
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from regraft import formats
from regraft.core.dtypes import STRING
from regraft.core.errors import RegraftError
from regraft.core.source import Selection, Source
from regraft.core.tensor import Tensor
from regraft.core.weights import Weights
from regraft.runtime.tracing.calls import is_module, users_code

_NO_NETWORK = ("only the weights of a live module are read here", "`verify` and `port` run one")
_NO_KERAS_NETWORK = (
    "only the weights of a live Keras model are read",
    'for its graph, save it with model.save("model.keras"), and give that file',
)


def is_live(given: object) -> bool:
    return isinstance(given, Mapping) or is_module(given) or is_keras(given)


def is_keras(given: object) -> bool:
    """Keras's models have lived in several packages, so they are told by their methods."""
    return not isinstance(given, type) and hasattr(given, "save_weights") and hasattr(given, "get_weights")


def live_source(given: object) -> Source:
    """A module's tensors are read when they are needed, so later changes to them show. A Keras model's are copied."""
    if is_keras(given):
        return _saved_by_keras(given)
    with users_code("its state_dict"):
        state = given if isinstance(given, Mapping) else given.state_dict()  # type: ignore[attr-defined]
    weights = Weights({str(name): _tensor(name, value) for name, value in state.items()})
    is_numpy = all(isinstance(value, np.ndarray | np.generic | Tensor) for value in state.values())
    return Source("npz" if is_numpy else "torch", (Path(f"<{type(given).__name__}>"),), weights, no_network=_NO_NETWORK)


def _saved_by_keras(model: object) -> Source:
    """Only Keras knows the names in its files. Tensors are read from this one later, so it lasts until exit."""
    folder = tempfile.mkdtemp(prefix="regraft-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    path = Path(folder, "model.weights.h5")
    with users_code("the Keras model's save_weights"):
        model.save_weights(str(path))  # type: ignore[attr-defined]
    return replace(formats.open_model([path], Selection()), no_network=_NO_KERAS_NETWORK)


def _tensor(name: object, value: object) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype == STRING and not all(isinstance(item, bytes) for item in value.flat):
            raise RegraftError(f"{name} is an array of objects", "an array of objects may hold only bytes")
        return Tensor.of(value)
    if hasattr(value, "untyped_storage"):
        from regraft.runtime.recording.tensors import is_plain, lazy_tensor

        if is_plain(value):
            return lazy_tensor(value)
    raise RegraftError(f"{name} is a {type(value).__name__}", "a state dict maps names to plain tensors or arrays")
