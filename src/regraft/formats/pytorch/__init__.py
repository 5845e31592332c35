"""PyTorch's files: the zip archive, the two formats before it, plain pickles of tensors, and sharded models.

Keys are joined with `.`, values that are not tensors are left out, and a whole module gives its `state_dict()`.
"""

from regraft.formats.pytorch.reader import matches, read
from regraft.formats.pytorch.writer import holds, write

__all__ = ["holds", "matches", "read", "write"]
