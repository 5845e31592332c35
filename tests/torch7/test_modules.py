"""Every class of nn, against the stored answers of Lua Torch."""

import onnxruntime
import pytest

import regraft
from tests.torch7.support import CASES, arrays, assert_close, saved


@pytest.mark.parametrize("name", CASES)
def test_a_network_gives_torchs_answer(name, tmp_path):
    assert_close(regraft.load(saved(tmp_path, name)).run(arrays(name, "input")), arrays(name, "output"))


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("classifier", None),
        ("graph", (None, 4)),
        ("pools-batch", (None, 3, None, None)),
        ("images-batch", (None, 4, None, None)),
        ("norms-batch", (None, 4, None, None)),
        ("convolutions-batch", (None, 3, None, None)),
    ],
)
def test_an_export_has_dynamic_sizes(name, shape, tmp_path):
    given, want = arrays(name, "input"), arrays(name, "output")
    shapes = {key: x.shape for key, x in given.items()} | {next(iter(given)): shape} if shape else None
    regraft.load(saved(tmp_path, name)).save(tmp_path / "net.onnx", inputs=shapes)
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    assert isinstance(session.get_inputs()[0].shape[0], str)
    assert_close(dict(zip(want, session.run(list(want), given), strict=True)), want)
