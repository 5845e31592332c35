"""With real PyTorch: a recording holds the module's own values, and each step gives them again when run alone."""

import json
from pathlib import Path

import pytest

from tools import oracles

pytestmark = pytest.mark.conformance

# For each module, the steps that have no twin in ONNX.
OPAQUE = {
    **{case: [] for case in "arithmetic activations shapes windows norms encoder recurrent small".split()},
    **{
        case: [] for case in "float16 bfloat16 float64 scripted traced exported quantised dynamically-quantised".split()
    },
    **{case: ["Overwrite"] for case in ("in-place", "filled", "attention")},
    "convolutions": ["aten::_weight_norm_interface"],
    "packed": ["aten::_pack_padded_sequence", "aten::nonzero"],
    "no-twin": ["aten::_fft_r2c", "aten::abs", "aten::digamma_", "aten::roll"],
}


@pytest.fixture(scope="module")
def recordings():
    return json.loads(oracles.run("torch", Path(__file__).parent / "real_recordings.py"))


@pytest.mark.parametrize("case", OPAQUE)
def test_a_recording_is_faithful(recordings, case):
    found = recordings[case]
    assert found["vary"] and found["opaque"] == OPAQUE[case]
    assert not any([found["input"], *found["stored"].values()])
    assert found["real"] < 1e-6 and found["replay"][1] < 1e-5, found["replay"]


def test_steps_go_by_their_submodules(recordings):
    assert recordings["small"]["ops"] == ["Conv", "BatchNormalization", "Relu", "Flatten", "Gemm"]
    assert recordings["small"]["layers"] == ["0", "1", "2", "4", "5"]


def test_a_packed_sequence_is_one_step_for_each_layer(recordings):
    assert recordings["packed"]["ops"].count("LSTM") == 2


def test_a_workaround_through_numpy_keeps_the_path_and_is_not_replayed(recordings):
    assert recordings["numpy"]["ops"] == ["Add", "Python", "Mul"]
    assert "computed outside PyTorch" in recordings["numpy"]["replay"][0]
