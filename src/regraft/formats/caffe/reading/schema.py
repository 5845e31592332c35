"""Caffe's messages and layer types."""

import functools
from pathlib import Path

from regraft.wire.proto_schema import Schema

STOCK_TYPES = frozenset(
    "AbsVal Accuracy ArgMax BatchNorm BatchReindex Bias BNLL Concat ContrastiveLoss Convolution Crop Data "
    "Deconvolution Dropout DummyData Eltwise ELU Embed EuclideanLoss Exp Filter Flatten HDF5Data HDF5Output "
    "HingeLoss Im2col ImageData InfogainLoss InnerProduct Input Log LRN LSTM LSTMUnit MemoryData "
    "MultinomialLogisticLoss MVN Parameter Pooling Power PReLU Python Reduction ReLU Reshape RNN Scale Sigmoid "
    "SigmoidCrossEntropyLoss Silence Slice Softmax SoftmaxWithLoss Split SPP TanH Threshold Tile WindowData".split()
)


@functools.cache
def stock() -> Schema:
    """Caffe 1.0's, for binary files."""
    return Schema("caffe", _table("messages.txt"))


@functools.cache
def extended() -> Schema:
    """With the forks' fields, for settings that are known by name."""
    blocks: dict[str, list[str]] = {}
    block: list[str] = []
    for line in (_table("messages.txt") + _table("forks.txt")).splitlines():
        if line.startswith(("message", "enum")):
            block = blocks.setdefault(line, [line])
        else:
            block.append(line)
    return Schema("caffe", "\n".join(line for block in blocks.values() for line in block))


def _table(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
