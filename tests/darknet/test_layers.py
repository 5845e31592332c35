"""Every type of section, against the stored answers of the two Darknets."""

import onnxruntime
import pytest

import regraft
from tests.darknet.fixtures.nets import NETS
from tests.darknet.support import answers, assert_close, write

DETECTORS = [name for name, net in NETS.items() if net.boxes]


@pytest.mark.parametrize("name", [name for name, net in NETS.items() if net.result])
def test_each_call_gives_darknets_answer(name, tmp_path):
    model = regraft.load(*write(tmp_path, name))
    for given, want in zip(answers()[f"{name}/inputs"], answers()[f"{name}/results"], strict=True):
        assert_close(model.run(given)[model.outputs[-1]], want)


@pytest.mark.parametrize("name", DETECTORS)
def test_boxes_and_scores_are_those_that_darknet_decodes(name, tmp_path):
    got = regraft.load(*write(tmp_path, name)).run(answers()[f"{name}/inputs"][0], ["boxes", "scores"])
    for key, array in got.items():
        assert_close(array, answers()[f"{name}/{key}"])


@pytest.mark.parametrize(
    "name", ["two-heads", "region-boxes", "reorg", "crop", "lrn", "shortcut-larger", "shortcut-smaller", "conv-lstm"]
)
def test_an_export_takes_any_batch_and_size(name, tmp_path):
    given, outputs = answers()[f"{name}/inputs"][0], ["boxes"] if name in DETECTORS else None
    model = regraft.load(*write(tmp_path, name))
    model.save(tmp_path / "net.onnx", inputs={"input": (None, given.shape[1], None, None)}, outputs=outputs)
    got = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"input": given})[0]
    assert_close(got, answers()[f"{name}/boxes"] if outputs else answers()[f"{name}/results"][0])
