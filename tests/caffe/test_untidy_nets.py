"""What the prototxts of published models hold besides their layers."""

import numpy as np

import regraft
from tests.caffe.fixtures.nets import layer

X = np.array([[4, -8]], np.float32)


def test_fast_rcnn_dropout_scales_when_testing(files):
    """OpenCV gives these values too."""
    net = layer("Dropout", "x", "y", "dropout_param { dropout_ratio: 0.25 scale_train: false }")
    assert regraft.load(*files({"x": X}, net)).run({"x": X})["y"].tolist() == [[3, -6]]


def test_a_silenced_blob_is_the_output_if_there_is_no_other(files):
    net = layer("AbsVal", "x", "y") + 'layer { name: "quiet" type: "Silence" bottom: "y" }'
    assert regraft.load(*files({"x": X}, net)).run({"x": X})["y"].tolist() == [[4, 8]]
