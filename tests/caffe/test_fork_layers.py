"""The forks' layers, against their definitions written as plain loops."""

import itertools
import math

import numpy as np
import pytest

import regraft
from tests.caffe.fixtures.nets import conv, layer


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.fixture(params=["fixed", "open"])
def run(request, files, tmp_path):
    """The blob `y`. With dynamic sizes, the net is first exported with only the channels of images fixed."""

    def compute(layers, weights=(), **inputs):
        model = regraft.load(*files(inputs, layers, y=weights))
        if request.param == "open":
            shapes = {k: (None, x.shape[1], None, None) if x.ndim == 4 else (None,) * x.ndim for k, x in inputs.items()}
            model.save(tmp_path / "net.onnx", inputs=shapes, outputs=["y"])
            model = regraft.load(tmp_path / "net.onnx")
        return model.run(inputs, "y")["y"]

    return compute


def close(got, want):
    assert got.shape == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


X = normal(2, 6, 5, 4)
BY_CHANNEL = normal(4, 1, 6, 1, 1, seed=1)


@pytest.mark.parametrize(
    ("kind", "settings", "want"),
    [
        ("ReLU6", "", lambda x: np.clip(x, 0, 6)),
        ("Clip", "clip_param { min: -1 max: 2 }", lambda x: np.clip(x, -1, 2)),
        ("Swish", "swish_param { beta: 0.5 }", lambda x: x / (1 + np.exp(-0.5 * x))),
        ("Permute", "permute_param { order: [0, 3] }", lambda x: x.transpose(0, 3, 1, 2)),
        ("ShuffleChannel", "shuffle_channel_param { group: 2 }", lambda x: x[:, [0, 3, 1, 4, 2, 5]]),
        ("Upsample", "upsample_param { scale: 3 }", lambda x: x.repeat(3, 2).repeat(3, 3)),
        ("Pooling", "pooling_param { kernel_size: 1 stride: 2 ceil_mode: false }", lambda x: x[:, :, ::2, ::2]),
        (
            "Pooling",
            "pooling_param { kernel_size: 4 stride: 2 round_mode: FLOOR }",
            lambda x: x[:, :, :4].max((2, 3), keepdims=True),
        ),
    ],
)
def test_layers_without_weights(run, kind, settings, want):
    close(run(layer(kind, "x", "y", settings), x=5 * X), want(5 * X))


def test_stochastic_pooling_weights_each_value_by_itself(run):
    x = np.array([[[[1, 3, 0, 0], [0, 4, 0, 0]]]], np.float32)
    got = run(layer("Pooling", "x", "y", "pooling_param { pool: STOCHASTIC kernel_size: 2 stride: 2 }"), x=x)
    close(got, [[[[26 / 8, 0]]]])


def test_axpy(run):
    a, z = normal(2, 6, 1, 1), normal(*X.shape, seed=2)
    close(run(layer("Axpy", "a x z", "y"), a=a, x=X, z=z), a * X + z)


@pytest.mark.parametrize(("kind", "group"), [("ConvolutionDepthwise", ""), ("DepthwiseConvolution", "group: 6")])
def test_depthwise(run, kind, group):
    kernel, bias = normal(6, 1, 2, 2), normal(6)
    windows = np.lib.stride_tricks.sliding_window_view(X, (2, 2), (2, 3))
    want = np.einsum("nchwij,cij->nchw", windows, kernel[:, 0]) + bias[:, None, None]
    close(run(conv("x", "y", f"kernel_size: 2 {group}", 6, kind), [kernel, bias], x=X), want)


@pytest.mark.parametrize(("across", "shared"), [(True, True), (True, False), (False, True), (False, False)])
def test_normalize(run, across, shared):
    scale = np.float32(20) if shared else BY_CHANNEL[0]
    want = scale * X / np.sqrt((X**2).sum((1, 2, 3) if across else 1, keepdims=True) + 0.5)
    settings = f"norm_param {{ across_spatial: {across} channel_shared: {shared} eps: 0.5 }}"
    close(run(layer("Normalize", "x", "y", settings), [scale.squeeze()], x=X), want)


@pytest.mark.parametrize(
    ("settings", "blobs", "normalised"),
    [
        pytest.param("bn_mode: INFERENCE", 2, X, id="segnet"),
        pytest.param(
            "scale_filler {}",
            2,
            (X - X.mean((0, 2, 3), keepdims=True)) / X.std((0, 2, 3), keepdims=True),
            id="segnet-learn",
        ),
        pytest.param(
            "frozen: true eps: 0.1", 4, (X - abs(BY_CHANNEL[2])) / np.sqrt(abs(BY_CHANNEL[3]) + 0.1), id="pspnet"
        ),
    ],
)
def test_bn(run, settings, blobs, normalised):
    weights = abs(BY_CHANNEL[:blobs])
    close(run(layer("BN", "x", "y", f"bn_param {{ {settings} }}"), weights, x=X), normalised * weights[0] + weights[1])


