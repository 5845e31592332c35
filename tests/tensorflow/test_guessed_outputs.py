"""The outputs of training graphs are guessed rightly, or not at all. See fixtures/make_training_graphs.py."""

import json
import zipfile
from pathlib import Path

import pytest

import regraft

GRAPHS = Path(__file__).parent / "fixtures" / "training.zip"
OUTPUTS = json.loads(zipfile.Path(GRAPHS, "outputs.json").read_text())


@pytest.fixture
def graph(name, tmp_path):
    with zipfile.ZipFile(GRAPHS) as archive:
        return archive.extract(f"{name}.pb", tmp_path)


@pytest.mark.parametrize("name", OUTPUTS["clear"])
def test_the_outputs_are_those_that_the_author_would_fetch(graph, name):
    assert sorted(regraft.load(graph).outputs) == sorted(OUTPUTS["clear"][name])


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("super_resolution", {"small", "enlarged"}),
        ("gan", {"z"}),
        ("translator", {"source"}),
        ("copy_for_inference", {"x"}),
        ("detector", {"x", "image_size"}),
    ],
)
def test_labels_are_no_inputs(graph, inputs):
    assert set(regraft.load(graph).inputs) == inputs


@pytest.mark.parametrize("name", OUTPUTS["weak"])
def test_weak_evidence_is_refused_with_the_candidates(graph, name, cli, tmp_path):
    refusal = cli("convert", graph, "-o", tmp_path / "net.onnx", status=2).stderr
    _, candidates, _ = regraft.inspect(graph).graph.problem
    assert "cannot be guessed" in refusal and "--fetch" in refusal
    assert set(OUTPUTS["weak"][name]) <= set(candidates.removeprefix("the candidates are ").split(", "))
    assert list(regraft.inspect(graph, fetch=OUTPUTS["weak"][name]).graph.outputs) == OUTPUTS["weak"][name]
