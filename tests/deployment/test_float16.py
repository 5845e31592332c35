import numpy as np
import onnx
import pytest

import regraft
from tests.deployment.support import IMAGE, assert_same, converted, noise, source

F = np.float32
K, K2 = noise(4, 4, 1, 1) / 2, noise(4, 4, 1, 1, seed=1) / 2


def narrow_ops(path):
    """The ops that give float16."""
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    halves = {x.name for x in graph.value_info if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}
    return " ".join(node.op_type for node in graph.node if node.output[0] in halves and node.op_type != "Cast")


def stored_types(path):
    return {x.name: onnx.numpy_helper.to_array(x).dtype.name for x in onnx.load(path).graph.initializer}


@pytest.mark.parametrize(
    ("middle", "weights", "narrow"),
    [
        ("b = Relu(a)", {}, "Conv Relu Conv"),
        ("s = Mul(a, a) e = Add(s, w) b = Sqrt(e)", {"w": F(1e-12)}, "Conv Conv"),
        ("r = Tanh(a) b = Max(r, w)", {"w": F(-1e9)}, "Conv Conv"),
        ("r = Relu(a) e = Mul(r, w) b = Tanh(e)", {"w": F(6e4)}, "Conv Conv"),
        (
            "r = Relu(a) n = BatchNormalization(r, w, w, w, v) b = Relu(n)",
            {"w": F([1] * 4), "v": F([1e6] * 4)},
            "Conv Conv",
        ),
        ("r = Relu(a) b = Resize(r, , w)", {"w": F([1, 1, 2, 2])}, "Conv Relu Resize Conv"),
    ],
    ids=["plain", "tiny-constant", "large-constant", "large-activation", "large-variance", "scales-of-a-resize"],
)
def test_what_lies_between_layers_is_narrowed_if_that_is_safe(tmp_path, middle, weights, narrow):
    path = source(tmp_path, f"a = Conv(x, k) {middle} c = Conv(b, k2) y = Tanh(c)", k=K, k2=K2, **weights)
    half = converted(path, dtype="float16")
    assert narrow_ops(half) == narrow
    assert_same(half, path, noise(*IMAGE), 1e-2)


@pytest.mark.parametrize(("gain", "stored"), [(1e6, "float32"), (1e-7, "float32"), (2e3, "float16")])
def test_a_layer_that_would_overflow_or_vanish_is_named_and_stays(tmp_path, gain, stored):
    """The last kernel fits, but its sums of pixels do not."""
    path = source(tmp_path, "y = Conv(x, k)", k=K * F(gain))
    done = regraft.convert(path, output=(half := tmp_path / "out.onnx"), dtype=np.float16)
    assert "not in float16" in done.notes[0] and done.notes[0].endswith("y_node")
    assert (narrow_ops(half), stored_types(half)) == ("", {"k": stored})
    assert_same(half, path, np.abs(noise(*IMAGE)) * 100, 2e-3)


def test_a_quantised_layer_keeps_its_float32_scales(tmp_path):
    body = "w = DequantizeLinear(levels, step) a = Conv(x, k) b = Conv(a, w) y = Conv(b, k)"
    path = source(tmp_path, body, k=K, levels=np.int8(K2 * 50), step=F(0.02))
    half = converted(path, dtype="float16")
    assert narrow_ops(half) == "Conv Conv" and stored_types(half)["step"] == "float32"
    assert_same(half, path, noise(*IMAGE), 1e-2)


def test_float32_widens_the_weights_and_keeps_the_edges(tmp_path):
    path = source(tmp_path, "a = Conv(x, k) y = Relu(a)", dtype="float16", k=np.float16(K))
    wide = converted(path, dtype="float32")
    assert (narrow_ops(wide), stored_types(wide)) == ("", {"k": "float32"})
    assert_same(wide, path, np.float16(noise(*IMAGE)), 2e-3)


def test_float32_does_not_narrow_float64(tmp_path):
    path = source(tmp_path, "y = MatMul(x, m)", dtype="double", m=np.float64(noise(6, 3)))
    with pytest.raises(regraft.RegraftError, match="these weights are float64: m"):
        converted(path, dtype="float32")
