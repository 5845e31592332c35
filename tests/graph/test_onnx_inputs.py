"""An ONNX file's inputs: their defaults, and other shapes than the declared ones."""

import numpy as np
import onnx
import onnxruntime
import pytest

import regraft
from tests.models import save_onnx


def with_default(path, size, ir_version=8):
    text = f"g (float[{size}] x, float[N] t) => (float[{size}] y) {{ y = Div(x, t) }}"
    return save_onnx(path, text, {"t": np.full(size, 2, np.float32)}, opset=8, ir_version=ir_version)


@pytest.mark.parametrize("size", [2, 1000])
def test_an_input_with_a_default_can_be_fed_or_left_out(tmp_path, size):
    source, x, t = with_default(tmp_path / "a.onnx", size), np.full(size, 8, np.float32), np.float32([4])
    assert list(regraft.convert(source, output=tmp_path / "b.onnx").inputs) == ["x"]
    assert list(regraft.inspect(source).graph.optional_inputs) == ["t"]
    onnx.checker.check_model(tmp_path / "b.onnx", full_check=True)
    copy, model = onnxruntime.InferenceSession(tmp_path / "b.onnx"), regraft.load(source)
    for feeds, want in (({"x": x}, 4), ({"x": x, "t": t}, 2)):
        assert (copy.run(None, feeds)[0] == want).all()
        assert (model.run(feeds)["y"] == want).all()


@pytest.mark.parametrize(("ir_version", "pin"), [(3, None), (8, {"t": [4]})])
def test_a_pin_and_an_old_files_weights_are_no_inputs(tmp_path, ir_version, pin):
    regraft.convert(with_default(tmp_path / "a.onnx", 2, ir_version), output=tmp_path / "b.onnx", pin=pin)
    assert [value.name for value in onnx.load(tmp_path / "b.onnx").graph.input] == ["x"]


def test_no_shape_is_inferred_from_a_default(tmp_path):
    text = "g (float[6] x, int64[2] to) => (int64[2] y) { h = Reshape(x, to) y = Shape(h) }"
    regraft.convert(save_onnx(tmp_path / "a.onnx", text, {"to": np.int64([2, 3])}), output=tmp_path / "b.onnx")
    feeds = {"x": np.ones(6, np.float32), "to": np.int64([6, 1])}
    assert onnxruntime.InferenceSession(tmp_path / "b.onnx").run(None, feeds)[0].tolist() == [6, 1]


def projection(path):
    text = "g (float[1,3] x) => (float[1,400] y) { h = MatMul(x, w) y = Relu(h) }"
    return save_onnx(path, text, {"w": np.ones((3, 400), np.float32)})


@pytest.mark.parametrize("batch", [(5,), (None,), (2, 7)])
def test_outputs_follow_the_given_shape(tmp_path, batch):
    result = regraft.convert(projection(tmp_path / "a.onnx"), output=tmp_path / "b.onnx", shape={"x": (*batch, 3)})
    assert result.outputs["y"].shape == (*batch, 400)
    onnx.checker.check_model(tmp_path / "b.onnx", full_check=True)


def test_a_shape_that_an_op_cannot_take_is_refused(tmp_path):
    with pytest.raises(regraft.RegraftError, match="cannot take inputs of these shapes"):
        regraft.convert(projection(tmp_path / "a.onnx"), output=tmp_path / "b.onnx", shape={"x": (1, 5)})


@pytest.mark.parametrize("batch", [None, 4])
@pytest.mark.parametrize("to", [[1, -1], [1, 6]])
def test_a_batch_that_the_graph_fixes_stays_closed(tmp_path, to, batch):
    text = "g (float[1,2,3] x) => (float[1,6] y) { h = Relu(x) flat = Reshape(h, to) y = Softmax(flat) }"
    source = save_onnx(tmp_path / "a.onnx", text, {"to": np.int64(to)})
    with pytest.raises(regraft.RegraftError, match="batch of 1 built in"):
        regraft.convert(source, output=tmp_path / "b.onnx", shape={"x": (batch, 2, 3)})


def test_a_loop_body_follows_the_given_shape(tmp_path):
    body = "step (int64 i, bool go, float[1,2] a) => (bool on, float[1,2] b) { on = Identity(go) b = Add(a, a) }"
    text = f"g (float[1,2] x) => (float[1,2] y) {{ y = Loop(n, , x) <body = {body}> }}"
    source = save_onnx(tmp_path / "a.onnx", text, {"n": np.int64(3)})
    regraft.convert(source, output=tmp_path / "b.onnx", shape={"x": (4, 2)})
    (y,) = onnxruntime.InferenceSession(tmp_path / "b.onnx").run(None, {"x": np.ones((4, 2), np.float32)})
    np.testing.assert_array_equal(y, np.full((4, 2), 8))
