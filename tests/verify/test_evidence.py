"""Every output, and every part of a joined one, must have been able to differ."""

import numpy as np
import pytest

import regraft
from tests.models import save_onnx
from tests.verify.networks import normal, two_layers

HEAD = "raw = Gemm(a, u, bias)"
TWO = "float[1, 8] y, float[1, 8] score"


def with_head(path, end, outputs, bias, seed=4):
    weights = {"u": normal(32, 8, seed=seed, scale=0.2), "bias": np.full(8, bias, np.float32)}
    return two_layers(path, end=f"{HEAD} {end}", outputs=outputs, anchors=normal(1, 8), **weights)


@pytest.mark.parametrize(
    ("end", "outputs", "words"),
    [
        ("y = Identity(z) score = Relu(raw)", TWO, "the output score is constant"),
        ("score = Relu(raw) y = Concat<axis = 1>(z, score)", "float[1, 16] y", "the part score of the output y"),
        ("n = Neg(raw) s = Sigmoid(n) y = Concat<axis = 1>(z, s)", "float[1, 16] y", "part s .* is saturated"),
        ("both = Concat<axis = 1>(z, raw) y = Relu(both)", "float[1, 16] y", "of the output y is constant"),
        ("n = Neg(raw) both = Concat<axis = 1>(z, n) y = Sigmoid(both)", "float[1, 16] y", "part n .* is saturated"),
    ],
    ids=["output", "part", "saturated-part", "dead-after-the-join", "saturated-after-the-join"],
)
def test_one_dead_head_is_enough_to_withhold_the_verdict(tmp_path, end, outputs, words):
    path = with_head(tmp_path / "net.onnx", end, outputs, -1e5)
    with pytest.raises(regraft.RegraftError, match=words):
        regraft.verify(path, against=path)
    with pytest.raises(regraft.RegraftError, match=words):
        regraft.convert(path, output=tmp_path / "out.onnx", verify=True)


def test_a_head_that_wakes_on_one_draw_is_judged_there(tmp_path):
    end = "y = Identity(z) score = Relu(raw)"
    path = with_head(tmp_path / "net.onnx", end, TWO, -120)
    assert regraft.verify(path, against=path)
    assert not regraft.verify(path, against=with_head(tmp_path / "port.onnx", end, TWO, -120, seed=5))


@pytest.mark.parametrize(
    ("end", "outputs"),
    [
        ("y = Identity(z) score = Identity(anchors)", TWO),
        ("y = Concat<axis = 1>(z, anchors)", "float[1, 16] y"),
        ("best = ArgMax<axis = 1>(z) label = Cast<to = 1>(best) y = Concat<axis = 1>(z, label)", "float[1, 9] y"),
    ],
    ids=["constant-output", "constant-part", "class-number"],
)
def test_what_is_constant_by_design_needs_no_evidence(tmp_path, end, outputs):
    path = with_head(tmp_path / "net.onnx", end, outputs, 0)
    assert regraft.verify(path, against=path)


def test_class_numbers_alone_are_gathered_over_many_draws(tmp_path):
    path = two_layers(tmp_path / "net.onnx", end="y = ArgMax<axis = 1>(z)", outputs="int64[1, 1] y")
    model = regraft.load(path)
    verdict = regraft.verify(path, against=lambda x: model.run({"x": x})["y"])
    assert verdict and len(verdict.tried) >= 16


def test_an_output_that_moves_by_less_than_the_tolerance_cannot_vouch_for_a_function(a):
    text = "net (float[8, 4] x) => (float[8, 4] y) { t = Tanh(x) y = Add(t, offset) }"
    offset = normal(8, 4, scale=1e3) + 1e5
    assert regraft.verify(save_onnx(a, text, {"offset": offset}), against=a)
    with pytest.raises(regraft.RegraftError, match="stays the same"):
        regraft.verify(a, against=lambda x: offset)
