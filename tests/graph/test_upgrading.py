"""Old opsets. The answers are ONNX Runtime's on the old file. Before opset 7 they come from the definition."""

import numpy as np
import onnx
import onnxruntime
import pytest

import regraft
from regraft.api.opened_model import open_model
from regraft.graph.passes.standard_opset import standardise
from regraft.runtime.session import Session
from tests.models import save_onnx

X = np.random.default_rng(0).normal(size=(2, 3, 5, 3)).astype(np.float32)
C = np.float32([0.1, 0.5, 0.9])
TF_NEAREST = 'coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "floor"'
STORED = {
    "c": C,
    "cells": np.abs(X[0]),
    "plane": X[0, :, :, 0],
    "none": np.float32([]),
    "shrink": np.float32([1, 1, 0.6, 0.7]),
    "mixed": np.float32([1, 1, 0.6, 2.5]),
    "grow": np.float32([1, 1, 1.5, 2.5]),
    "sizes": np.int64([2, 3, 4, 7]),
    "rois": np.float32([[0, 0, 2, 3]]),
    "first": np.int64([0]),
    "places": np.zeros((1, 3, 5, 3), np.int64),
    "row": X[:1] * 2,
}


def old_model(tmp_path, opset, body):
    stored = {name: array for name, array in STORED.items() if name in body.replace(",", " ").replace(")", " ").split()}
    path = save_onnx(tmp_path / "m.onnx", f"g (float[2,3,5,3] x) => (float y) {{ {body} }}", stored, opset)
    model = onnx.load(path)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, path)
    return path


def upgraded(path):
    graph = standardise(open_model(path).build({}))
    assert graph.model.opset_imports == {"": 18}
    return Session(graph, threads=1).run({"x": X})["y"]


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = BatchNormalization<spatial = 0>(x, cells, cells, cells, cells)"),
        (7, "y = BatchNormalization<spatial = 1>(x, c, c, c, c)"),
        (7, "y = PRelu(x, c)"),
        (7, "y, mask = Dropout<ratio = 0.3>(x)"),
        (7, "y = Upsample<scales = [1.0, 1.0, 1.5, 2.5]>(x)"),
        (9, 'y = Upsample<mode = "linear">(x, grow)'),
        (9, "y = Slice<starts = [1], ends = [-1], axes = [2]>(x)"),
        (9, "y = Slice<starts = [1, 0], ends = [2, 2]>(x)"),
        (9, "y, i = TopK<k = 2, axis = 2>(x)"),
        (9, "y = Scatter(x, places, row)"),
        (10, "y = Resize(x, shrink)"),
        (10, "y = Resize(x, mixed)"),
        (10, "y = Resize(x, grow)"),
        (10, "m = ReduceMax<keepdims = 0>(x) one = Div(m, m) s = Mul(one, mixed) y = Resize(x, s)"),
        (10, 'y = Resize<mode = "linear">(x, mixed)'),
        (10, "y = Clip<max = 0.5>(x)"),
        (10, "h = Cast<to = 11>(x) k = Pad<pads = [0, 0, 1, 0, 0, 0, 2, 1], value = 3.0>(h) y = Cast<to = 1>(k)"),
        (10, 'y = Pad<pads = [0, 0, 1, 0, 0, 0, 2, 1], mode = "reflect">(x)'),
        (10, "y = RoiAlign<output_height = 2, output_width = 2>(x, rois, first)"),
        (11, "y = Resize(x, none, none, sizes)"),
        (11, f"y = Resize<{TF_NEAREST}>(x, none, grow)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis = -2>(x)"),
        (11, "y = Hardmax<axis = 2>(x)"),
        (11, "h = GlobalAveragePool(x) y = Softmax(h)"),
        (11, "a, y = Split<axis = 2, split = [2, 3]>(x)"),
        (11, "h = Unsqueeze<axes = [0, -1]>(x) y = Squeeze(h)"),
        (12, "y = ReduceSum<axes = [1, -1]>(x)"),
        (13, "a, y, b = Split<axis = 1>(x)"),
        (15, "y = CastLike(x, c)"),
        (17, "y = ReduceL2<axes = [2], keepdims = 0>(x)"),
        (17, "y = ReduceMean(x)"),
    ],
)
def test_agrees_with_onnx_runtime(tmp_path, opset, body):
    path = old_model(tmp_path, opset, body)
    (want,) = onnxruntime.InferenceSession(path).run(None, {"x": X})
    np.testing.assert_allclose(upgraded(path), want, 1e-5, 1e-6, strict=True)


