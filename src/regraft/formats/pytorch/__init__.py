"""PyTorch's files: the zip archive, the two formats before it, plain pickles of tensors, and sharded models.

Keys are joined with `.`, and a whole module gives its `state_dict()`. A copy keeps containers, plain values and ties.
"""

from regraft.formats.pytorch.reader import matches, read
from regraft.formats.pytorch.writer import holds, write

__all__ = ["holds", "matches", "read", "write"]
