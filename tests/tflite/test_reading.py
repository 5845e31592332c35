"""Names, signatures, plugins, and files that must be refused."""

import numpy as np
import pytest

import regraft
from regraft import RegraftError
from regraft.wire.flatbuffer import Number, Numbers
from tests.tflite import models as lite
from tests.tflite.answers import case
from tests.tflite.models import operator, signature, tensor

X = np.float32([[-1, 2]])
RANDOM_STANDARD_NORMAL, RANDOM_UNIFORM, MULTINOMIAL = 146, 148, 149


def chain(names, *codes):
    """A subgraph in which each op reads the tensor before its own."""
    operators = [operator(code, [at], [at + 1]) for at, code in enumerate(codes)]
    return [tensor(name, [1, 2]) for name in names], [0], [len(codes)], operators


def refused(path, message, **options):
    with pytest.raises(RegraftError, match=message):
        regraft.convert(path, output=path.with_suffix(".onnx"), **options)
    assert not path.with_suffix(".onnx").exists()


def test_empty_and_repeated_names_get_the_tensors_index(tmp_path):
    model = regraft.load(
        lite.write(tmp_path / "A B.TFLITE", chain(["x", "y", "", "y"], lite.RELU, lite.TANH, lite.TANH))
    )
    got = model.run({"x": X}, outputs=["y#1", "tensor#2", "y"])
    np.testing.assert_allclose([x[0, 1] for x in got.values()], [2, np.tanh(2), np.tanh(np.tanh(2))], rtol=1e-5)


def test_a_signatures_name_wins_over_an_inner_tensors(tmp_path):
    served = signature("serving_default", {"x": 0}, {"dense": 2})
    path = lite.write(
        tmp_path / "a.tflite", chain(["in:0", "dense", "call:0"], lite.RELU, lite.TANH), signatures=[served]
    )
    got = regraft.load(path).run({"in:0": X}, outputs=["dense", "call:0", "dense#inner"])
    np.testing.assert_allclose([x[0, 1] for x in got.values()], [np.tanh(2), np.tanh(2), 2], rtol=1e-5)


def test_a_signature_must_be_chosen_among_several(tmp_path):
    signatures = [signature(name, {"x": 0}, {"y": 1}, at) for at, name in enumerate(["encode", "decode"])]
    path = lite.write(tmp_path / "a.tflite", chain("ab", lite.TANH), chain("cd", lite.RELU), signatures=signatures)
    assert regraft.load(path, signature="decode").run({"x": X})["y"].tolist() == [[0, 2]]
    refused(path, "several signatures(.|\n)*--signature encode")
    refused(path, "no signature decod\n(.|\n)*did you mean decode", signature="decod")


def test_a_plugin_gets_the_options_of_a_custom_op(tmp_path):
    tensors, *ends, _ = chain("xy", "Scaled")
    path = lite.write(tmp_path / "a.tflite", (tensors, *ends, [operator("Scaled", [0], [1], custom=b"\3\0\0\0")]))
    refused(path, r'Scaled \(y\): it is a custom op(.|\n)*@tflite_op\("Scaled"\)')
    (plugin := tmp_path / "plugin.py").write_text(
        "from regraft import tflite_op\n"
        "tflite_op('Scaled')(lambda g, node, x: g.op('Mul', x, node.attr('custom_options')[0]))"
    )
    assert regraft.load(path, plugin=plugin).run({"x": X})["y"].tolist() == [[-3, 6]]


@pytest.mark.parametrize("name", ["RELU", "WHILE", "Const", "Identity", "Switch", "Assert"])
def test_a_custom_op_is_not_taken_for_another_with_its_name(name, tmp_path):
    refused(lite.write(tmp_path / "a.tflite", chain("xy", name)), rf"{name} \(y\): it is a custom op")


@pytest.mark.parametrize(
    ("code", "mean", "deviation"), [(RANDOM_UNIFORM, 0.5, 12**-0.5), (RANDOM_STANDARD_NORMAL, 0, 1)]
)
def test_random_numbers(code, mean, deviation, tmp_path):
    tensors = [tensor("shape", [1], "int32", values=[20_000]), tensor("y", [20_000])]
    y = regraft.load(lite.write(tmp_path / "a.tflite", (tensors, [], [1], [operator(code, [0], [1])]))).run({})["y"]
    np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=0.05)


def test_multinomial(tmp_path):
    tensors = [tensor("x", [1, 2]), tensor("count", [], "int32", values=20_000), tensor("y", [1, 20_000], "int32")]
    path = lite.write(tmp_path / "a.tflite", (tensors, [0], [2], [operator(MULTINOMIAL, [0, 1], [2])]))
    assert regraft.load(path).run({"x": np.log(np.float32([[1, 3]]))})["y"].mean() == pytest.approx(0.75, abs=0.03)


