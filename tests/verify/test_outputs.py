"""Each output, and each part of one, is judged on its own scale, at its own precision and under its own name."""

import numpy as np
import pytest

import regraft
from tests.models import save_onnx
from tests.verify.networks import normal

JOINED = """
    b = MatMul(h, to_boxes)  unit = Sigmoid(b)  boxes = Mul(unit, size)
    c = MatMul(h, to_classes)  logits = Add(c, bias)  scores = Sigmoid(logits)
    y = Concat<axis = 1>(boxes, scores)
"""
FUSED = "raw = Gemm(h, head, biases)  unit = Sigmoid(raw)  y = Mul(unit, sizes)"


def detector(path, form, seed=2):
    """Boxes of up to 640 and scores of about 0.001 in one output. `seed` is that of the class head."""
    boxes, classes = normal(16, 4, seed=1, scale=0.2), normal(16, 6, seed=seed, scale=0.2)
    weights = {"to_boxes": boxes, "to_classes": classes, "size": np.float32(640), "bias": np.full(6, -8, np.float32)}
    if form is FUSED:
        biases, sizes = np.float32([0] * 4 + [-8] * 6), np.float32([640] * 4 + [1] * 6)
        weights = {"head": np.hstack([boxes, classes]), "biases": biases, "sizes": sizes}
    text = f"net (float[20, 8] x) => (float[20, 10] y) {{ a = MatMul(x, stem)  h = Tanh(a) {form} }}"
    return save_onnx(path, text, weights | {"stem": normal(8, 16, scale=0.3)})


@pytest.mark.parametrize("source", [JOINED, FUSED], ids=["joined", "fused"])
@pytest.mark.parametrize("port", [JOINED, FUSED], ids=["joined", "fused"])
def test_large_boxes_do_not_hide_small_scores(a, b, source, port):
    assert regraft.verify(detector(a, source), against=detector(b, port))
    verdict = regraft.verify(a, against=detector(b, port, seed=3))
    assert not verdict
    assert verdict.first.source in ("c", "logits", "scores", "raw", "unit")


def two_heads(path, rough, exact, names=("rough", "exact")):
    text = f"""net (float[4, 8] x) => (float[4, 5] {names[0]}, float[4, 5] {names[1]}) {{
        w = Cast<to = 1>(first)  {names[0]} = MatMul(x, w)  {names[1]} = MatMul(x, second)
    }}"""
    return save_onnx(path, text, {"first": rough, "second": exact})


def test_float16_loosens_only_what_comes_after_it(a, b):
    first, second = normal(8, 5), normal(8, 5, seed=1)
    assert regraft.verify(two_heads(a, first, second), against=two_heads(b, first.astype(np.float16), second))
    two_heads(b, first.astype(np.float16), second + normal(8, 5, seed=2, scale=0.003))
    assert [fault.first.source for fault in regraft.verify(a, against=b).faults] == ["exact"]


def test_shared_names_bind_and_others_do_not(a, b):
    first, second = normal(8, 5), normal(8, 5, seed=1)
    two_heads(a, first, second, ("start", "end"))
    assert regraft.verify(a, against=two_heads(b, second, first, ("end", "start")))
    assert regraft.verify(a, against=two_heads(b, second, first, ("p", "q")))
    assert not regraft.verify(a, against=two_heads(b, second, first, ("start", "end")))


def test_small_scores_that_differ_are_not_put_down_to_another_order(a, b):
    port = regraft.load(detector(b, JOINED, seed=3))
    verdict = regraft.verify(detector(a, JOINED), against=lambda x: port.run({"x": x})["y"])
    assert verdict.cause.kind == "unknown"


def namer(path, names):
    text = f"""net (float[20, 5] x) => (string[20] y) {{
        t = Tanh(x)  best = ArgMax<axis = 1, keepdims = 0>(t)
        names = Constant<value_strings = [{", ".join(f'"{name}"' for name in names)}]>()  y = Gather(names, best)
    }}"""
    return save_onnx(path, text, {})


@pytest.mark.parametrize(("ours", "theirs"), [("abcde", "abced"), ("12345", [*"1234", "5.0"])])
def test_strings_must_be_equal(a, b, ours, theirs):
    assert regraft.verify(namer(a, ours), against=a)
    assert regraft.verify(a, against=namer(b, theirs)).first.source == "y"


def test_large_integers_must_be_equal(a, b):
    text = "net (float[20, 5] x) => (int64[20, 1] y) { t = Tanh(x) i = ArgMax<axis = 1>(t) y = Gather(keys, i) }"
    keys = np.arange(1, 6) << 60
    assert regraft.verify(save_onnx(a, text, {"keys": keys}), against=a)
    assert regraft.verify(a, against=save_onnx(b, text, {"keys": keys + 1})).cause.kind == "unknown"


def test_both_parts_of_a_complex_output_count(a):
    save_onnx(a, "net (float[20, 2] x) => (float[20, 2] y) { y = Tanh(x) }")
    assert regraft.verify(a, against=lambda x: np.tanh(x) @ [1, 1j])
    assert not regraft.verify(a, against=lambda x: np.tanh(x) @ [1, 1.2j])


def test_models_without_inputs_are_compared(a, b):
    save_onnx(a, "net () => (float[9] y) { y = Tanh(w) }", {"w": normal(9)})
    assert regraft.verify(a, against=a)
    assert not regraft.verify(a, against=save_onnx(b, "net () => (float[9] y) { y = Sin(w) }", {"w": normal(9)}))
