"""What is written from a TFLite model: its form, its state and its numbers."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import regraft
from regraft import formats
from regraft.core.source import Selection
from tests.tflite.answers import case


def converted(name, folder, suffix=".onnx", **options):
    found, path = case(name), folder / f"converted{suffix}"
    regraft.convert(found.saved(folder), output=path, **options)
    return found, path


def ops_in(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def final(found, call=0):
    """The inputs and the last tensor of a call."""
    inputs, results = found.calls[call]
    return next(iter(inputs.values())), results["StatefulPartitionedCall:0"]


def only_output(path, x):
    model = regraft.load(path)
    (y,) = model.run({next(iter(model.inputs)): x}).values()
    return y


def test_a_quantised_model_runs_on_integer_kernels(tmp_path):
    found, path = converted("int8", tmp_path)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    session, (x, want) = onnxruntime.InferenceSession(path, options), final(found)
    fused = ops_in(tmp_path / "fused.onnx")
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"], fused["Conv"], fused["Gemm"]) == (2, 1, 1, 0, 0)
    (got,) = session.run(None, {session.get_inputs()[0].name: x})
    assert got.dtype == np.int8
    assert np.abs(got.astype(int) - want).max() <= 3


def test_only_a_depthwise_kernel_stays_signed(tmp_path):
    """Without VNNI, ONNX Runtime's sums of uint8 times int8 overflow in any other."""
    graph = onnx.load(converted("int8", tmp_path)[1]).graph
    stored = {x.name: x.data_type for x in graph.initializer}
    levels = {node.output[0]: stored.get(node.input[0]) for node in graph.node if node.op_type == "DequantizeLinear"}
    kernels = [levels[node.input[1]] for node in graph.node if node.op_type in ("Conv", "Gemm")]
    assert kernels == [onnx.TensorProto.UINT8, onnx.TensorProto.INT8, onnx.TensorProto.UINT8]


def test_int8_weights_stay_small_beside_float_activations(tmp_path):
    graph = onnx.load(converted("dynamic_range", tmp_path)[1]).graph
    assert {x.data_type for x in graph.initializer if np.prod(x.dims) > 1000} == {onnx.TensorProto.INT8}


def test_below_opset_13_no_float_kernel_is_left_between_quantised_tensors(tmp_path):
    found, path = converted("int8", tmp_path, opset=11)
    x, want = final(found)
    assert not ops_in(path).keys() & {"QuantizeLinear", "DequantizeLinear"}
    assert np.abs(only_output(path, x).astype(int) - want).max() <= 3


@pytest.mark.parametrize("name", ["int8", "int16", "dynamic_range", "float16"])
def test_float32_gives_a_plain_float_graph(name, tmp_path):
    found, path = converted(name, tmp_path, dtype="float32")
    assert not ops_in(path).keys() & {"QuantizeLinear", "DequantizeLinear", "Round", "Cast"}
    assert {x.data_type for x in onnx.load(path).graph.initializer if len(x.dims) > 1} == {onnx.TensorProto.FLOAT}
    x, want = final(found)
    if name == "int8":
        main = formats.open_model([found.saved(tmp_path)], Selection()).network.subgraphs[0]
        x, want = main.inputs[0].grid.real(x), main.outputs[0].grid.real(want)
    np.testing.assert_allclose(only_output(path, x), want, atol=0.03 * np.abs(want).max())


def test_float32_reads_the_levels_where_the_interpreter_does(tmp_path):
    """A CAST ignores its input's grid, and a RESHAPE changes it without rescaling."""
    found, path = converted("old_uint8", tmp_path, dtype="float32")
    (inputs, results), model = found.calls[0], regraft.load(path)
    got = model.run({name: (x.astype(np.float32) - 120) * np.float32(0.05) for name, x in inputs.items()})
    grids = [*[(0.1, 30)] * 4, (0.05, 120), (1, 0), (0.07, -20), (1, 0)]  # as in fixtures/assembled.py
    for name, (scale, zero) in zip(results, grids, strict=True):
        np.testing.assert_allclose(got[name], (results[name].astype(float) - zero) * scale, atol=0.06, err_msg=name)


def test_samediff_gets_the_integers(tmp_path):
    found, path = converted("int8", tmp_path, ".fb")
    x, want = final(found)
    assert np.abs(only_output(path, x).astype(int) - want).max() <= 3


@pytest.mark.parametrize("name", ["lstms", "variables_in_loops"])
def test_state_goes_out_of_the_graph_and_in_again(name, tmp_path):
    found = case(name)
    model = regraft.load(found.saved(tmp_path))
    state = model.save(tmp_path / "a.onnx").state
    session, kept = onnxruntime.InferenceSession(tmp_path / "a.onnx"), {}
    for inputs, results in found.calls:
        fed = {name.removeprefix("serving_default_").removesuffix(":0"): x for name, x in inputs.items()}
        kept_next = dict(zip(state, session.run(list(state.values()), fed | kept), strict=True))
        got = session.run(list(model.outputs), fed | kept)[-1]
        np.testing.assert_allclose(got, list(results.values())[-1], rtol=1e-4, atol=1e-5)
        kept = kept_next


def test_an_lstm_made_for_one_example_takes_a_batch(tmp_path):
    found = case("integer_lstm")
    (name,) = found.calls[0][0]
    regraft.convert(found.saved(tmp_path), output=tmp_path / "a.onnx", shape={name: (3, 4, 6)})
    session, kept = onnxruntime.InferenceSession(tmp_path / "a.onnx"), {}
    for inputs, results in found.calls:
        got, *state = session.run(None, {name: inputs[name].repeat(3, 0)} | kept)
        kept = {x.name.removesuffix("/next"): y for x, y in zip(session.get_outputs()[1:], state, strict=True)}
        np.testing.assert_allclose(got.astype(int), next(iter(results.values())).repeat(3, 0), atol=2)


def test_a_float_network_has_one_transpose_in_and_one_out(tmp_path):
    _, path = converted("float32", tmp_path)
    assert ops_in(path)["Transpose"] == 2
    assert regraft.load(path).inputs["x0"].shape == (None, 8, 7, 3)


def test_weights_come_with_their_scales(tmp_path):
    found = case("quantised_tables")
    weights, results = regraft.load(found.saved(tmp_path)).weights, list(found.calls[0][1].values())
    levels, scale, zero = (weights[name].numpy() for name in list(weights)[-3:])
    np.testing.assert_allclose((levels - zero) * scale, results[-1], rtol=1e-6)
