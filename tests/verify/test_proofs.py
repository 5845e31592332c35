"""A cause must hold on inputs that played no part in finding it, and an experiment must stay within its budget."""

import numpy as np
import pytest

import regraft
from regraft.api.opened_model import open_model
from regraft.api.sides import graph_side
from regraft.comparing.diagnosis.budget import Budget
from regraft.core.errors import RegraftError
from regraft.runtime.session import TimedOut
from tests.models import save_onnx
from tests.verify.networks import normal, two_layers

X = normal(1, 12, seed=5)


@pytest.mark.parametrize(
    ("factor", "kind"),
    [
        pytest.param(f"Constant<value_float = {X.max()}>()", "scale", id="a-constant"),
        pytest.param("ReduceMax(x)", "unknown", id="the-same-number-on-this-input-only"),
    ],
)
def test_a_fitted_factor_must_hold_on_fresh_inputs(tmp_path, factor, kind):
    port = two_layers(tmp_path / "b.onnx", f"factor = {factor} scaled = Mul(h, factor) a = Relu(scaled)")
    assert regraft.verify(two_layers(tmp_path / "a.onnx"), against=port, input=X).cause.kind == kind


def test_a_proof_says_whether_it_had_fresh_inputs(tmp_path):
    source, port = two_layers(tmp_path / "a.onnx"), two_layers(tmp_path / "b.onnx", "a = Tanh(h)")
    trace = graph_side(open_model((port,))).trace({"x": X})
    saved = {name: trace.value(name) for name in ("h", "a", "y")}
    causes = [regraft.verify(source, against=each, input=X).cause for each in (port, saved)]
    assert [(cause.kind, cause.fresh) for cause in causes] == [("activation", True), ("activation", False)]


@pytest.fixture
def detector(tmp_path):
    """Each box that is kept gets a crop of 10,000 values. The recorded run keeps two."""
    text = """net (float[N] boxes, int64[2] size) => (float[N, 10000] crops, float[H, W] canvas) {
        column = Unsqueeze(boxes, last)
        crops = Mul(column, image)
        canvas = ConstantOfShape(size)
    }"""
    path = save_onnx(tmp_path / "a.onnx", text, {"image": normal(10_000), "last": [-1]})
    return graph_side(open_model((path,))).trace({"boxes": normal(2), "size": np.array([3, 4])})


@pytest.mark.parametrize(
    ("name", "modest", "vast"),
    [
        pytest.param("crops", np.ones((20, 1), np.float32), np.ones((500_000, 1), np.float32), id="a-larger-input"),
        pytest.param("canvas", np.array([30, 40]), np.array([100_000, 100_000]), id="a-stated-size"),
    ],
)
def test_a_step_that_would_fill_the_memory_is_not_run(detector, name, modest, vast):
    step, budget = detector.graph.maker[name], Budget(detector, runs=1)
    others = [detector.value(each) for each in step.inputs[1:]]
    budget.admit(detector, step, [modest, *others])
    with pytest.raises(RegraftError, match="might not fit in memory"):
        budget.admit(detector, step, [vast, *others])


def test_a_loop_that_a_mistake_keeps_from_ending_is_stopped(a):
    text = """net (float[1] x) => (float[1] y) {
        y = Loop("", yes, x) <body = halve (int64 count, bool going, float[1] before) => (bool more, float[1] after) {
            after = Mul(before, half)
            more = Greater(after, half)
        }>
    }"""
    trace = graph_side(open_model((save_onnx(a, text, {"yes": np.array(True), "half": np.float32(0.5)}),))).trace(
        {"x": X[0, :1]}
    )
    loop = trace.graph.maker["y"]
    assert trace.run(loop, loop.operands(trace.value, {"x": np.float32([6])}))["y"] == 0.375
    with pytest.raises(TimedOut):
        trace.run(loop, loop.operands(trace.value, {"x": np.float32([np.inf])}))
