"""Whole graphs, in every form that TensorFlow saves, against what it computed."""

import zipfile
from pathlib import Path

import pytest

from tests.tensorflow.graphs import assert_same, open_case, run_onnx
from tools import oracles

FIXTURES = Path(__file__).parent / "fixtures"
REFUSED = {"python_in_a_branch"}  # see test_refusals.py


def names_in(archive):
    with zipfile.ZipFile(archive) as opened:
        return sorted({name.partition("/")[0] for name in opened.namelist()} - REFUSED - {"."})


NAMES = [*names_in(FIXTURES / "tf1.zip"), *names_in(FIXTURES / "tf2.zip")]


@pytest.mark.parametrize("name", NAMES)
def test_runs_as_tensorflow_does(name, cases):
    model, inputs, expected = open_case(cases / name)
    assert_same(model.run(inputs, list(expected)), expected)


@pytest.mark.parametrize("name", NAMES)
def test_converts_with_no_shapes_given(name, cases, tmp_path):
    model, inputs, expected = open_case(cases / name)
    model.save(tmp_path / "model.onnx", outputs=list(expected))
    got = run_onnx(tmp_path / "model.onnx", inputs)
    assert_same({name: y for name, y in got.items() if not name.endswith("/next")}, expected)


@pytest.mark.parametrize("name", sorted({*NAMES} - {"loop_variables_that_swap_and_grow"}))  # some of its are constants
def test_inputs_and_outputs_are_guessed(name, cases):
    model, inputs, expected = open_case(cases / name)
    assert (set(model.inputs), set(model.outputs)) == (set(inputs), set(expected))


@pytest.mark.conformance
@pytest.mark.parametrize(("oracle", "version"), [("tf1", 1), ("modern", 2)])
def test_freshly_made_graphs(oracle, version, tmp_path):
    archive = tmp_path / "cases.zip"
    oracles.run(oracle, FIXTURES / f"make_tf{version}_graphs.py", archive)
    assert names_in(archive) == names_in(FIXTURES / f"tf{version}.zip")
    with zipfile.ZipFile(archive) as opened:
        opened.extractall(tmp_path)
    for name in names_in(archive):
        model, inputs, expected = open_case(tmp_path / name)
        assert_same(model.run(inputs, list(expected)), expected)
