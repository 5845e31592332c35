"""A proof against a quantised model's float form also says how far the model is from that form."""

import numpy as np
import pytest

import regraft
from regraft import RegraftError
from tests.tflite import models as lite
from tests.tflite.models import operator, tensor
from tools import oracles

DEQUANTIZE, QUANTIZE = 6, 114
PORT = """
import pathlib, sys, torch, regraft

torch.manual_seed(0)
for path in sys.argv[1:]:
    try:
        scale = float(pathlib.Path(path).stem)
        net = torch.nn.Sequential(torch.nn.Hardtanh(-128 * scale, 127 * scale), torch.nn.Linear(4, 3, bias=False))
        result = regraft.port(path, into=net, input=torch.randn(500, 4), output=path + ".pt")
        print(bool(result), *result.notes)
    except regraft.RegraftError as error:
        print(*error.args)
"""


def rounding(folder, scale):
    """It rounds to multiples of `scale`, and then has a dense layer."""
    tensors = [
        tensor("x", [500, 4]),
        tensor("levels", [500, 4], "int8", scales=[scale]),
        tensor("rounded", [500, 4]),
        tensor("kernel", [3, 4], values=np.random.default_rng(0).normal(size=(3, 4))),
        tensor("y", [500, 3]),
    ]
    ops = [
        operator(QUANTIZE, [0], [1]),
        operator(DEQUANTIZE, [1], [2]),
        operator(lite.FULLY_CONNECTED, [2, 3, -1], [4]),
    ]
    return lite.write(folder / f"{scale}.tflite", (tensors, [0], [4], ops))


def percentage(notes):
    return float(" ".join(notes).partition("the quantised model itself is ")[2].partition("%")[0])


def test_the_distance_is_that_of_rounding(tmp_path):
    """Rounding adds an error of scale / sqrt(12), here to noise of deviation 1."""
    result = regraft.convert(rounding(tmp_path, 0.2), output=tmp_path / "a.onnx", dtype="float32", verify=True)
    assert percentage(result.notes) == pytest.approx(100 * 0.2 / 12**0.5, rel=0.1)


def test_a_float_form_that_is_unlike_the_model_is_not_verified(tmp_path):
    with pytest.raises(RegraftError, match="100% away from its float form at y"):
        regraft.convert(rounding(tmp_path, 100), output=tmp_path / "a.onnx", dtype="float32", verify=True)
    assert not (tmp_path / "a.onnx").exists()


@pytest.mark.conformance
def test_port_measures_the_distance_too(tmp_path):
    (script := tmp_path / "script.py").write_text(PORT)
    printed = oracles.run("torch", script, rounding(tmp_path, 0.5), rounding(tmp_path, 100), cwd=tmp_path)
    near, far = printed.splitlines()
    assert near.startswith("True")
    assert percentage([near]) == pytest.approx(100 * 0.5 / 12**0.5, rel=0.1)
    assert "100% away from its float form" in far
    assert [path.name for path in tmp_path.glob("*.pt")] == ["0.5.tflite.pt"]
