"""Every op, against what real TensorFlow computed: see fixtures/make_cases.py."""

import json
import lzma
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import regraft
import regraft.formats.tensorflow.ops
from regraft.formats.tensorflow import tensorflow_op

ANSWERS = json.loads(lzma.decompress((Path(__file__).parent / "fixtures" / "answers.json.xz").read_bytes()))
RANDOM = {"Multinomial", "RandomShuffle", "RandomStandardNormal", "RandomUniformInt", "TruncatedNormal"}
TOLERANCE = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}


def arrays(stored):
    return {name: np.array(x["values"], x["dtype"]).reshape(x["shape"]) for name, x in stored.items()}


def check(answer, sizes, folder):
    feeds, expected = arrays(answer["inputs"]), arrays(answer["outputs"])
    (folder / "case.pbtxt").write_text(answer["graph"])
    shapes = {name: x.shape for name, x in feeds.items()} if sizes == "fixed" else None
    regraft.load(folder / "case.pbtxt").save(folder / "case.onnx", inputs=shapes, outputs=list(expected))
    model = onnx.load(folder / "case.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "case.onnx", options)
    results = session.run(list(expected), {x.name: feeds[x.name] for x in session.get_inputs()})
    for declared, got, want in zip(model.graph.output, results, expected.values(), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), declared.name
        if declared.type.tensor_type.HasField("shape"):  # later ops fold what is said here
            for said, size in zip(declared.type.tensor_type.shape.dim, want.shape, strict=True):
                assert not said.HasField("dim_value") or said.dim_value == size, declared
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, declared.name)
        elif answer["rtol"]:
            np.testing.assert_allclose(got, want, answer["rtol"], 1e-37, err_msg=declared.name)
        else:
            largest = np.abs(want[np.isfinite(want)]).max(initial=1e-6)
            np.testing.assert_allclose(got, want, 0, TOLERANCE[want.dtype.name] * largest, err_msg=declared.name)


@pytest.mark.parametrize("sizes", ["fixed", "open"])
@pytest.mark.parametrize("name", [name for name, answer in ANSWERS.items() if not answer["stops"]])
def test_agrees_with_tensorflow(name, sizes, tmp_path):
    check(ANSWERS[name], sizes, tmp_path)


@pytest.mark.parametrize("name", [name for name, answer in ANSWERS.items() if answer["stops"]])
def test_stops_where_tensorflow_stops(name, tmp_path):
    answer = ANSWERS[name]
    feeds, outputs = arrays(answer["inputs"]), list(answer["outputs"])
    (tmp_path / "case.pbtxt").write_text(answer["graph"])
    model = regraft.load(tmp_path / "case.pbtxt")
    with pytest.raises(regraft.RegraftError):
        model.run(feeds, outputs)
    model.save(tmp_path / "case.onnx", outputs=outputs)
    session = onnxruntime.InferenceSession(tmp_path / "case.onnx")
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        session.run(outputs, feeds)


def test_every_op_has_a_case():
    modules = regraft.formats.tensorflow.ops.__name__, tensorflow_op.__module__  # the second registers tables
    ours = {op for op, lowering in tensorflow_op.lowerings.items() if lowering.__module__.startswith(modules)}
    untested = ours - {op for answer in ANSWERS.values() for op in answer["ops"]}
    in_whole_graphs = ("Resource", "TensorArray", "TensorList", "EmptyTensorList")  # ../test_answers.py has those
    assert {op for op in untested if not op.startswith(in_whole_graphs)} == RANDOM  # for those: test_sampling.py
