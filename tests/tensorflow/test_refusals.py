"""Bad input ends in exit status 2 and its cause."""

import shutil

import numpy as np
import pytest
from hypothesis import given, strategies as st

import regraft
from tests.tensorflow.graphs import constant, node, open_case, paths_in, placeholder, write

X = placeholder("x", 1, 2)
LAYER = X + constant("w", 1, 2, 2) + node("layer", "MatMul", "x", "w")
VARIABLE = X + node("w", "VariableV2", dtype="type: DT_FLOAT") + node("y", "Mul", "x", "w")
RANDOM = constant("start", 2) + node("noise", "RandomUniform", "start") + node("w/Assign", "Assign", "w", "noise")


def nested(depth):
    ins = (node(f"in{i}", "Switch", f"in{i - 1}:1" if i else "x", f"p{i}") + placeholder(f"p{i}") for i in range(depth))
    outs = (node(f"out{i}", "Merge", f"in{i}", f"out{i + 1}" if i + 1 < depth else f"in{i}:1") for i in range(depth))
    return "".join([X, *ins, *outs])


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        pytest.param(X + node("y", "Add", "x", "gone"), ["y reads gone"], id="missing-node"),
        pytest.param(X + node("y", "Neg", "x:1"), ["x", "no output 1"], id="missing-output"),
        pytest.param(
            X + node("a", "Add", "x", "b") + node("b", "Neg", "a") + node("y", "Neg", "b"), ["cycle"], id="cycle"
        ),
        pytest.param(X + node("a", "Add", "x", "b") + node("b", "Neg", "a"), ["cycle"], id="cycle-with-no-end"),
        pytest.param(X + node("y", "Neg", "x") * 2, ["two nodes are named y"], id="one-name-twice"),
        pytest.param(X + node("y", "Add", "x"), ["y (Add)"], id="too-few-inputs"),
        pytest.param(X + node("y", "Relu", "x", slope="f: 2"), ["y (Relu)", "slope"], id="unknown-attribute"),
        pytest.param(X + node("y", "Neg", "x").replace("input", "inptu"), ["line 2", "inptu"], id="misspelt-field"),
        pytest.param((X + node("y", "Neg", "x"))[:-8], ["line 2", "truncated"], id="cut-text"),
        pytest.param(
            LAYER + node("y", "Mine", "layer"), ["Mine (y)", "--fetch layer", "--plugin"], id="late-custom-op"
        ),
        pytest.param(
            placeholder("raw", 2) + LAYER.replace(X, node("x", "Mine", "raw")), ["--input x="], id="early-custom-op"
        ),
        pytest.param(X + node("y", "PartitionedCall", "x", f='func { name: "f" }'), ["function is missing"], id="call"),
        pytest.param(VARIABLE, ["(w)", "checkpoint"], id="unfrozen"),
        pytest.param(VARIABLE + RANDOM, ["(w)", "checkpoint"], id="random-initialiser"),
        pytest.param(X + constant("c", 1, 10**7, 10**7, 2) + node("y", "Add", "x", "c"), ["(c)", "huge"], id="huge"),
        pytest.param(X + node("y", "Merge", "x", "x"), ["y", "Merge does not join"], id="merge-of-no-branches"),
        pytest.param(X + node("y", "Exit", "x"), ["y", "whole loop"], id="exit-of-no-loop"),
        pytest.param(nested(30), ["nest too deeply"], id="nesting"),
    ],
)
def test_a_bad_graph(graph, words, cli, tmp_path):
    message = cli("convert", write(tmp_path, graph), "-o", tmp_path / "out.onnx", status=2).stderr
    assert all(word in " ".join(message.split()) for word in words), message
    assert not (tmp_path / "out.onnx").exists()


def test_a_huge_constant_is_listed_but_never_written(cli, tmp_path):
    graph = write(tmp_path, constant("c", 1, 10**6, 10**6))
    assert regraft.load(graph).weights["c"].shape == (10**6, 10**6)
    assert "does not hold its values" in cli("convert", graph, "-o", tmp_path / "out.npz", status=2).stderr


