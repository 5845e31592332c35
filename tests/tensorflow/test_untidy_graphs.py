"""Graphs as people publish them convert with no flags. The answers are TensorFlow's: fixtures/make_untidy_graphs.py."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import regraft
from tests.tensorflow.graphs import assert_same, node, open_case, placeholder, run_onnx, write


@pytest.fixture(scope="module")
def untidy(tmp_path_factory):
    root = tmp_path_factory.mktemp("untidy")
    with zipfile.ZipFile(Path(__file__).parent / "fixtures" / "untidy.zip") as archive:
        archive.extractall(root)
    return root


@pytest.mark.parametrize(
    "name",
    [
        "many_steps",
        "dropout_with_gradients",
        "old_placeholder",
        "unread_state",
        "scores_behind_accuracy",
        "exported_with_litter",
        "unsaved_copy",
    ],
)
def test_inputs_and_outputs_need_no_naming(untidy, name, tmp_path):
    model, inputs, expected = open_case(untidy / name)
    assert_same(model.run(inputs), expected)
    model.save(tmp_path / "net.onnx")
    assert_same(run_onnx(tmp_path / "net.onnx", inputs), expected)


def test_an_unsaved_variable_does_not_take_its_namesakes_value(untidy):
    model, inputs, _ = open_case(untidy / "unsaved_copy")
    with pytest.raises(regraft.RegraftError, match="not saved"):
        model.run(inputs, ["stale"])


def test_a_saver_is_not_taken_for_the_model(untidy, tmp_path):
    with pytest.raises(regraft.RegraftError, match="no signature"):
        regraft.convert(untidy / "no_signature", output=tmp_path / "net.onnx")
    weights = regraft.load(untidy / "no_signature").weights
    assert np.asarray(weights["w/.ATTRIBUTES/VARIABLE_VALUE"]).tolist() == [1, 2]


def test_an_unknown_op_with_several_results_is_named_inside_a_function(tmp_path):
    body = node("pair", "Mine", "a") + node("sum", "Add", "pair:left:0", "pair:right:0")
    library = f"""library {{ function {{
        signature {{ name: "f" input_arg {{ name: "a" }} output_arg {{ name: "b" }} }}
        {body.replace("node {", "node_def {")} ret {{ key: "b" value: "sum:z:0" }} }} }}"""
    call = node("y", "PartitionedCall", "x", f='func { name: "f" }')
    graph = regraft.inspect(write(tmp_path, placeholder("x", 2), call, library)).graph
    assert [blocker.op for blocker in graph.blockers] == ["Mine"]


def test_a_constant_string_can_be_fetched(tmp_path):
    word = node("word", "Const", dtype="type: DT_STRING", value='tensor { dtype: DT_STRING string_val: "cat" }')
    assert regraft.load(write(tmp_path, word)).run({}, ["word"])["word"].item() == "cat"
