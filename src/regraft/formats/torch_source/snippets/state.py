# mypy: ignore-errors
import torch
from torch import nn


class State(nn.Module):
    """A value that the network keeps from one call to the next, until `reset`."""

    def __init__(self, shape, dtype=torch.float32):
        super().__init__()
        self.register_buffer("start", torch.zeros(shape, dtype=dtype))
        self.register_buffer("value", torch.zeros(0, dtype=dtype), persistent=False)
        self.started = False

    def forward(self):
        return self.value if self.started else self.start

    def keep(self, value):
        self.value, self.started = value.detach().clone(), True

    def reset(self):
        self.started = False
