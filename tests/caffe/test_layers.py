"""Caffe 1.0's layers, against real Caffe."""

import numpy as np
import onnx
import pytest

import regraft
from tests.caffe.fixtures.nets import NETS, layer


@pytest.mark.parametrize("name", NETS)
def test_every_blob_is_caffes(answer, name):
    case = answer(name)
    case.check(regraft.load(*case.files).run(case.inputs, list(case.blobs)))


@pytest.mark.parametrize("name", NETS)
def test_a_caffemodel_alone_has_the_same_graph(answer, name):
    case = answer(name)
    case.check(regraft.load(case.files[1]).run(case.inputs, list(case.blobs)))


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("activations", {"x": (None, 4, None, None)}),
        ("convolution", {"x": (None, 4, None, None)}),
        ("convolution-axes", {"line": (2, 3, None), "volume": (None, 2, 4, None, None)}),
        ("pooling", {"x": (None, None, None, None)}),
        ("pooling-other-size", {"x": (None, None, None, None)}),
        ("spp", {"x": (None, 2, None, None)}),
        ("normalisation", {"x": (None, None, None, None)}),
        ("dense", {"x": (None, 3, None, None), "words": (None, None)}),
        ("arithmetic", {"x": (None, 3, None, None), "y": (None, 3, None, None)}),
        ("argmax", {"x": (None, 3, None, None), "ties": (None, None, None)}),
        ("shaping", {"x": (None, None, None, None), "small": (None, None, None, None)}),
        ("selection", {"x": (None, 2, 2), "order": (None,), "pass": (None, 1)}),
        ("shared-memory", {"x": (None, 4, None, None)}),
        ("recurrent", {"x": (None, None, 2, 2), "cont": (None, None), "fixed": (None, 5), "h": (1, None, 3)}),
        ("classification-losses", {"x": (None, 4, None, None), "label": (None, None, None)}),
        ("other-losses", {"x": (None, 4), "y": (None, 4), "label": (None,), "bits": (None, 4)}),
    ],
)
def test_open_sizes(answer, tmp_path, name, shapes):
    case, path = answer(name), tmp_path / "net.onnx"
    regraft.load(*case.files).save(path, inputs=shapes, outputs=list(case.blobs))
    onnx.checker.check_model(path, full_check=True)
    exported = regraft.load(path)
    assert {blob: exported.inputs[blob].shape for blob in shapes} == shapes
    case.check(exported.run(case.inputs, list(case.blobs)))


def test_the_declared_size_is_only_a_default(answer):
    other = answer("pooling-other-size")
    other.check(regraft.load(*answer("pooling").files).run(other.inputs, list(other.blobs)))


def test_a_blob_is_fed_as_its_final_value(answer):
    case = answer("tensorpack")
    case.check(regraft.load(*case.files).run({"conv": case.blobs["conv"]}, "scale3"), ["scale3"])


def test_an_input_is_fed_before_the_layers_that_rewrite_it(files):
    paths = files({"x": (2,)}, 'layer { name: "a" type: "Power" bottom: "x" top: "x" power_param { shift: 1 } }')
    assert regraft.load(*paths).run({"x": np.array([1, 2])})["x"].tolist() == [2, 3]


def test_batch_norm_and_dropout_stay_in_the_graph(answer, tmp_path):
    for name, op in (("normalisation", "BatchNormalization"), ("activations", "Dropout")):
        regraft.convert(*answer(name).files, output=tmp_path / "net.onnx")
        assert op in {node.op_type for node in onnx.load(tmp_path / "net.onnx").graph.node}


def test_windows_past_the_end_of_the_input(files):
    """The third row of windows starts at the end of the input, and the third column beyond it."""
    window = "kernel_h: 1 kernel_w: 2 stride_h: 2 stride_w: 4"
    net = layer("Pooling", "x", "mean", f"pooling_param {{ pool: AVE {window} }}")
    net += layer("Pooling", "x", "best place", f"pooling_param {{ pool: MAX {window} }}")
    x = np.arange(28).reshape(1, 1, 4, 7)
    got = regraft.load(*files({"x": x}, net)).run({"x": x})
    np.testing.assert_array_equal(got["mean"][0, 0], [[0.5, 4.5, 0], [14.5, 18.5, 0], [np.nan] * 3])
    assert got["place"][0, 0].tolist() == [[1, 5, -1], [15, 19, -1], [-1] * 3]


def test_batch_norm_and_scale_are_one_node_in_onnx(files, tmp_path):
    norm = 'layer { name: "norm" type: "BatchNorm" bottom: "x" top: "y" batch_norm_param { eps: 1 } }'
    scale = 'layer { name: "scale" type: "Scale" bottom: "y" top: "y" scale_param { bias_term: true } }'
    paths = files({"x": (1, 2, 1, 1)}, norm + scale, norm=[[2, 4], [6, 16], [2]], scale=[[3, 6], [10, 20]])
    regraft.convert(*paths, output=tmp_path / "net.onnx")
    assert [node.op_type for node in onnx.load(tmp_path / "net.onnx").graph.node] == ["BatchNormalization"]
    got = regraft.load(tmp_path / "net.onnx").run(np.full((1, 2, 1, 1), 5))["y"]
    np.testing.assert_allclose(got.ravel(), [(5 - 1) / 2 * 3 + 10, (5 - 2) / 3 * 6 + 20], rtol=1e-6)