def dense(kernel, inputs=(0, 1, -1), **options):
    return (
        [tensor("x", [1, 2]), kernel, tensor("y", [1, 3])],
        [0],
        [2],
        [operator(lite.FULLY_CONNECTED, inputs, [2], **options)],
    )


KERNEL = tensor("w", [3, 2], values=np.ones(6))
CALLS_ITSELF = operator(lite.WHILE, [0], [1], {0: Number("i", 0), 1: Number("i", 0)}, options_type=93)
BY_BLOCKS = {4: {4: Number("B", 2), 5: {2: Number("i", 32)}}}
SPARSE = {6: {0: Numbers("i", [0, 1]), 2: [{1: Number("i", 1)}, {1: Number("i", 1)}]}}


@pytest.mark.parametrize(
    ("subgraph", "message"),
    [
        (dense(tensor("w", [3, 2], values=np.ones(5))), r"w: a tensor of float32 and shape \(3, 2\) has 20 bytes"),
        (dense(tensor("w", [3, 2])), r"\(w\): no op makes it"),
        (dense(tensor("w", [3, 3], values=np.ones(9))), r"y \(FULLY_CONNECTED\)"),
        (dense(tensor("w", [3, 2], "int8", values=np.ones(6), scales=[1, 2])), "2 scales for axis 0"),
        (dense(tensor("w", [3, 2], "int8", values=np.ones(6), fields=BY_BLOCKS)), "quantised by blocks"),
        (dense(tensor("w", [3, 2], fields={1: Number("b", 99)})), "its type, number 99, is unknown"),
        (dense(tensor("w", [1 << 20, 1 << 19], values=[1], fields=SPARSE)), "huge shape"),
        (dense(tensor("w", [3, 2], values=[1], fields=SPARSE)), "indices of a sparse tensor are damaged"),
        (dense(KERNEL, inputs=[0, 7]), "there is no tensor 7 among its 3"),
        (dense(KERNEL, inputs=[0]), "it cannot take 1 input"),
        (dense(KERNEL, inputs=[2, 1]), "it writes y, which has been written or read before"),
        (dense(KERNEL, options={0: Number("b", 5)}, options_type=8), "fused_activation_function=SIGN_BIT"),
        (dense(KERNEL, options={1: Number("b", 1)}, options_type=8), "weights_format=SHUFFLED4x16INT8"),
        (chain("xy", 999), r"builtin number 999 \(y\): not supported"),
        (chain("xy", "FlexErf"), "truncated or damaged"),
        ((*chain("xy", lite.WHILE)[:3], [CALLS_ITSELF]), "calls itself"),
    ],
)
def test_refusals(subgraph, message, tmp_path):
    refused(lite.write(tmp_path / "a.tflite", subgraph), message)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (tensor("w", [3, 2], fields={10: Number("I", 1)}), "w: its values are in another file"),
        (tensor("w", [3, 2], values=np.ones(6), fields={1: Number("b", 99)}), "w: its type, number 99, is unknown"),
    ],
)
def test_weights_that_cannot_be_read_are_neither_copied_nor_the_same(kernel, message, tmp_path):
    tensors, *rest = dense(kernel, inputs=(0, 1, 3))
    subgraph = [*tensors, tensor("b", [3], values=np.ones(3))], *rest
    path, twin = (lite.write(tmp_path / name, subgraph) for name in ("a.tflite", "b.tflite"))
    with pytest.raises(RegraftError, match=message):
        regraft.convert(path, output=tmp_path / "w.npz")
    with pytest.raises(RegraftError, match=message):
        regraft.diff(path, twin)


@pytest.mark.parametrize("share", [0.01, 0.5, 0.9])
def test_a_cut_file(share, tmp_path):
    data = case("float32").model
    (path := tmp_path / "a.tflite").write_bytes(data[: int(len(data) * share)])
    refused(path, "a.tflite: this TFLite file is truncated or damaged")


def test_diff_sees_an_activations_scale(tmp_path):
    def scaled(name, scale):
        tensors = [tensor("x", [2], "int8", scales=[1]), tensor("y", [2], "int8", scales=[scale])]
        return lite.write(tmp_path / name, (tensors, [0], [1], [operator(lite.RELU, [0], [1])]))

    assert regraft.diff(scaled("a.tflite", 0.5), scaled("b.tflite", 0.5))
    assert not regraft.diff(scaled("a.tflite", 0.5), scaled("b.tflite", 0.25))


def test_commands_that_would_misread_the_kernels_refuse(tmp_path):
    path = case("float32").saved(tmp_path)
    with pytest.raises(RegraftError, match="cannot be inflated"):
        regraft.inflate(path, output=tmp_path / "a.npz")
    with pytest.raises(RegraftError, match="regraft port"):
        regraft.match(path, like=path, output=tmp_path / "a.toml")
