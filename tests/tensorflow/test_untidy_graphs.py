"""Graphs as people publish them convert with no flags. The answers are TensorFlow's: fixtures/make_untidy_graphs.py."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

import regraft
from tests.tensorflow.graphs import assert_same, constant, node, open_case, placeholder, run_onnx, write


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
        "logistic_loss",
        "handwritten_loss",
        "weighted_loss",
        "renamed_loss",
        "dice_loss",
        "entropy_bonus",
        "keras_loss",
        "loss_that_measures",
        "autoencoder",
        "adversary",
        "sum_as_prediction",
        "refined_prediction",
        "updates_by_assignment",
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


def test_a_signature_whose_inputs_all_have_defaults_still_has_inputs(tmp_path):
    x = node("x", "PlaceholderWithDefault", "zeros", dtype="type: DT_FLOAT", shape="shape { dim { size: -1 } }")
    ends = 'inputs { key: "a" value { name: "x:0" } } outputs { key: "b" value { name: "y:0" } }'
    (tmp_path / "saved_model.pbtxt").write_text(
        f"""saved_model_schema_version: 1 meta_graphs {{
        graph_def {{ {constant("zeros", 0, 2)} {x} {node("y", "Neg", "x")} }}
        signature_def {{ key: "serving_default" value {{ {ends} }} }} }}"""
    )
    regraft.convert(tmp_path, output=tmp_path / "net.onnx")
    assert run_onnx(tmp_path / "net.onnx", {"a": np.float32([1, 2, 3])})["b"].tolist() == [-1, -2, -3]


@pytest.mark.parametrize(
    ("layer", "kernel", "shape"),
    [
        (
            node("y", "Conv2D", "x", "w", strides="list { i: [1, 1, 1, 1] }", padding='s: "SAME"'),
            (1, 1, 3, 5),
            (None, None, None, 3),
        ),
        (node("y", "MatMul", "x", "w"), (3, 5), (None, 3)),
        (node("y", "MatMul", "x", "w", transpose_b="b: true"), (3, 5), (None, 5)),
    ],
    ids=["convolution", "product", "transposed-product"],
)
def test_the_first_weights_tell_the_channels(layer, kernel, shape, tmp_path):
    path = write(tmp_path, placeholder("x", *[-1] * len(shape)), constant("w", 1, *kernel), layer)
    assert regraft.load(path).inputs["x"].shape == shape


def test_a_list_that_nothing_reads_is_no_output(tmp_path):
    stray = node("stray", "TensorListFromTensor", "x", "shape") + node("shape", "Shape", "x")
    assert regraft.load(write(tmp_path, placeholder("x", 2), stray, node("y", "Neg", "x"))).outputs == ("y",)


def test_a_quantiser_that_a_transform_left_behind_is_no_output(tmp_path):
    stray = node("y_eightbit/x/quantize", "QuantizeV2", "x", "x", "x")
    assert regraft.load(write(tmp_path, placeholder("x", 2), stray, node("y", "Neg", "x"))).outputs == ("y",)


def test_a_branch_that_wants_another_rank_matters_only_when_taken(tmp_path):
    branches = node("in", "Switch", "x", "p") + node("no", "Neg", "in") + node("yes", "MatMul", "in:1", "in:1")
    path = write(
        tmp_path, placeholder("x", 2), placeholder("p", dtype="BOOL"), branches, node("y", "Merge", "no", "yes")
    )
    assert regraft.load(path).run({"x": [1.0, 2], "p": False}, ["y"])["y"].tolist() == [-1, -2]
