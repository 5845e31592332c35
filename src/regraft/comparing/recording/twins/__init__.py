"""PyTorch's ops in ONNX's words. Importing a file of rules registers them."""

from regraft.comparing.recording.twins import arithmetic, layers, recurrent, shapes, windows  # noqa: F401
from regraft.comparing.recording.twins.table import rule_for

__all__ = ["rule_for"]
