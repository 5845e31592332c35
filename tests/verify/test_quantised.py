"""The ports are quantised by ONNX Runtime's own tools."""

import numpy as np
import pytest
from onnxruntime import quantization

import regraft
from tests.models import save_onnx
from tests.verify.networks import normal, stack

X = normal(1, 6, 12, 12, seed=7)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter([{"x": X}])

    def get_next(self):
        return next(self.feeds, None)


def quantised(path, form="QDQ"):
    result, unsigned = path.with_name("int8.onnx"), quantization.QuantType.QUInt8
    if form == "dynamic":
        quantization.quantize_dynamic(path, result, weight_type=unsigned)
    else:
        types = {"activation_type": unsigned, "weight_type": unsigned}
        quantization.quantize_static(path, result, Calibration(), quantization.QuantFormat[form], **types)
    return result


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_noise_is_no_fault_and_hides_none(a, b, form):
    verdict = regraft.verify(stack(a), against=quantised(a, form), input=X)
    assert [fault.cause.kind for fault in verdict.faults] == ["quantisation"]
    assert all(25 < loss.db < 60 for loss in verdict.losses)  # eight bits hold at most 50 dB
    verdict = regraft.verify(a, against=quantised(stack(b, {3: lambda w: w.swapaxes(2, 3)}), form), input=X)
    assert [fault.first.source for fault in verdict.faults] in (["conv3"], ["relu3"])
    assert verdict.cause.kind != "quantisation"


def test_the_layer_that_loses_the_most_comes_first(a):
    def with_outlier(kernel):
        """It stretches the kernel's range, and the ReLU cuts its channel off."""
        return np.where(np.arange(kernel.size).reshape(kernel.shape) == 4, np.float32(-6), kernel)

    verdict = regraft.verify(stack(a, {2: with_outlier}), against=quantised(a), input=X)
    assert verdict.cause.kind == "quantisation"
    assert verdict.losses[0].source in ("conv2", "relu2")
    assert verdict.losses[0].db < verdict.losses[1].db - 6


def test_a_tolerance_accepts_the_loss(a):
    assert regraft.verify(stack(a), against=quantised(a), input=X, tolerance=0.2)


def test_the_source_may_be_the_quantised_side(a):
    verdict = regraft.verify(quantised(stack(a)), against=a, input=X)
    assert "the source is quantised" in verdict.cause.finding


def dense(path, start, end, types, w):
    """The grids hold -6.4 to 6.35 and -12 to 13.5. `narrow` clips most inputs."""
    text = f"""net ({types[0]}[40, 8] x) => ({types[1]}[40, 5] y) {{
        {start}  h = MatMul(r, w)  t = Tanh(h)  z = MatMul(t, v)  {end}
    }}"""
    grids = {"s": np.float32(0.05), "zero": np.int8(0), "wide": np.float32(0.1), "low": np.int8(-8)}
    return save_onnx(path, text, {"w": w, "v": normal(16, 5, seed=1), "narrow": np.float32(0.002), **grids})


W = normal(8, 16, scale=0.3)
IN_FLOAT = "r = Identity(x)", "y = Identity(z)", ("float", "float")
IN_LEVELS = "r = DequantizeLinear(x, s, zero)", "y = QuantizeLinear(z, wide, low)", ("int8", "int8")


def test_a_port_that_takes_and_gives_levels_is_compared_in_real_numbers(a, b):
    verdict = regraft.verify(dense(a, *IN_FLOAT, W), against=dense(b, *IN_LEVELS, W))
    assert [fault.cause.kind for fault in verdict.faults] == ["quantisation"]
    assert "x is quantised for the port" in verdict.input
    rounding = 20 * np.log10(12**0.5 / 0.05)  # of noise of deviation 1, to steps of 0.05
    assert {loss.source: loss.db for loss in verdict.losses}["x"] == pytest.approx(rounding, abs=1)
    assert regraft.verify(a, against=b, tolerance=0.05)
    assert regraft.verify(a, against=dense(b, *IN_LEVELS, W[::-1])).first.source == "h"


def test_a_source_that_takes_levels_is_not_fed_to_a_float_port(a, b):
    assert regraft.verify(dense(a, *IN_LEVELS, W), against=a)
    with pytest.raises(regraft.RegraftError, match="exchange the two"):
        regraft.verify(a, against=dense(b, *IN_FLOAT, W))


def test_a_port_that_clips_an_input_which_has_no_counterpart(a, b):
    dense(a, "f = Cast<to = 1>(x) r = Mul(f, wide)", "y = Identity(z)", ("int8", "float"), W)
    start = "f = DequantizeLinear(x, s, zero) q = QuantizeLinear(f, narrow, zero) r = DequantizeLinear(q, narrow, zero)"
    dense(b, start, "y = Identity(z)", ("int8", "float"), W)
    assert not regraft.verify(a, against=b, input=np.int8(normal(40, 8, scale=20)))


def test_quantised_weights_leave_a_float_input_unrounded(a):
    levels, x = np.int8(normal(64, 32, scale=30)), normal(4, 64, seed=1)
    text = "net (float[4, 64] x) => (float[4, 32] y) { w = DequantizeLinear(levels, scale, zero) y = MatMul(x, w) }"
    save_onnx(a, text, {"levels": levels, "scale": np.float32(0.01), "zero": np.int8(0)})
    np.testing.assert_allclose(regraft.load(a).run({"x": x})["y"], x @ (levels * 0.01), atol=1e-4)
