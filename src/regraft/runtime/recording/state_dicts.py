"""A live module's `state_dict` as weights, and weights back into the module."""

import torch

from regraft.core.errors import RegraftError, some
from regraft.core.weights import Weights
from regraft.runtime.recording.module_tracer import Module
from regraft.runtime.recording.tensors import TorchTensor, is_plain, lazy_tensor, place_of, to_tensor
from regraft.runtime.tracing.calls import users_code


class StateDict:
    """`weights` share the module's memory, so they hold whatever it holds when they are read.

    `keys` has their key for each name that a recording may give one. `others` are the keys of anything else.
    """

    def __init__(self, module: Module) -> None:
        with users_code("its state_dict"):
            state = module.state_dict(keep_vars=True)
        self.module = module
        self._tensors = {key: x for key, x in state.items() if isinstance(x, torch.Tensor) and is_plain(x)}
        self.others = [key for key in state if key not in self._tensors]
        self.weights = Weights({key: lazy_tensor(tensor) for key, tensor in self._tensors.items()})
        firsts = {place_of(tensor): key for key, tensor in reversed(self._tensors.items())}
        named = ((name, x) for name, x in (*module.named_parameters(), *module.named_buffers()) if is_plain(x))
        self.keys = {name: firsts[place_of(tensor)] for name, tensor in named if place_of(tensor) in firsts}
        self.parameters = {self.keys[name] for name, _ in module.named_parameters() if name in self.keys}

    def shared_with(self, other: "StateDict") -> list[str]:
        theirs = {x.untyped_storage().data_ptr() for x in other._tensors.values() if x.numel()}
        return [key for key in self.parameters if self._tensors[key].untyped_storage().data_ptr() in theirs]

    def require_tensors(self) -> None:
        if self.others:
            advice = "port into the module before it is quantised or given extra state"
            raise RegraftError("its state_dict holds more than plain tensors", *some(self.others, 5), advice)
        if not self.weights:
            raise RegraftError("it has no weights")

    def assign(self, weights: Weights) -> None:
        """One tensor at a time."""
        with torch.no_grad():
            for key, tensor in weights.items():
                self._tensors[key].copy_(to_tensor(tensor.numpy()))

    def load(self, weights: Weights) -> None:
        """As a user would: by `load_state_dict`, strictly."""
        copies: dict[str, TorchTensor] = {}
        firsts = weights.first_names
        for key, tensor in weights.items():
            first = firsts.get(key, key)
            copies[key] = copies[first] if first in copies else to_tensor(tensor.numpy())
        with users_code("its load_state_dict"):
            self.module.load_state_dict(copies, strict=True)
