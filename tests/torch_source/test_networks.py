"""Whole networks give in real PyTorch what they gave in Caffe, in TensorFlow or in ONNX Runtime."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import regraft
from tests.caffe.fixtures.nets import NETS, prototxt
from tests.tensorflow.graphs import open_case
from tests.tensorflow.test_answers import NAMES
from tests.torch_source import support
from tests.torch_source.graphs import GRAPHS

pytestmark = pytest.mark.conformance

TESTS = Path(__file__).parents[1]
CASES = [*(f"onnx_{name}" for name in GRAPHS), *(f"caffe_{name}" for name in NETS), *(f"tf_{name}" for name in NAMES)]


def onnx_cases():
    for name, (model, feeds) in GRAPHS.items():
        anything = type(model).FromString(model.SerializeToString())
        for port in (*anything.graph.input, *anything.graph.output):
            port.type.tensor_type.ClearField("shape")
        yield f"onnx_{name}", model, feeds, {}, support.runtime_results(anything, feeds)


def caffe_cases(folder):
    archive = np.load(TESTS / "caffe" / "fixtures" / "answers.npz")
    for name, net in NETS.items():
        files = folder / f"{name}.prototxt", folder / f"{name}.caffemodel"
        files[0].write_text(prototxt(*net))
        files[1].write_bytes(archive[f"{name}/weights"])
        feeds, blobs = (
            {key.removeprefix(start): archive[key] for key in archive if key.startswith(start)}
            for start in (f"{name}/in/", f"{name}/out/")
        )
        options = {"inputs": {key: x.shape for key, x in feeds.items()}, "outputs": list(blobs)}
        yield f"caffe_{name}", regraft.load(*files), feeds, options, list(blobs.values())


def tensorflow_cases(folder):
    for version in (1, 2):
        with zipfile.ZipFile(TESTS / "tensorflow" / "fixtures" / f"tf{version}.zip") as archive:
            archive.extractall(folder)
    for name in NAMES:
        model, feeds, expected = open_case(folder / name)
        yield f"tf_{name}", model, feeds, {"outputs": list(expected)}, list(expected.values())


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    sources, folder, answers = tmp_path_factory.mktemp("sources"), tmp_path_factory.mktemp("networks"), {}
    for name, model, feeds, options, want in (*onnx_cases(), *caffe_cases(sources), *tensorflow_cases(sources)):
        answers[name] = folder / f"{name.replace('-', '_')}.py", want
        support.export(model, answers[name][0], feeds, **options)
    support.run_in_torch(folder)
    return folder, answers


@pytest.mark.parametrize("name", CASES)
def test_same_numbers(ran, name):
    path, want = ran[1][name]
    support.assert_same(support.torch_results(path), want)


def test_ruff_has_nothing_to_say(ran):
    support.assert_ruff_is_content(ran[0])
