# mypy: ignore-errors
import torch
from torch import nn


class State(nn.Module):
    """A value that the network keeps from one call to the next, until `reset`."""

    def __init__(self, shape, dtype=torch.float32):
        super().__init__()
        self.register_buffer("start", torch.zeros(shape, dtype=dtype))
        self.register_buffer("value", self.start.clone(), persistent=False)

    def forward(self):
        return self.value.clone()

    def keep(self, value):
        to_onnx = False if torch.jit.is_scripting() else torch.onnx.is_in_onnx_export()
        if to_onnx or torch.jit.is_tracing() or not isinstance(value, torch.Tensor):
            raise RuntimeError("tracing would fix the state: use torch.jit.script")
        if torch.compiler.is_compiling():  # `torch.export` sees only changes in place
            self.value.copy_(value.detach())
        else:
            self.value = value.detach().clone()

    def reset(self):
        self.value = self.start.clone()

    def _load_from_state_dict(self, *arguments):
        super()._load_from_state_dict(*arguments)
        self.reset()