@pytest.mark.parametrize(
    ("name", "flags", "words"),
    [
        ("python_in_a_branch", [], "--pin training=false"),
        ("python_in_a_branch", ["--pin", "training=2"], "cannot hold 2"),
        ("python_in_a_branch", ["--fetch", "cond/mul"], "inside a branch on training"),
        ("python_in_a_branch", ["--fetch", "cond/mul", "--pin", "training=true"], "not taken"),
        ("lstm_of_fixed_length", ["--fetch", "rnn/while/lstm_cell/Tanh"], "inside a loop"),
        ("lstm_of_fixed_length", ["--fetch", "rnn/TensorArray_1"], "is a list"),
        ("lstm_of_fixed_length", ["--fetch", "rnn/transpos"], "did you mean rnn/transpose"),
        ("lstm_of_fixed_length", ["--fetch", "y0:3"], "no output 3"),
        ("lstm_of_fixed_length", ["--shape", "x=1,5,3", "--shape", "x:0=1,5,3"], "one tensor"),
        ("lstm_of_fixed_length", ["--signature", "serve"], "no signature serve"),
        ("shared_functions", ["--signature", "negate"], "did you mean negated"),
    ],
)
def test_a_bad_request(name, flags, words, cases, cli, tmp_path):
    message = cli("convert", *paths_in(cases / name), *flags, "-o", tmp_path / "out.onnx", status=2).stderr
    assert words in " ".join(message.split())


def test_a_branch_for_other_shapes_fails_only_when_taken(cases):
    model, inputs, _ = open_case(cases / "branch_for_other_shapes")
    assert model.run({"x": np.ones((2, 6)), "fold": True})["y0"].shape == (3, 4)
    with pytest.raises(regraft.RegraftError, match="cond/Reshape"):
        model.run({**inputs, "fold": True})


def test_initialisers_never_stand_in_for_a_checkpoint(cases, tmp_path):
    alone = regraft.load(shutil.copy(cases / "moving_averages/model.ckpt.meta", tmp_path))
    with pytest.raises(regraft.RegraftError, match="give its checkpoint"):
        alone.run(outputs="dense/bias/read")  # its initialiser is zeros


@pytest.mark.parametrize(
    ("graph", "checkpoint", "words"),
    [
        ("trained/model.ckpt.meta", "moving_averages/model.ckpt", "has no tensor conv/"),
        ("dataset_input/model.ckpt.meta", "moving_averages/model.ckpt", "but the checkpoint has float32"),
        ("library_function/model.pb", "trained/model.ckpt", "is frozen"),
        ("library_function/model.pb", "unknown_rank/model.pb", "not one model"),
    ],
)
def test_the_wrong_checkpoint(graph, checkpoint, words, cases, cli):
    assert words in cli("run", cases / graph, cases / checkpoint, "--fill", "ones", status=2).stderr


@pytest.mark.parametrize("file", ["unknown_rank/model.pb", "trained/model.ckpt.meta", "served/model/saved_model.pb"])
def test_a_cut_file(file, cases, cli, tmp_path):
    cut = tmp_path / file.rpartition("/")[2]
    cut.write_bytes((cases / file).read_bytes()[:-40])
    assert f"{cut.name}: the file is truncated" in cli("inspect", cut, status=2).stderr


@given(data=st.data())
def test_a_damaged_graph_converts_or_is_refused(data, cases, tmp_path):
    name = data.draw(st.sampled_from(["branches_and_loops_functional", "arrays_written_in_any_order"]))
    content = bytearray((cases / name / "model.pb").read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    (tmp_path / "model.pb").write_bytes(content)
    (tmp_path / "out.onnx").unlink(missing_ok=True)
    try:
        regraft.load(tmp_path / "model.pb").save(tmp_path / "out.onnx")
    except regraft.RegraftError:
        assert not (tmp_path / "out.onnx").exists()
    else:
        assert (tmp_path / "out.onnx").stat().st_size


@pytest.mark.parametrize("op", ["Gather", "GatherNd", "SparseSoftmaxCrossEntropyWithLogits"])
def test_a_negative_index_that_is_fed_does_not_count_from_the_end(op, tmp_path):
    path = write(tmp_path, placeholder("x", 1, 3), placeholder("i", 1, dtype="INT32"), node("y", op, "x", "i"))
    model = regraft.load(path)
    model.run({"x": [[1.0, 2, 3]], "i": [0]})
    with pytest.raises(regraft.RegraftError, match="the run failed"):
        model.run({"x": [[1.0, 2, 3]], "i": [-1]})