BY_CHANNEL = C[:, None, None]


@pytest.mark.parametrize(
    ("opset", "body", "want"),
    [
        (6, "y = PRelu(x, c)", np.where(X < 0, X * BY_CHANNEL, X)),
        (6, "y = Add<broadcast = 1, axis = 1>(x, c)", X + BY_CHANNEL),
        (6, "y = Mul<broadcast = 1, axis = 1>(x, plane)", X * X[0, :, :, :1]),
        (6, "y = Sub<broadcast = 1>(x, c)", X - C),
        (6, "h = Less<broadcast = 1, axis = 1>(x, c) y = Cast<to = 1>(h)", X < BY_CHANNEL),
        (6, "y = Dropout<is_test = 1>(x)", X),
        (
            6,
            "y = BatchNormalization<is_test = 1, spatial = 0>(x, c, c, c, c)",
            (X - BY_CHANNEL) / np.sqrt(BY_CHANNEL + 1e-5) * BY_CHANNEL + BY_CHANNEL,
        ),
        (6, "y = Upsample<height_scale = 2.0, width_scale = 1.0>(x)", X.repeat(2, 2)),
        (5, "y = Selu<consumed_inputs = [0]>(x)", 1.0507 * np.where(X > 0, X, 1.6732 * np.expm1(X))),
        (4, "y = Reshape<shape = [0, -1]>(x)", X.reshape(2, -1)),
        (3, "y = Concat(x, x)", np.concatenate([X, X], 1)),
    ],
)
def test_agrees_with_the_definition_and_runs(tmp_path, opset, body, want):
    path = old_model(tmp_path, opset, body)
    np.testing.assert_allclose(upgraded(path), want, 1e-5, 1e-6)
    np.testing.assert_allclose(regraft.load(path).run({"x": X})["y"], want, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("opset", "body", "message"),
    [
        (6, "y = Dropout(x)", "training mode"),
        (6, "y = BatchNormalization<is_test = 0>(x, c, c, c, c)", "training mode"),
        (9, "y, m, v, a, b = BatchNormalization(x, c, c, c, c)", "training mode"),
        (7, "h, y = Dropout(x)", "mask"),
        (1, "y = GlobalLpPool<p = 2.5>(x)", "whole number"),
        (1, "y = Pad<paddings = [0, 0, 1, 1, 0, 0, 1, 1]>(x)", "paddings"),
    ],
)
def test_what_has_no_form_at_opset_18_is_refused(tmp_path, opset, body, message):
    with pytest.raises(regraft.RegraftError, match=message):
        upgraded(old_model(tmp_path, opset, body))


@pytest.mark.parametrize(("imported", "domain"), [("ai.onnx", ""), ("", "ai.onnx"), ("ai.onnx", "ai.onnx")])
def test_the_standard_domain_has_two_spellings(tmp_path, imported, domain):
    model = onnx.load(path := old_model(tmp_path, 11, "y = Softmax(x)"))
    model.opset_import[0].domain, model.graph.node[0].domain = imported, domain
    onnx.save(model, path)
    want = np.exp(X) / np.exp(X).sum((1, 2, 3), keepdims=True)
    np.testing.assert_allclose(upgraded(path), want, 1e-5)
    np.testing.assert_allclose(regraft.load(path).run({"x": X})["y"], want, 1e-5)
