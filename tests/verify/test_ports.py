"""Each port's fault is known, because it was planted: see fixtures/make_torch_ports.py."""

import json
import tarfile

import numpy as np
import pytest

import regraft
from tests.verify.conftest import ARCHIVE

with tarfile.open(ARCHIVE) as archive:
    CASES = json.load(archive.extractfile("cases.json"))


def source_of(ports, network):
    return (
        [ports / "caffenet.prototxt", ports / "caffenet.caffemodel"]
        if network == "caffenet"
        else [ports / f"{network}.pb"]
    )


def faulty():
    """To save time, each fault is taken folded or unfolded, in turn."""
    plain = [name for name, case in CASES.items() if case["cause"] and not name.endswith("-folded")]
    return [f"{name}-folded" if index % 2 and f"{name}-folded" in CASES else name for index, name in enumerate(plain)]


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case["cause"]])
def test_a_correct_port_agrees(ports, name):
    verdict = regraft.verify(*source_of(ports, CASES[name]["source"]), against=ports / f"{name}.onnx")
    assert (verdict.agrees, verdict.first, verdict.cause) == (True, None, None)
    assert len(verdict.layers) > 4 and all(pair.agrees for pair in verdict.layers)


@pytest.mark.parametrize("name", faulty())
def test_a_fault_is_placed_and_explained(ports, name):
    case = CASES[name]
    verdict = regraft.verify(*source_of(ports, case["source"]), against=ports / f"{name}.onnx")
    assert not verdict.agrees
    assert verdict.cause.kind == case["cause"]
    assert len(verdict.faults) <= 2  # two layers that have each other's weights
    assert {case["layer"], f"{case['layer']}_pad"} & set(verdict.first.source_layer.split("/"))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("resnet-stem-symmetric", "at stem: change the padding to 0 before and 1 after"),
        ("resnet-b8-hw-folded", "at b8: exchange the kernel's height and width"),
        ("mobilenet-fc-chw", "from (4, 4, 8) to (8, 4, 4)"),
        ("mobilenet-stem-scaled", "feed the port x * 255"),
        ("caffenet-pool1-floor", "set ceil_mode to True"),
        ("caffenet-conv2_bn-eps-folded", "change epsilon to 0.001"),
        ("transformer-up1_act-tanh-gelu", "change the activation to GELU"),
    ],
)
def test_the_fix_says_what_to_change(ports, name, words):
    assert words in regraft.verify(*source_of(ports, CASES[name]["source"]), against=ports / f"{name}.onnx").cause.fix


@pytest.mark.parametrize("network", ["resnet", "mobilenet", "unet", "transformer", "lstm"])
def test_the_real_frameworks_own_output_is_a_port(ports, network):
    saved = np.load(ports / f"{network}.npz")
    assert regraft.verify(*source_of(ports, network), against={"input": saved["x"], "y": saved["y"]}).agrees


def test_an_output_that_was_saved_behind_a_dead_layer_proves_nothing(ports):
    """On this input the last ReLU gives only zeros, so the output is the softmax of a bias."""
    saved = np.load(ports / "caffenet.npz")
    with pytest.raises(regraft.RegraftError, match="prob is constant"):
        regraft.verify(*source_of(ports, "caffenet"), against={"input": saved["x"], "y": saved["y"]})


def test_a_tolerance_lets_a_tiny_fault_pass(ports):
    port = ports / "transformer-up1_act-tanh-gelu.onnx"
    assert regraft.verify(ports / "transformer.pb", against=port, tolerance=1e-3).agrees


@pytest.mark.parametrize("kept", [slice(None), slice(None, None, 4), slice(1)], ids=["all", "some", "only-the-output"])
def test_a_fault_is_found_from_dumped_activations(ports, tmp_path, kept):
    x = np.load(ports / "unet.npz")["x"].transpose(0, 3, 1, 2)
    tensors = regraft.run(ports / "unet-bottom_act-leaky_relu.onnx", input=x, all=True).outputs
    np.savez(tmp_path / "dump.npz", *list(tensors.values())[::-1][kept], input=x)
    verdict = regraft.verify(ports / "unet.pb", against=tmp_path / "dump.npz")
    assert "/bottom_act/" in verdict.first.source
    assert "slope 0.01 in the port" in verdict.cause.finding
