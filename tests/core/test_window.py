"""The arithmetic of windows, against TensorFlow's definition of SAME and the formulas of PyTorch's pools."""

import itertools
import math

import pytest

from regraft.core.window import Window, output_size
from regraft.ops.pooling import ceil_overhang

AXES = list(itertools.product(range(1, 12), range(1, 5), range(1, 6)))  # size, kernel and stride


@pytest.mark.parametrize("dilation", [1, 2])
def test_same_padding(dilation):
    for size, kernel, stride in AXES:
        total = max((math.ceil(size / stride) - 1) * stride + (kernel - 1) * dilation + 1 - size, 0)
        for same, before in (("SAME_UPPER", total // 2), ("SAME_LOWER", total - total // 2)):
            window = Window.of([kernel], strides=[stride], dilations=[dilation], same=same)
            assert window.pads_for([size]) == ((before, total - before),)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("drop_outside", [False, True])
def test_the_overhang_rounds_up(drop_outside, dynamic):
    for (size, kernel, stride), pad in itertools.product(AXES, range(3)):
        if pad >= kernel or size + 2 * pad < kernel:
            continue
        want = math.ceil((size + 2 * pad - kernel) / stride) + 1
        if drop_outside and (want - 1) * stride >= size + pad:
            want -= 1
        window = Window.of([kernel], strides=[stride], before=[pad])
        (extra,) = ceil_overhang(window, [None if dynamic else size], drop_outside=drop_outside)
        assert output_size(size + 2 * pad + extra, kernel, stride) == want
