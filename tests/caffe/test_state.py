"""Two calls of two steps give what real Caffe gave for one call of four, in every form of the network."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import regraft
from tools import oracles

KEPT = ["lstm", "rnn"]


@pytest.fixture
def case(answer):
    return answer("recurrent")


def halves(case):
    given = case.inputs
    return [{"x": given["x"][s], "cont": given["cont"][s], "fixed": given["fixed"]} for s in (slice(2), slice(2, 4))]


def exported(case, path, **options):
    shapes = {name: x.shape for name, x in halves(case)[0].items()}
    return regraft.convert(*case.files, output=path, shape=shapes, fetch=KEPT, **options)


def check_joined(case, calls):
    case.check({name: np.concatenate([call[name] for call in calls]) for name in KEPT}, KEPT)


def test_a_model_carries_state_until_it_is_reset(case):
    model = regraft.load(*case.files)
    for _ in range(2):
        check_joined(case, [model.run(half, KEPT) for half in halves(case)])
        model.reset()


def test_onnx_hands_state_to_the_caller(case, tmp_path):
    state = exported(case, tmp_path / "net.onnx").state
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    names, carried, calls = [*KEPT, *state.values()], {}, []
    for half in halves(case):
        calls.append(dict(zip(names, session.run(names, half | carried), strict=True)))
        carried = {name: calls[-1][output] for name, output in state.items()}
    check_joined(case, calls)


def test_samediff_hands_state_to_the_caller(case, tmp_path):
    state = exported(case, tmp_path / "net.fb").state
    model, (first, second) = regraft.load(tmp_path / "net.fb"), halves(case)
    before = model.run(first, [*KEPT, *state.values()])
    check_joined(case, [before, model.run(second | {name: before[out] for name, out in state.items()}, KEPT)])


@pytest.mark.conformance
def test_pytorch_source_keeps_state_until_it_is_reset(case, tmp_path):
    exported(case, tmp_path / "net.py")
    for number, half in enumerate(halves(case)):
        np.savez(tmp_path / f"in{number}.npz", **half)
    oracles.run("torch", Path(__file__).with_name("real_calls.py"), cwd=tmp_path)
    check_joined(case, [np.load(tmp_path / f"out{number}.npz") for number in range(2)])
