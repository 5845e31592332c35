"""With real PyTorch: causes in live modules, and each way to give a side. The faults are planted in real_sides.py."""

import json
from pathlib import Path

import pytest

from tests.verify.networks import two_layers
from tools import oracles

pytestmark = pytest.mark.conformance

# The kind of each fault's cause, and the submodule of the port that holds it.
FAULTS = {
    **{case: [("attention", "blocks.0.attention")] for case in "heads scale causal padding merging rotary".split()},
    "positions": [("attention", "places")],
    "post-norm": [("residual", "blocks.0")],
    "shortcut": [("residual", "blocks.0")],
    "offset": [("normalisation", "blocks.0.inner")],
    "halves": [("swapped-weights", "blocks.0")],
    "two faults": [("swapped-weights", "blocks.0"), ("attention", "blocks.1.attention")],
    "not packed": [("masking", "lstm")],
    "packed in the port": [("masking", "lstm")],
    "dropout": [("training-mode", "1")],
    "update gate": [("recurrence", "cell")],
    "odd cell": [("unknown", "cell")],
    "wide": [("kernel-transposed", "self_attn")],
    "wrong function": [("activation", "output")],
    "wrong script": [("activation", "1")],
    **{case: [] for case in ("spelt", "packed", "cell", "function", "script", "generated port", "generated source")},
}
REFUSALS = {"no input": "does not declare the shape of input", "misspelt keyword": "it takes no maks"}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sides")
    two_layers(folder / "two.onnx")
    return json.loads(oracles.run("torch", Path(__file__).parent / "real_sides.py", folder))


@pytest.mark.parametrize("case", FAULTS)
def test_each_fault_is_placed_and_explained(found, case):
    assert len(found[case]) == len(FAULTS[case]), found[case]
    for (kind, layer), (planted, submodule) in zip(found[case], FAULTS[case], strict=True):
        assert kind == planted and f"{layer}.".startswith(f"{submodule}.")


@pytest.mark.parametrize("case", REFUSALS)
def test_an_input_that_does_not_fit_is_refused(found, case):
    assert REFUSALS[case] in found[case]


def test_both_parts_of_a_complex_output_count(found):
    assert found["complex"] == []
    assert [kind for kind, _ in found["conjugate"]] == ["unknown"]


def test_a_module_is_left_as_it_was_found(found):
    assert found["restless"] == [[], []]


def test_a_module_that_raises_is_left_as_it_was_found(found):
    assert found["failing"] == ["the source: its forward failed: ValueError: no good", []]