@pytest.mark.parametrize("settings", ["scale: 2 pad_out_h: true", "upsample_h: 5 upsample_w: 4"])
def test_segnets_upsample_puts_each_maximum_back(run, settings):
    pool = layer("Pooling", "x", "best mask", "pooling_param { kernel_size: 2 stride: 2 }")
    want = np.zeros_like(X)
    for h, w in np.ndindex(X.shape[2:]):
        best = X[:, :, h // 2 * 2 :, w // 2 * 2 :][:, :, :2, :2].max((2, 3))
        want[:, :, h, w] = np.where(X[:, :, h, w] == best, best, 0)
    close(run(pool + layer("Upsample", "best mask", "y", f"upsample_param {{ {settings} }}"), x=X), want)


@pytest.mark.parametrize(
    ("settings", "cropped", "plane"),
    [
        ("zoom_factor: 3", X, (13, 10)),
        ("shrink_factor: 2", X, (3, 2)),
        ("shrink_factor: 2 zoom_factor: 4", X, (9, 5)),
        ("height: 1 width: 7", X, (1, 7)),
        ("zoom_factor: 2 pad_beg: -1 pad_end: -1", X[:, :, 1:-1, 1:-1], (5, 3)),
    ],
)
def test_interp(run, settings, cropped, plane):
    want = cropped
    for axis, size in enumerate(plane, 2):
        old = want.shape[axis]
        want = np.apply_along_axis(
            lambda row, *at: np.interp(*at, row), axis, want, np.linspace(0, old - 1, size), range(old)
        )
    close(run(layer("Interp", "x", "y", f"interp_param {{ {settings} }}"), x=X), want)


ROIS = np.array(
    [[0, 0, 0, 7, 9], [1, 1, 2.5, 5, 8.5], [1, 3, 3, 3, 3], [0, -4, 5, 20, 30], [1, 30, 30, 40, 40]], np.float32
)


def c_round(value):
    return math.copysign(math.floor(abs(value) + 0.5), value)


def cells(start, length, index):
    """One of two bins along an axis."""
    return slice(max(0, math.floor(start + index * length / 2)), max(0, math.ceil(start + (index + 1) * length / 2)))


def test_roi_pooling(run):
    want = np.zeros((len(ROIS), 6, 2, 2))
    for n, c, i, j in np.ndindex(want.shape):
        x1, y1, x2, y2 = (c_round(corner / 2) for corner in ROIS[n, 1:])
        region = X[int(ROIS[n, 0]), c, cells(y1, y2 - y1 + 1, i), cells(x1, x2 - x1 + 1, j)]
        want[n, c, i, j] = region.max() if region.size else 0
    settings = "roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.5 }"
    close(run(layer("ROIPooling", "x rois", "y", settings), x=X, rois=ROIS), want)


def test_position_sensitive_pooling(run):
    x, want = normal(2, 12, 5, 4), np.zeros((len(ROIS), 3, 2, 2))
    for n, c, i, j in np.ndindex(want.shape):
        x1, y1, x2, y2 = map(c_round, ROIS[n, 1:])
        rows, columns = cells(y1 / 2, (y2 + 1 - y1) / 2, i), cells(x1 / 2, (x2 + 1 - x1) / 2, j)
        region = x[int(ROIS[n, 0]), (c * 2 + i) * 2 + j, rows, columns]
        want[n, c, i, j] = region.mean() if region.size else 0
    settings = "psroi_pooling_param { group_size: 2 output_dim: 3 spatial_scale: 0.5 }"
    close(run(layer("PSROIPooling", "x rois", "y", settings), x=x, rois=ROIS), want)


@pytest.mark.parametrize(
    ("settings", "boxes", "step", "image", "offset", "variance"),
    [
        (
            "min_size: 4.9 max_size: 9 aspect_ratio: [4, 0.25, 1]",
            [(4, 4), (6, 6), (8, 2), (2, 8)],
            (3, 4),
            (12, 20),
            0.5,
            [0.1] * 4,
        ),
        (
            "min_size: [2, 6] aspect_ratio: 4 flip: false step_w: 2 step_h: 5 "
            "img_size: 16 offset: 0 variance: [1, 2, 3, 4]",
            [(2, 2), (4, 1), (6, 6), (12, 3)],
            (2, 5),
            (16, 16),
            0,
            [1, 2, 3, 4],
        ),
    ],
)
@pytest.mark.parametrize("clip", [False, True])
def test_prior_box(run, settings, boxes, step, image, offset, variance, clip):
    corners = [
        (np.add((w, h), offset) * step + np.multiply(box, side)) / image
        for h, w, box, side in itertools.product(range(5), range(4), boxes, (-0.5, 0.5))
    ]
    want = [[np.ravel(np.clip(corners, 0, 1) if clip else corners), variance * (len(corners) // 2)]]
    net = layer("PriorBox", "x image", "y", f"prior_box_param {{ {settings} clip: {clip} }}")
    close(run(net, x=X, image=normal(2, 3, 20, 12)), want)


def decoded(prior, offset, code):
    size = prior[2:] - prior[:2]
    if code != "CENTER_SIZE":
        return prior + offset * (1 if code == "CORNER" else np.tile(size, 2))
    centre, reach = prior[:2] + size / 2 + offset[:2] * size, np.exp(offset[2:]) * size / 2
    return np.concatenate([centre - reach, centre + reach])


def overlap(a, b):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    return sides.prod() / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - sides.prod()) if sides.min() > 0 else 0


@pytest.mark.parametrize(
    ("code", "shared", "encoded", "background", "top_k", "keep", "threshold"),
    [
        ("CENTER_SIZE", True, False, 0, 12, 9, 0.3),
        ("CORNER", True, True, -1, -1, -1, 0.1),
        ("CORNER_SIZE", False, False, 1, 5, 100, 0.0),
        pytest.param("CENTER_SIZE", True, False, 0, 12, 9, 2.0, id="nothing-found"),
    ],
)
def test_detection_output(run, code, shared, encoded, background, top_k, keep, threshold):
    random = np.random.default_rng(1)
    low = random.uniform(0, 0.5, (20, 2))
    priors, variances = (
        np.hstack([low, low + random.uniform(0.3, 0.5, (20, 2))]),
        np.tile([0.1, 0.2, 0.3, 0.4], (20, 1)),
    )
    offsets, scores = random.normal(0, 0.3, (2, 20, 1 if shared else 3, 4)), random.uniform(size=(2, 20, 3))
    scaled = offsets if encoded else offsets * variances[:, None]
    want = []
    for image in range(2):
        rows = []
        for label in {0, 1, 2} - {background}:
            kept = []
            for n in np.argsort(-scores[image, :, label])[: None if top_k < 0 else top_k]:
                box, score = decoded(priors[n], scaled[image, n, 0 if shared else label], code), scores[image, n, label]
                if score > threshold and all(overlap(box, other) <= 0.3 for other in kept):
                    kept.append(box)
                    rows.append([image, label, score, *box])
        best = sorted(rows, key=lambda row: -row[2])[: None if keep < 0 else keep]
        want += sorted(best, key=lambda row: row[1])
    settings = (
        f"num_classes: 3 code_type: {code} share_location: {shared} variance_encoded_in_target: {encoded} "
        f"background_label_id: {background} nms_param {{ top_k: {top_k} }} keep_top_k: {keep} "
        f"confidence_threshold: {threshold}"
    )
    inputs = {
        "loc": offsets.reshape(2, -1),
        "conf": scores.reshape(2, -1),
        "priors": np.reshape([priors, variances], (1, 2, -1)),
    }
    got = run(layer("DetectionOutput", "loc conf priors", "y", f"detection_output_param {{ {settings} }}"), **inputs)
    close(got, [[want or [[image] + [-1] * 6 for image in range(2)]]])


def test_detections_are_clipped_before_they_are_compared(run):
    """The first two overlap enough only once they are clipped. OpenCV gives the same rows."""
    boxes = [[-2, 0, 0.5, 0.5], [0, 0, 0.5, 0.6], [0.7, 0.7, 1.5, 0.9]]
    priors = np.reshape([boxes, np.ones((3, 4))], (1, 2, -1))
    net = layer("DetectionOutput", "loc conf priors", "y", "detection_output_param { num_classes: 2 clip: 1 }")
    got = run(net, loc=np.zeros((1, 12)), conf=np.array([[0, 0.9, 0, 0.8, 0, 0.7]]), priors=priors)
    close(got, [[[[0, 1, 0.9, 0, 0, 0.5, 0.5], [0, 1, 0.7, 0.7, 0.7, 1, 0.9]]]])


def test_a_depthwise_convolution_may_have_several_filters_a_channel(run):
    kernel = normal(12, 1, 1, 1, seed=2)
    got = run(conv("x", "y", "kernel_size: 1 bias_term: false", 12, "ConvolutionDepthwise"), [kernel], x=X)
    close(got, X.repeat(2, 1) * kernel[:, 0])


@pytest.mark.parametrize("order", ["mean variance one scale bias", "scale bias mean variance one"])
def test_nvcaffes_batch_norm(run, order):
    x = normal(2, 3, 2, 2)
    blobs = {"mean": [1, 2, 3], "variance": [4, 9, 16], "one": [1], "scale": [2, 3, 5], "bias": [7, 8, 9]}
    got = run(layer("BatchNorm", "x", "y", "batch_norm_param { scale_bias: true }"), map(blobs.get, order.split()), x=x)
    mean, variance, _, scale, bias = (np.reshape(blob, (-1, 1, 1)) for blob in blobs.values())
    np.testing.assert_allclose(got, (x - mean) / np.sqrt(variance + 1e-5) * scale + bias, rtol=1e-5)


def test_a_hole_is_a_dilation(run):
    x = normal(1, 1, 3, 3)
    got = run(conv("x", "y", "kernel_size: 2 hole: 2 bias_term: false", outputs=1), [np.ones((1, 1, 2, 2))], x=x)
    np.testing.assert_allclose(got.item(), x[0, 0, ::2, ::2].sum(), rtol=1e-5)
