"""The ports are quantised by ONNX Runtime's own tools."""

import numpy as np
import pytest
from onnxruntime import quantization

import regraft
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
