"""Generated modules train, move and export as any other does."""

import json

import numpy as np
import pytest
from PIL import Image

import regraft
from tests.torch_source import support
from tests.torch_source.graphs import GRAPHS
from tests.torch_source.op_cases import CASES, real
from tests.torch_source.test_source import DEMO
from tools import oracles

pytestmark = pytest.mark.conformance

NETWORKS = [
    "residual_network",
    "unfused_norms",
    "shared_weights",
    "flattened_image",
    "tokens",
    "tied_head",
    "unrolled_lstm",
]
OPS = ["lstm_1", "gru_0", "gather_5", "prelu_1", "convtranspose_5"]


def stateful(folder):
    """A Caffe RNN, which goes on from its last call where `cont` is 1."""
    (folder / "rnn.prototxt").write_text("""
        input: "x" input_shape { dim: [3, 2, 4] }
        input: "cont" input_shape { dim: [3, 2] }
        layer { name: "rnn" type: "RNN" bottom: "x" bottom: "cont" top: "y" recurrent_param { num_output: 5 } }
    """)
    shapes = [(5, 4), (5,), (5, 5), (5, 5), (5,)]
    np.savez(folder / "rnn.npz", **{f"rnn/{n}": real(*shape) / 3 for n, shape in enumerate(shapes)})
    return regraft.load(folder / "rnn.prototxt", folder / "rnn.npz")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    digit = np.asarray(Image.open(DEMO[0].with_name("digit.png")).convert("L"), np.float32)
    digits = np.stack([np.roll(digit, (down, right), (0, 1)) for down in (-2, 0, 2) for right in (-2, 0, 2)])
    support.export(regraft.load(*DEMO), folder / "digits.py", {"data": digits[:, None]})
    text = """net (float[1, 2, 8, 8] x) => (float[] y) {
        a = Conv <auto_pad = "SAME_UPPER", strides = [2, 2]> (x, w)
        b = AveragePool <auto_pad = "SAME_UPPER", kernel_shape = [3, 3], strides = [2, 2]> (a)
        y = Resize <mode = "linear", coordinate_transformation_mode = "asymmetric"> (b, , scales)
    }"""
    model = support.parsed(text, w=real(3, 2, 3, 3), scales=np.float32([1, 1, 2, 2]))
    support.export(model, folder / "same_padding.py", {"x": real(2, 2, 8, 11)})
    for name in NETWORKS:
        support.export(GRAPHS[name][0], folder / f"{name}.py", GRAPHS[name][1])
    for name in OPS:
        support.export(CASES[name].model(), folder / f"{name}.py", CASES[name].feeds)
    (folder / "indices").mkdir()
    text = "net (float[3] x, int64[1] i) => (float[1] y) { y = GatherElements(x, i) }"
    support.export(support.parsed(text), folder / "indices" / "net.py", {"x": real(3), "i": np.int64([0])})
    feeds = {"x": real(3, 2, 4), "cont": np.ones((3, 2), np.float32)}
    support.export(stateful(folder), folder / "state" / "net.py", feeds, inputs={"x": (3, 2, 4), "cont": (3, 2)})
    return json.loads(oracles.run("torch", support.HERE / "real_training.py", folder))


@pytest.mark.parametrize("name", ["digits", "same_padding", *NETWORKS, *OPS])
def test_gradients_reach_every_parameter_and_to_moves_everything(seen, name):
    assert seen[name]["parameters"]
    assert seen[name]["no gradient"] == []
    assert seen[name]["repeats"]
    assert seen[name]["double"] == ["torch.float64", pytest.approx(0, abs=1e-4)]
    assert seen[name]["device"] == "meta"


def test_weights_are_parameters_and_statistics_are_not(seen):
    layers = ["bn1", "conv2", "fc1", "fc2"]
    assert seen["digits"]["parameters"] == ["conv1.weight", *(f"{n}.{p}" for n in layers for p in ("weight", "bias"))]
    assert seen["shared_weights"]["parameters"] == ["first.weight"]


def test_train_and_eval_differ(seen):
    assert [fact for fact, holds in seen["modes"].items() if not holds] == []


def test_a_cnn_survives_torch_export(seen):
    assert max(seen["exported"]) < 1e-5


def test_a_tool_carries_the_state_or_raises(seen):
    refusal = "tracing would fix the state: use torch.jit.script"
    exact = pytest.approx(0, abs=1e-6)
    assert seen["state"] == {"script": exact, "export": exact, "fx": refusal, "trace": refusal, "onnx": refusal}


def test_an_index_past_the_end_does_not_wrap_around(seen):
    assert "out of bounds" in seen["out of range"]


def test_fine_tuning_on_new_labels_lowers_the_loss(seen):
    assert np.mean(seen["losses"][-5:]) < seen["losses"][0] / 5


@pytest.mark.parametrize(
    ("case", "head"), [("dense", "fc2"), ("convolution", "second"), ("still tied", "head"), ("no longer tied", "head")]
)
def test_a_new_head_is_saved_and_loaded(seen, case, head):
    assert seen["reloaded"][case] == [True, f"{head}.weight"]


def test_a_size_that_it_was_not_made_for_is_refused(seen):
    assert seen["wrong size"] == "expected an input of [None, 1, 28, 28], but got [1, 1, 29, 28]"
