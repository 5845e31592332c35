import numpy as np

from regraft.comparing.inputs.input_links import links
from regraft.core.request import TensorSpec


def layouts(ours, theirs):
    return [link.axes for link in links("x", TensorSpec(ours, np.dtype("f4")), TensorSpec(theirs, np.dtype("f4")))]


def test_equal_shapes_are_not_transposed_into_their_open_batch():
    assert layouts((None, 784), (None, 784)) == [(0, 1)]


def test_equal_shapes_may_still_put_time_before_batch():
    assert layouts((None, None, 8), (None, None, 8)) == [(0, 1, 2), (1, 0, 2)]
