"""Batch and time exchanged: a fault, unless the port declares it or the user says that it is meant."""

import numpy as np
import pytest

import regraft
from tests.models import save_onnx
from tests.verify.networks import normal


def running_sum(path, shape, axis):
    text = f"net (float[{shape}] x) => (float[A, B, 4] y) {{ h = MatMul(x, w) s = CumSum(h, axis) y = Tanh(s) }}"
    return save_onnx(path, text, {"w": normal(6, 4, scale=0.2), "axis": np.int64(axis)})


@pytest.mark.parametrize(
    ("ours", "theirs"), [("N, T, 6", "N, T, 6"), ("N, 5, 6", "P, Q, 6"), ("4, 5, 6", "P, Q, 6"), ("4, 4, 6", "4, 4, 6")]
)
def test_a_port_that_runs_along_the_batch_differs_unless_that_is_meant(cli, tmp_path, ours, theirs):
    source, port = running_sum(tmp_path / "source.onnx", ours, 1), running_sum(tmp_path / "port.onnx", theirs, 0)
    verdict = regraft.verify(source, against=port)
    assert not verdict and [fault.cause.kind for fault in verdict.faults] == ["input-layout"]
    assert "--time-first" in verdict.cause.fix
    cli("verify", source, "--against", port, "--time-first")


@pytest.mark.parametrize(
    ("ours", "theirs"), [("4, 5, 6", "5, 4, 6"), ("N, 5, 6", "5, P, 6"), ("batch, time, 6", "time, batch, 6")]
)
def test_a_port_that_declares_time_first_agrees(tmp_path, ours, theirs):
    source, port = running_sum(tmp_path / "source.onnx", ours, 1), running_sum(tmp_path / "port.onnx", theirs, 0)
    verdict = regraft.verify(source, against=port)
    assert verdict and "transposed by (1, 0, 2)" in verdict.input


def test_time_first_needs_a_port_that_takes_it(tmp_path):
    source = running_sum(tmp_path / "source.onnx", "4, 5, 6", 1)
    with pytest.raises(regraft.RegraftError, match="--time-first"):
        regraft.verify(source, against=source, time_first=True)
