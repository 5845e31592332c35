"""Sources in ONNX's text syntax. What they must compute is what ONNX Runtime computes from that text."""

import re

import numpy as np
import onnx
import onnxruntime

import regraft
from tests.models import save_onnx

IMAGE = (2, 4, 5, 6)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def source(folder, body, shape=IMAGE, opset=18, dtype="float", **weights):
    """A graph from `x` to `y`. A weight given as a tuple is noise of that shape, and unused ones are left out."""
    used = [name for name in weights if re.search(rf"\b{name}\b", body)]
    stored = {n: noise(*w, seed=i) if isinstance(w := weights[n], tuple) else w for i, n in enumerate(used, 1)}
    text = f"g ({dtype}[{', '.join(map(str, shape))}] x) => (y) {{ {body} }}"
    path = save_onnx(folder / "source.onnx", text, stored, opset, 9)
    onnx.save(onnx.shape_inference.infer_shapes(onnx.load(path), strict_mode=True), path)
    return path


def run(path, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options).run(None, feed if isinstance(feed, dict) else {"x": feed})


def converted(path, **options):
    target = path.with_name("out.onnx")
    regraft.convert(path, output=target, **options)
    onnx.checker.check_model(target, full_check=True)
    return target


def assert_same(path, original, feed, tolerance=1e-5):
    for got, want in zip(run(path, feed), run(original, feed), strict=True):
        assert_close(got, want, tolerance)


def assert_close(got, want, tolerance=1e-5):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * np.abs(want[np.isfinite(want)]).max(initial=0))


def ops(path):
    return " ".join(node.op_type for node in onnx.load(path).graph.node)


def shapes(path):
    graph = onnx.load(path).graph
    edges = (*graph.input, *graph.output)
    return {x.name: [size.dim_param or size.dim_value for size in x.type.tensor_type.shape.dim] for x in edges}
