"""Every tensor is what real MXNet computed."""

import numpy as np
import onnxruntime
import pytest

import regraft
from tests.mxnet.cases import NAMES, differing, open_case, write_symbol
from tests.torch_source import support


@pytest.mark.parametrize("name", NAMES)
def test_run(answers, name):
    model, inputs, expected = open_case(answers / name)
    assert differing(model.run(inputs, list(expected)), expected) == []
    assert model.inputs.keys() == inputs.keys()


@pytest.mark.parametrize(
    "name", "boxes control_flow creation deformable indexing pools proposals resizing rnn_gluon shapes ssd".split()
)
def test_an_export_whose_sizes_are_all_dynamic(answers, name, tmp_path):
    model, inputs, expected = open_case(answers / name)
    model.save(tmp_path / "net.onnx", {key: [None] * x.ndim for key, x in inputs.items()}, list(expected))
    got = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(list(expected), inputs)
    assert differing(dict(zip(expected, got, strict=True)), expected) == []


@pytest.mark.conformance
def test_pytorch_source(answers, tmp_path):
    wanted = {}
    for name in NAMES:
        model, inputs, wanted[name] = open_case(answers / name)
        shapes = {key: x.shape for key, x in inputs.items()}
        support.export(model, tmp_path / f"{name}.py", inputs, inputs=shapes, outputs=list(wanted[name]))
    support.run_in_torch(tmp_path)
    assert {path.stem: path.read_text()[-300:] for path in tmp_path.glob("*.error")} == {}
    for name, expected in wanted.items():
        got = dict(zip(expected, np.load(tmp_path / f"{name}.out.npz").values(), strict=True))
        assert differing(got, expected) == [], name


def run_one(folder, op, settings, x):
    return regraft.load(write_symbol(folder / "a-symbol.json", ("y", op, ["x"], settings))).run(np.float32(x))[
        "y_output"
    ]


def test_same_pooling_pads_only_at_the_end(tmp_path):
    """MXNet 1.9.1 fails on this. By its definition there are ceil(5 / 2) windows, from cells 0, 2 and 4."""
    settings = {"kernel": (3,), "stride": (2,), "pooling_convention": "same"}
    assert run_one(tmp_path, "Pooling", settings, [[[1, 2, 3, 9, -4]]]).tolist() == [[[3, 9, -4]]]


@pytest.mark.parametrize(("op", "want"), [("_RMinusScalar", -1), ("_GreaterEqualScalar", 1), ("_PowerScalar", 9)])
def test_the_oldest_names(tmp_path, op, want):
    assert run_one(tmp_path, op, {"scalar": 2}, [3]).tolist() == [want]


def test_in_an_old_file_the_axis_minus_one_of_argmax_means_all(tmp_path):
    assert run_one(tmp_path, "argmax", {"axis": -1}, [[1, 2], [7, 3]]).tolist() == [2]


def test_an_empty_tuple_of_axes_means_all_but_in_numpy_none(tmp_path):
    assert run_one(tmp_path, "sum", {"axis": ()}, [1, 2]).tolist() == [3]
    assert run_one(tmp_path, "_np_sum", {"axis": ()}, [1, 2]).tolist() == np.sum([1, 2], axis=()).tolist()


def test_random_numbers_have_their_distribution(tmp_path):
    normal = run_one(tmp_path, "_random_normal_like", {"loc": 5, "scale": 2}, np.zeros(40_000))
    uniform = run_one(tmp_path, "_random_uniform_like", {"low": 3, "high": 5}, np.zeros(40_000))
    assert [normal.mean(), normal.std(), uniform.min(), uniform.max()] == pytest.approx([5, 2, 3, 5], abs=0.1)


def test_batch_norm_on_halves_keeps_its_statistics_in_float32(tmp_path):
    """A variance of a million is infinite in float16."""
    weights = {"gamma": 1, "beta": 0, "mean": 1000, "variance": 1e6}
    np.savez(tmp_path / "w.npz", **{name: np.float32([value]) for name, value in weights.items()})
    layers = ("half", "Cast", ["x"], {"dtype": "float16"}), ("y", "BatchNorm", ["half", *weights], {})
    model = regraft.load(write_symbol(tmp_path / "a.json", *layers), tmp_path / "w.npz")
    np.testing.assert_array_equal(model.run(np.float32([[3000]]))["y_output"], np.float16([[2]]), strict=True)
