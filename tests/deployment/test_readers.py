"""The forms that other readers need, and those readers themselves."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import regraft
from tests.deployment.support import IMAGE, assert_close, assert_same, converted, noise, ops, run, source
from tools import oracles

I64 = np.int64
WEIGHTS = {"k": (4, 4, 3, 3), "m": (120, 3), "bias": (3,), "space": I64([2, 3]), "three": I64([0, 1, 2])}
WEIGHTS |= dict.fromkeys(["gamma", "beta", "mean"], (4,)) | {
    "var": np.float32([0.5, 1, 2, 3]),
    "sizes": I64([2, 4, 7, 9]),
    "last": I64([1, 2, -1]),
    "every": I64([0, 1, 2, 3]),
}
SPREAD = "y = ConvTranspose<kernel_shape = [3, 3], strides = [2, 2], pads = {}>(x, k)".format
FORMS = {
    "a = ReduceMax<keepdims = 0>(x, space) u = Unsqueeze(a, space) y = Mul(x, u)": "ReduceMax Reshape Mul",
    "a = ReduceMax<keepdims = 0>(x, three) y = Add(x, a)": "ReduceMax ReduceMax Reshape Add",
    "a = ReduceMax(x, last) y = Sub(x, a)": "ReduceMax ReduceMax Sub",
    "a = ReduceSumSquare(x, last) y = Div(x, a)": "ReduceSumSquare ReduceSum Div",
    "a = ReduceMin(x, every) y = Sub(x, a)": "ReduceMin Sub",
    SPREAD([0, 0, 1, 1]): "ConvTranspose Slice",
    SPREAD([1, 1, 0, 0]): "ConvTranspose",
    "a = ArgMax<axis = 1, keepdims = 0>(x) y = Cast<to = 1>(a)": "ArgMax Squeeze Cast",
    "y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1>(x)": "Pad AveragePool",
    "f = Flatten(x) y = Gemm(f, m, bias)": "Flatten Gemm",
}
CNN = """a = Conv<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x, k)
    b = BatchNormalization(a, gamma, beta, mean, var) c = HardSwish(b) d = Softmax<axis = 1>(c)
    e = Resize<mode = "linear">(d, , , sizes) y = ReduceMean<keepdims = 0>(e, space)"""


@pytest.mark.parametrize("body", FORMS)
def test_a_rebuilt_graph_takes_the_portable_form(tmp_path, body):
    path = source(tmp_path, body, **WEIGHTS)
    written = converted(path, dtype="float32")
    assert ops(written) == FORMS[body]
    assert_same(written, path, noise(*IMAGE))
    for node in onnx.load(written).graph.node:
        settings = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        assert node.op_type != "Gemm" or settings["transB"] == 1
        assert node.op_type != "ConvTranspose" or settings["pads"][:2] == settings["pads"][2:]


@pytest.mark.conformance
@pytest.mark.parametrize(
    ("oracle", "reader", "variants"),
    [
        ("modern", "opencv", [{"dtype": "float32"}, {"fold": True, "opset": 13}]),
        ("modern", "openvino", [{"dtype": "float32"}, {"fold": True}]),
        ("tf1", "onnxruntime", [{"opset": 11}, {"opset": 11, "fold": True}]),
    ],
)
def test_another_reader_computes_the_same(tmp_path, oracle, reader, variants):
    """The ONNX Runtime beside TensorFlow 1 is 1.2, whose newest opset is 11."""
    wanted = {}
    np.save(tmp_path / "x.npy", noise(*IMAGE))
    for body in (*FORMS, CNN):
        path = source(tmp_path, body, **WEIGHTS)
        for options in variants:
            regraft.convert(path, output=(target := tmp_path / f"{len(wanted)}.onnx"), **options)
            (wanted[target],) = run(path, noise(*IMAGE))
    printed = oracles.run(oracle, Path(__file__).with_name("real_readers.py"), reader, tmp_path / "x.npy", *wanted)
    version, *results = json.loads(printed.splitlines()[-1])
    assert version.startswith({"opencv": "4.", "onnxruntime": "1.2."}.get(reader, ""))
    for got, want in zip(results, wanted.values(), strict=True):
        assert_close(np.float32(got), want, 1e-4)
