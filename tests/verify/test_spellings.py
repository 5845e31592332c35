"""Layers that a framework spells out in several steps, and parallel branches, are reported in a person's terms."""

import numpy as np
import pytest

import regraft
from tests.models import save_onnx
from tests.verify.networks import convolution, normal, two_layers

NUMBERS = {"zero": 0, "fifth": 0.2, "half": 0.5, "one": 1, "epsilon": 1e-3, "minus_root": -(0.5**0.5)}
CONSTANTS = {name: np.float32(number) for name, number in NUMBERS.items()}
GUARDED_GELU = """m = Mul(h, minus_root) e = Erf(m) near = Sub(one, e) big = Greater(m, one) far = Abs(near)
    tail = Where(big, far, near) g = Mul(h, half) a = Mul(g, tail)"""
HARD_SIGMOID = "m = Mul(h, fifth) s = Add(m, half) g = Clip(s, zero, one) a = Add(g, skip)"


def verify(folder, source, port, **weights):
    """The two differ in their middle layers."""
    sides = (two_layers(folder / f"{i}.onnx", text, **CONSTANTS, **weights) for i, text in enumerate([source, port]))
    return regraft.verify(next(sides), against=next(sides))


@pytest.mark.parametrize(
    ("source", "port", "first", "words"),
    [
        pytest.param("s = Sigmoid(h) a = Mul(h, s)", "a = HardSwish(h)", "a", "to SiLU", id="swish"),
        pytest.param(
            GUARDED_GELU, "s = Sigmoid(h) a = Mul(h, s)", "a", "change the activation to GELU", id="gelu-by-erfc"
        ),
        pytest.param(
            f"skip = Gemm(x, other) {HARD_SIGMOID}",
            "skip = Gemm(x, other) g = HardSigmoid<alpha = 0.16666667>(h) a = Add(g, skip)",
            "g",
            "to hard sigmoid with slope 0.2",
            id="before-a-shortcut",
        ),
    ],
)
def test_an_activation_is_judged_as_a_whole(tmp_path, source, port, first, words):
    verdict = verify(tmp_path, source, port, other=normal(12, 32, seed=5))
    assert (verdict.first.source, verdict.cause.only) == (first, True)
    assert words in verdict.cause.fix


def test_an_activation_that_is_within_tolerance_is_still_told_apart(tmp_path):
    port = "m = Mul(h, h) cube = Mul(m, h) k = Mul(cube, small) s = Add(h, k) u = Mul(s, gain) t = Tanh(u)"
    port += " p = Add(t, one) g = Mul(h, half) a = Mul(g, p)"
    numbers = {"small": np.float32(0.044715), "gain": np.float32((2 / np.pi) ** 0.5), "w": normal(12, 32)}
    verdict = verify(tmp_path, GUARDED_GELU, port, **numbers)
    assert verdict.first.error < verdict.tolerance
    assert verdict.cause.finding == "the activation is GELU's tanh form in the port and GELU in the source"


def test_a_threshold_inside_an_activation_casts_no_doubt_on_later_layers(tmp_path):
    source = two_layers(tmp_path / "a.onnx", GUARDED_GELU, "y = Tanh(z)", **CONSTANTS)
    gelu = "m = Mul(h, root) e = Erf(m) s = Add(e, one) g = Mul(h, half) a = Mul(g, s)"
    port = two_layers(tmp_path / "b.onnx", gelu, "y = Sin(z)", root=np.float32(0.5**0.5), **CONSTANTS)
    verdict = regraft.verify(source, against=port)
    assert (verdict.first.source, verdict.cause.kind) == ("y", "unknown")


def test_the_weights_of_a_spelt_out_batch_norm_go_by_their_roles(tmp_path):
    spelt = """t = Add(w4, epsilon) root = Sqrt(t) r = Reciprocal(root) k = Mul(r, w1) m = Mul(w3, k) d = Sub(w2, m)
        scaled = Mul(h, k) a = Add(scaled, d)"""
    weights = {f"w{i}": np.abs(normal(32, seed=10 + i)) + 0.1 for i in range(1, 5)}
    verdict = verify(tmp_path, spelt, "a = BatchNormalization<epsilon = 0.001>(h, w1, w2, w4, w3)", **weights)
    assert verdict.first.source == "a"
    assert verdict.cause.fix.endswith("exchange the variance and the mean")


def test_a_flatten_of_equal_sizes_names_its_axes(tmp_path):
    def flattening(path, first):
        body = f"r = Conv(x, k) {first} f = Flatten(t) y = Gemm(f, w)"
        text = f"net (float[1, 3, 4, 4] x) => (float[1, 9] y) {{ {body} }}"
        return save_onnx(tmp_path / path, text, {"k": normal(4, 3, 1, 1), "w": normal(64, 9)})

    source = flattening("a.onnx", "t = Transpose<perm = [0, 2, 3, 1]>(r)")
    verdict = regraft.verify(source, against=flattening("b.onnx", "t = Identity(r)"))
    assert "flattens (C, H, W), and the weights after it expect (H, W, C)" in verdict.cause.finding


BRANCHES = """p = Gemm(h, {}) q = Gemm(h, {}) ps = Mul(p, {}) qs = Mul(q, {}) pa = Relu(ps) qa = Relu(qs)
    rest = Gemm(h, wr) a = Concat<axis = 1>(pa, qa, rest)"""
BRANCH_WEIGHTS = {"wp": normal(32, 12, seed=5), "wq": normal(32, 12, seed=6), "wr": normal(32, 8, seed=7)}
BRANCH_WEIGHTS |= {"sp": normal(12, seed=8), "sq": normal(12, seed=9)}


def test_between_parallel_branches_the_exchange_that_mends_the_output_is_named(tmp_path):
    right, wrong = BRANCHES.format("wp", "wq", "sp", "sq"), BRANCHES.format("wp", "wq", "sq", "sp")
    verdict = verify(tmp_path, right, wrong, **BRANCH_WEIGHTS)
    assert (verdict.first.source, verdict.cause.kind, verdict.cause.only) == ("ps", "swapped-weights", True)


def test_whole_branches_that_are_exchanged_have_two_readings(tmp_path):
    right, wrong = BRANCHES.format("wp", "wq", "sp", "sq"), BRANCHES.format("wq", "wp", "sq", "sp")
    fix = verify(tmp_path, right, wrong, **BRANCH_WEIGHTS).cause.fix
    assert "order of joining" in fix and "each other's weights" in fix


def test_an_axis_without_padding_goes_unmentioned(tmp_path):
    source = convolution(tmp_path / "a.onnx", "y = MaxPool<kernel_shape = [1, 2], pads = [0, 0, 0, 1]>(h)")
    port = convolution(tmp_path / "b.onnx", "y = MaxPool<kernel_shape = [1, 2], pads = [0, 1, 0, 0]>(h)")
    finding = regraft.verify(source, against=port).cause.finding
    assert finding == "the padding is 1 before and 0 after in the port and 0 before and 1 after in the source"
