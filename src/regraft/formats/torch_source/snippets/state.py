# mypy: ignore-errors
import torch
from torch import nn


class State(nn.Module):
    """A value that the network keeps from one call to the next, until `reset`."""

    def __init__(self, shape, dtype=torch.float32):
        super().__init__()
        self.register_buffer("start", torch.zeros(shape, dtype=dtype))
        self.register_buffer("value", None, persistent=False)

    def forward(self):
        return self.start if self.value is None else self.value

    def keep(self, value):
        self.value = value.detach().clone()

    def reset(self):
        self.value = None
