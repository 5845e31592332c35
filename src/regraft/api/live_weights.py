"""A live module or a state dict, as the source that `torch.save` would have made of it."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from regraft.core.errors import RegraftError
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.core.weights import Weights
from regraft.runtime.tracing.calls import is_module, users_code

_NO_NETWORK = ("only the weights of a live module are read here", "`verify` and `port` run one")


def is_live(given: object) -> bool:
    return isinstance(given, Mapping) or is_module(given)


def live_source(given: object) -> Source:
    """Its tensors are read when they are needed, so they hold whatever they hold then."""
    with users_code("its state_dict"):
        state = given if isinstance(given, Mapping) else given.state_dict()  # type: ignore[attr-defined]
    weights = Weights({str(name): _tensor(name, value) for name, value in state.items()})
    is_numpy = all(isinstance(value, np.ndarray | np.generic | Tensor) for value in state.values())
    return Source("npz" if is_numpy else "torch", (Path(f"<{type(given).__name__}>"),), weights, no_network=_NO_NETWORK)


def _tensor(name: object, value: object) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return Tensor.of(value)
    if hasattr(value, "untyped_storage"):
        from regraft.runtime.recording.tensors import is_plain, lazy_tensor

        if is_plain(value):
            return lazy_tensor(value)
    raise RegraftError(f"{name} is a {type(value).__name__}", "a state dict maps names to plain tensors or arrays")
