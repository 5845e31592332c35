"""A layer that is right gets no blame and no cause, however the tensors around it happen to resemble each other."""

import numpy as np
import pytest

import regraft
from tests.models import save_onnx
from tests.verify.networks import normal, two_layers


def places(verdict):
    return [(fault.first.source, fault.first.port, fault.cause.kind) for fault in verdict.faults]


def gated(path, pads):
    """A shift of the padded convolution leaves its average almost as it was, and the gate hides the rest."""
    text = f"""net (float[1, 4, 16, 16] x) => (float[1, 4, H, W] y) {{
        conv = Conv<pads = {pads}>(x, first)  h = Relu(conv)
        pooled = GlobalAveragePool(h)  scores = Conv(pooled, faint, bias)  gate = Sigmoid(scores)
        product = Mul(h, gate)  y = Conv(product, last)
    }}"""
    weights = {"first": normal(4, 4, 3, 3), "faint": normal(4, 4, 1, 1, scale=1e-4), "last": normal(4, 4, 1, 1, seed=1)}
    return save_onnx(path, text, weights | {"bias": normal(4, seed=2)})


def test_a_pooled_gate_that_agrees_does_not_clear_what_it_pools(a, b):
    verdict = regraft.verify(gated(a, [0, 0, 2, 2]), against=gated(b, [1, 1, 1, 1]))
    assert places(verdict) == [("conv", "conv", "padding")]


def patches(path, order):
    """Each 2 x 2 patch becomes one position, and a table of positions is added after that."""
    text = f"""net (float[2, 8, 8, 3] x) => (float[2, 16, 5] y) {{
        h = MatMul(x, w)  grid = Reshape(h, apart)  moved = Transpose<perm = {order}>(grid)
        merged = Reshape(moved, together)  reduced = MatMul(merged, v)
        rows = Reshape(reduced, flat)  placed = Add(rows, table)  bent = Tanh(placed)  y = MatMul(bent, u)
    }}"""
    shapes = {"apart": [2, 4, 2, 4, 2, 6], "together": [2, 4, 4, 24], "flat": [2, 16, 7]}
    weights = {"w": normal(3, 6), "v": normal(24, 7, scale=0.1), "table": normal(16, 7, seed=1), "u": normal(7, 5)}
    return save_onnx(path, text, shapes | weights)


def test_the_order_within_a_patch_is_one_fault(a, b):
    verdict = regraft.verify(patches(a, [0, 1, 3, 4, 2, 5]), against=patches(b, [0, 1, 3, 2, 4, 5]))
    assert places(verdict) == [("reduced", "reduced", "flatten-order")]
    assert "(0, 1, 2, 4, 3, 5) of (2, 4, 4, 2, 2, 6)" in verdict.cause.finding and verdict.cause.only


def test_a_tensor_that_resembles_its_transpose_leaves_no_fault_behind_it(a, b):
    text = """net (float[1, 3, 8, 8] x) => (float[1, 2, 8, 8] y) {
        offsets = Conv(x, w)  centres = Add(offsets, grid)  root = Sqrt(centres)  y = Conv(root, v)
    }"""
    grid = np.indices((8, 8), np.float32) + 1
    weights = {"w": normal(2, 3, 1, 1, scale=0.02), "v": normal(2, 2, 1, 1)}
    source, port = (save_onnx(path, text, weights | {"grid": x}) for path, x in ((a, grid), (b, grid[::-1])))
    assert places(regraft.verify(source, against=port)) == [("centres", "centres", "unknown")]


def test_a_step_that_only_the_port_has_is_blamed_and_not_the_next_layer(a, b):
    port = two_layers(b, "r = Relu(h)  a = Mul(r, odd)", odd=normal(32, seed=7))
    assert places(regraft.verify(two_layers(a), against=port)) == [("a", "a", "unknown")]


def bidirectional(path, state):
    text = f"""net (float[5, 1, 4] x) => (float[1, 3] y) {{
        every, last = GRU<hidden_size = 6, direction = "bidirectional">(x, w, r)
        {state}  state = Reshape(taken, row)  y = MatMul(state, head)
    }}"""
    weights = {"w": normal(2, 18, 4), "r": normal(2, 18, 6, scale=0.3), "head": normal(12, 3)}
    return save_onnx(path, text, weights | {"row": [1, 12], "end": -1})


def test_a_result_that_the_port_drops_is_no_counterpart(a, b):
    source, port = bidirectional(a, "taken = Identity(last)"), bidirectional(b, "taken = Gather(every, end)")
    verdict = regraft.verify(source, against=port)
    assert [(fault.first.port, fault.cause.kind) for fault in verdict.faults] == [("state", "unused-result")]
    assert "the last state" in verdict.cause.fix


def test_a_transposed_convolution_is_cropped_and_not_padded(a, b):
    text = (
        "net (float[1, 2, 5, 5] x) => (float[1, 3, H, W] y) {{ y = ConvTranspose<strides = [2, 2], pads = {}>(x, w) }}"
    )
    pads = {a: [0, 0, 1, 1], b: [1, 1, 0, 0]}
    source, port = (save_onnx(path, text.format(pads[path]), {"w": normal(2, 3, 3, 3)}) for path in pads)
    verdict = regraft.verify(source, against=port)
    assert "crop its result" in verdict.cause.fix and verdict.cause.fix in str(verdict)


def test_weights_are_not_taken_for_activations(a):
    with pytest.raises(regraft.RegraftError, match="holds weights, and not activations"):
        regraft.verify(two_layers(a), against={"w": normal(12, 32, scale=0.3)}, input=normal(1, 12))


def fading(path, pads, kind):
    """The first convolution's result is faint beside the bias that follows, in numbers of the given ONNX type."""
    text = f"""net (float[1, 4, 12, 12] x) => (float[1, 4, H, W] y) {{
        conv = Conv<pads = {pads}>(x, first)  h = Relu(conv)  mixed = Conv(h, faint, bias)
        rounded = Cast<to = {kind}>(mixed)  wide = Cast<to = 1>(rounded)  last = Conv(wide, second)  y = Relu(last)
    }}"""
    weights = {"first": normal(4, 4, 3, 3), "faint": normal(4, 4, 1, 1, scale=2e-4), "second": normal(4, 4, 1, 1)}
    return save_onnx(path, text, weights | {"bias": np.ones(4, np.float32)})


def test_a_large_error_that_fades_into_the_rounding_of_float16_is_a_fault(a, b):
    source = fading(a, [0, 0, 2, 2], 1)
    assert regraft.verify(source, against=fading(b, [0, 0, 2, 2], 10))
    assert places(regraft.verify(source, against=fading(b, [1, 1, 1, 1], 10))) == [("conv", "conv", "padding")]
