"""PyTorch's files: the zip archive, the two formats before it, plain pickles, shards and `.distcp` folders.

Keys are joined with `.`, and a whole module gives its `state_dict()`. A copy keeps containers, plain values and ties.
Lightning calls its files `.ckpt`, as TensorFlow does.
"""

from regraft.formats.pytorch.distributed import find_models
from regraft.formats.pytorch.reader import matches, read
from regraft.formats.pytorch.writer import holds, write
from regraft.formats.record import Format, Reader, WeightWriter

FORMAT = Format(
    "torch",
    reader=Reader(
        "PyTorch", matches, read, kernels="oihw", keeps_order=True, suffixes=(".pt", ".pth"), find_models=find_models
    ),
    graphs=None,
    writer=WeightWriter(suffixes=(".pt", ".pth", ".ckpt"), write=write, holds=holds),
)
