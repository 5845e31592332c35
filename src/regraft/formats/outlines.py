"""Each framework's module with `outline(source) -> Outline`, which describes the layers of its graphs."""

import importlib

from regraft.core.outline import Outline
from regraft.core.source import Source

OUTLINERS = {
    "caffe": "caffe.reading.outline",
    "onnx": "onnx.reading.outline",
    "samediff": "samediff.reading.outline",
    "tensorflow": "tensorflow.reading.outline",
}


def outline_of(source: Source) -> Outline:
    assert source.network is not None
    module = importlib.import_module(f"{__package__}.{OUTLINERS[source.network.framework]}")
    outline: Outline = module.outline(source)
    return outline
