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
