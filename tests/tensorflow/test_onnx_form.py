"""The ONNX is what a careful person would write."""

import numpy as np
import onnx
import pytest

import regraft
from tests.tensorflow.graphs import assert_same, node, op_counts, open_case, placeholder, run_onnx, write


@pytest.fixture
def convert(cases, tmp_path):
    def converted(name, outputs=None, **loading):
        model, inputs, expected = open_case(cases / name, **loading)
        model.save(tmp_path / "model.onnx", outputs=outputs and [*outputs, *expected])
        got = run_onnx(tmp_path / "model.onnx", inputs)
        assert_same({name: got[name] for name in expected}, expected)
        return onnx.load(tmp_path / "model.onnx").graph

    return converted


def test_bias_padding_and_dilation_join_their_layers(convert):
    graph = convert("bias_padding_and_dilation")
    assert [node.op_type for node in graph.node] == [
        "Transpose",
        "Conv",
        "Relu",
        "Conv",
        "Transpose",
        "Reshape",
        "Gemm",
    ]
    assert {"conv2d/kernel", "conv2d/bias", "dense/kernel", "dense/bias"} <= {x.name for x in graph.initializer}
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_param


def test_a_tensor_between_joined_ops_can_still_be_fetched(convert):
    counts = op_counts(convert("bias_padding_and_dilation", ["Pad", "conv2d/Conv2D", "dense/MatMul"]))
    assert (counts["Pad"], counts["Add"], counts["Gemm"]) == (1, 2, 0)


def test_dilation_needs_no_shape_arithmetic_at_open_sizes(convert):
    counts = op_counts(convert("dilation_at_open_sizes"))
    assert (counts["Conv"], counts["Shape"], counts["Pad"], counts["Reshape"]) == (4, 0, 0, 0)


@pytest.mark.parametrize("name", ["lstm_of_fixed_length", "stacked_cells_with_lengths", "keras2_recurrent"])
def test_a_recurrent_loop_copies_no_list(name, convert):
    counts = op_counts(convert(name))
    assert counts["Loop"]
    assert not [op for op in counts if op.startswith(("Sequence", "Scatter"))]


def test_a_fixed_length_shows_in_the_output(convert):
    sizes = convert("lstm_of_fixed_length").output[0].type.tensor_type.shape.dim
    assert [size.dim_value for size in sizes] == [0, 5, 4]


def test_a_pin_drops_the_dead_branch(convert):
    assert op_counts(convert("training_flag"))["If"]
    graph = convert("training_flag", pin="training=false")
    assert [x.name for x in graph.input] == ["x"]
    assert not {"If", "RandomUniformLike", "ReduceMean"} & op_counts(graph).keys()


def test_a_pin_avoids_an_op_that_cannot_run(convert):
    assert set(op_counts(convert("python_in_a_branch", pin={"training": False}))) == {"Mul"}


def test_a_default_is_taken_unless_it_is_fed(cases, convert):
    assert not op_counts(convert("served"))["If"]
    model, inputs, expected = open_case(cases / "served")
    assert_same(model.run({**inputs, "training": False}), expected)
    assert not np.allclose(model.run({**inputs, "training": True})["y0"], expected["y0"])


def test_a_deep_graph_needs_no_recursion(tmp_path):
    steps = (node(f"n{i + 1}", ("Neg", "Identity")[i % 2], f"n{i}") for i in range(3002))
    model = regraft.load(write(tmp_path, placeholder("n0", 2), *steps))
    assert model.run({"n0": [1, 2]})["n3002"].tolist() == [-1, -2]
