"""Export ONNX models, run the results in real PyTorch, and hold them against ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import regraft
from tools import oracles

HERE = Path(__file__).parent


def parsed(text, **stored):
    """A model from ONNX's text form, with these initialisers."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in stored.items())
    return model


def export(model, path, feeds=None, **options):
    """Returns the source. `feeds` are left beside it for `run_in_torch`."""
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, path.with_suffix(".onnx"))
        model = regraft.load(path.with_suffix(".onnx"))
    model.save(path, **options)
    np.savez(path.with_suffix(".in.npz"), *(feeds or {}).values(), names=np.array(list(feeds or {}), str))
    return path.read_text("ascii")


def run_in_torch(folder):
    oracles.run("torch", HERE / "real_run.py", folder)


def torch_results(path):
    assert not path.with_suffix(".error").exists(), path.with_suffix(".error").read_text("utf-8")
    return list(np.load(path.with_suffix(".out.npz")).values())


def runtime_results(model, feeds):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_same(got, want):
    for ours, theirs in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5, strict=True)


def assert_ruff_is_content(folder):
    for command in (["check"], ["format", "--diff"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--isolated", "--no-cache", folder]
        done = subprocess.run(ruff, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
