"""Every independent fault is found in one run, at the layer whose inputs agree and whose output does not."""

import numpy as np
import pytest

import regraft
from tests.models import save_onnx
from tests.verify.networks import normal, stack


def places(verdict):
    return [(fault.first.source, fault.first.port, fault.cause.kind) for fault in verdict.faults]


def test_faults_with_and_without_a_cause_are_listed_in_order(a, b):
    changes = {1: lambda w: w.swapaxes(2, 3), 3: lambda w: normal(*w.shape, seed=9), 5: lambda w: w.swapaxes(2, 3)}
    verdict = regraft.verify(stack(a), against=stack(b, changes))
    assert places(verdict) == [
        ("conv1", "conv1", "kernel-transposed"),
        ("conv3", "conv3", "unknown"),
        ("conv5", "conv5", "kernel-transposed"),
    ]
    assert (verdict.first, verdict.cause.only) == (verdict.faults[0].first, False)


def test_faults_in_neighbouring_layers_are_two(a, b):
    changes = dict.fromkeys([2, 3], lambda w: np.roll(w, 1, axis=0))
    assert [x.first.source for x in regraft.verify(stack(a), against=stack(b, changes)).faults] == ["conv2", "conv3"]


def test_a_wrong_stride_is_blamed_on_its_own_layer_and_hides_no_later_fault(a, b):
    verdict = regraft.verify(stack(a), against=stack(b, {4: lambda w: w.swapaxes(2, 3)}, strided=2))
    assert places(verdict) == [("conv2", "conv2", "stride"), ("conv4", "conv4", "kernel-transposed")]


def test_each_of_two_wrong_branches_is_a_fault(a, b):
    text = """net (float[4, 8] x) => (float[4, 5] y) {
        h = MatMul(x, stem)  t = Tanh(h)  left = MatMul(t, p)  right = MatMul(t, q)
        sum = Add(left, right)  r = Relu(sum)  y = MatMul(r, head)
    }"""
    for path, seed in (a, 2), (b, 4):
        branches = {"p": normal(9, 7, seed=seed), "q": normal(9, 7, seed=seed + 1)}
        save_onnx(path, text, {"stem": normal(8, 9, scale=0.3), "head": normal(7, 5, seed=1), **branches})
    assert places(regraft.verify(a, against=b)) == [("left", "left", "unknown"), ("right", "right", "unknown")]


@pytest.mark.parametrize("seed", [1, 2], ids=["right", "wrong"])
def test_a_mask_without_a_counterpart_is_not_the_fault(a, b, seed):
    text = """net (float[4, 8] x, int64[4, 6] mask) => (float[4, 5] y) {{
        {} h = MatMul(x, stem)  t = Tanh(h)  scores = MatMul(t, w)  {}  p = Softmax(masked)  y = MatMul(p, head)
    }}"""
    weights = {"stem": normal(8, 9, scale=0.3), "head": normal(6, 5), "low": np.float32(-1e4), "one": np.float32(1)}
    added = "m = Cast<to = 1>(mask)  hidden = Sub(one, m)  bias = Mul(hidden, low)", "masked = Add(scores, bias)"
    chosen = "kept = Cast<to = 9>(mask)", "masked = Where(kept, scores, low)"
    save_onnx(a, text.format(*added), weights | {"w": normal(9, 6, seed=1)})
    save_onnx(b, text.format(*chosen), weights | {"w": normal(9, 6, seed=seed)})
    assert places(regraft.verify(a, against=b)) == ([] if seed == 1 else [("scores", "scores", "unknown")])


def test_a_folded_layers_fault_is_in_the_ports_convolution(a, b):
    text = """net (float[1, 3, 8, 8] x) => (float[1, 6, 4, 4] y) {{
        conv = Conv(x, first)  r = Relu({})  y = Conv(r, second)
    }}"""
    first, second, gain = normal(6, 3, 3, 3), normal(6, 6, 3, 3, seed=1), 2 + normal(6, 1, 1, scale=0.3)
    save_onnx(a, text.format("conv"), {"first": first * gain[..., None], "second": second})
    unfolded = text.replace("r = Relu", "scaled = Mul(conv, gain)  r = Relu").format("scaled")
    save_onnx(b, unfolded, {"first": first.swapaxes(2, 3), "second": second, "gain": gain})
    verdict = regraft.verify(a, against=b)
    assert (verdict.first.port_layer, verdict.cause.kind) == ("conv_node", "kernel-transposed")
    assert verdict.cause.fix.startswith("at conv_node:")


def test_a_few_huge_values_hide_no_fault_among_the_rest(a, b):
    text = """net (float[8, 16] x) => (float[8, 5] y) {
        w = Cast<to = 1>(stem)  h = MatMul(x, w)  t = Tanh(h)  m = MatMul(t, mix)
        s = Add(m, spike)  r = Abs(s)  y = MatMul(r, head)
    }"""
    spike, head = np.float32([5000] + [0] * 255), normal(256, 5) * (np.arange(256) > 0)[:, None]
    weights = {"stem": normal(16, 16, scale=0.3).astype(np.float16), "spike": spike, "head": head}
    save_onnx(a, text, weights | {"mix": normal(16, 256, seed=1)})
    save_onnx(b, text, weights | {"mix": normal(16, 256, seed=2)})
    assert [fault.first.source for fault in regraft.verify(a, against=b).faults] == ["m"]
