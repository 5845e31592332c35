import json
import math
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import regraft
from tests.models import save_onnx
from tests.samediff.helpers import cases, unpack


def compare(folder, a, b, **options):
    np.savez(folder / "a.npz", **a)
    save_file(b, folder / "b.safetensors")
    return regraft.diff(folder / "a.npz", folder / "b.safetensors", **options)


@pytest.mark.parametrize(
    ("a", "b", "options", "status", "error"),
    [
        pytest.param([1.0, np.nan, np.inf], [1.0, np.nan, np.inf], {}, "equal", 0, id="nan-on-both-sides"),
        pytest.param([1.0, 2.0], [1.0, np.nan], {"tolerance": 9}, "values", math.inf, id="nan-on-one-side"),
        pytest.param([np.inf, 2.0], [np.inf, 4.0], {"tolerance": 0.5}, "values", 2, id="infinity-is-no-scale"),
        pytest.param([2**62], [2**62 + 1], {}, "values", 1, id="beyond-float64"),
        pytest.param(np.uint8([3]), np.uint8([5]), {}, "values", 2, id="unsigned"),
        pytest.param([8.0, 1.0], [8.0, 1.5], {"tolerance": 1 / 16}, "close", 0.5, id="relative-to-the-largest"),
        pytest.param([8.0, 1.0], [8.0, 1.5], {"tolerance": 1 / 17}, "values", 0.5, id="just-outside"),
        pytest.param([0.0], [0.5], {"atol": 0.5}, "close", 0.5, id="absolute"),
        pytest.param([1.0], np.float16([1]), {}, "dtype", 0, id="dtype"),
        pytest.param([1.0], np.float16([1]), {"tolerance": 1e-3}, "close", 0, id="dtype-with-tolerance"),
        pytest.param([[1.0, 2.0]], [[1.0], [2.0]], {}, "shape", None, id="shape"),
    ],
)
def test_one_tensor(tmp_path, a, b, options, status, error):
    result = compare(tmp_path, {"w": np.array(a)}, {"w": np.array(b)}, **options)
    assert (result.tensors[0].status, result.tensors[0].error) == (status, error)
    assert result.same == (status in ("equal", "close"))


def test_a_difference_in_the_last_chunk_of_tensors_of_unequal_widths(tmp_path):
    a = np.arange(700_000, dtype=np.float64)
    b = a.astype(np.float32)
    b[-1] += 3
    assert compare(tmp_path, {"w": a}, {"w": b}).largest_error == 3


def test_exit_status_and_names_on_one_side(cli, tmp_path):
    compare(tmp_path, {"w": np.ones(2), "left": np.ones(1)}, {"w": np.ones(2), "right": np.ones(1)})
    a, b = tmp_path / "a.npz", tmp_path / "b.safetensors"
    document = json.loads(cli("diff", a, b, "--json", status=1).stdout)
    assert (document["same"], document["only_in_a"], document["only_in_b"]) == (False, ["left"], ["right"])
    assert "2 on one side only" in cli("diff", a, b, status=1).stdout
    assert cli("diff", a, a).stdout == "same: 2 tensors, all equal\n"


def test_a_reader_that_has_gone_does_not_make_a_difference(tmp_path):
    np.savez(tmp_path / "w.npz", w=np.ones(2))
    command = [sys.executable, "-m", "regraft", "diff", tmp_path / "w.npz", tmp_path / "w.npz"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_what_was_not_compared_is_noted(tmp_path):
    np.save(tmp_path / "a.npy", {"w": np.ones(2), "epoch": None})
    np.savez(tmp_path / "b.npz", w=np.ones(2))
    result = regraft.diff(tmp_path / "a.npy", tmp_path / "b.npz")
    (note,) = result.notes
    assert result.same and "a.npy" in note and "epoch" in note


def test_metadata_is_compared_where_both_formats_have_it(cli, tmp_path):
    a, b, plain = tmp_path / "a.safetensors", tmp_path / "b.safetensors", tmp_path / "c.npz"
    save_file({"w": np.ones(2)}, a, {"lora_alpha": "32"})
    save_file({"w": np.ones(2)}, b, {"lora_alpha": "4"})
    np.savez(plain, w=np.ones(2))
    assert "metadata lora_alpha" in cli("diff", a, b, status=1).stdout
    assert regraft.diff(a, plain) and not regraft.diff(a, b)


def test_plain_values_are_compared(tmp_path):
    for name, rate in (("a.npy", 0.1), ("b.npy", 0.2)):
        np.save(tmp_path / name, {"w": np.ones(2), "settings": {"rate": rate, "depth": 3}})
    (pair,) = regraft.diff(tmp_path / "a.npy", tmp_path / "b.npy").values
    assert (pair.name, pair.a, pair.b) == ("settings/rate", "0.1", "0.2")


def onnx_model(path, text):
    return save_onnx(path, f"g (float[2] x) => (float[2] y) {{ h = Mul(x, w)\n y = {text} }}", {"w": np.ones(2, "f")})


def caffe_model(path, text):
    path.write_text(f'input: "x" input_shape {{ dim: 2 }} layer {{ name: "y" bottom: "x" top: "y" {text} }}')
    return path


def tensorflow_model(path, text):
    source = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
    path.write_text(f'{source}\nnode {{ name: "y" input: "x" {text} }}')
    return path


LEAKY = 'op: "LeakyRelu" attr {{ key: "alpha" value {{ f: {} }} }}'
TRAINING = 'type: "Dropout" include {{ phase: TRAIN }} dropout_param {{ dropout_ratio: {} }}'
UNCALLED = 'op: "Relu" }} library {{ function {{ signature {{ name: "f_{}" }} node_def {{ name: "n" op: "{}" }} }}'


@pytest.mark.parametrize(
    ("save", "a", "b", "part"),
    [
        (onnx_model, "Relu(h)", "Tanh(h)", "op"),
        (onnx_model, "Elu<alpha = 1.0>(h)", "Elu<alpha = 2.0>(h)", "alpha"),
        (onnx_model, "Sub(h, x)", "Sub(x, h)", "inputs"),
        (caffe_model, 'type: "ReLU"', 'type: "TanH"', "op"),
        (caffe_model, 'type: "ELU"', 'type: "ELU" elu_param { alpha: 2 }', "elu_param.alpha"),
        (caffe_model, TRAINING.format(0.5), TRAINING.format(0.25), "dropout_param.dropout_ratio"),
        (tensorflow_model, 'op: "Relu"', 'op: "Tanh"', "op"),
        (tensorflow_model, LEAKY.format(0.5), LEAKY.format(0.25), "alpha"),
        (tensorflow_model, UNCALLED.format(7, "NoOp"), UNCALLED.format(12, "Abort"), "op"),
    ],
)
def test_the_layers_that_differ_are_listed(cli, tmp_path, save, a, b, part):
    first, twin, second = (save(tmp_path / name, text) for name, text in {"a": a, "twin": a, "b": b}.items())
    assert regraft.diff(first, twin)
    assert [pair.part for pair in regraft.diff(first, second).layers] == [part]
    assert "different: 1 layer" in cli("diff", first, second, status=1).stdout


def test_real_graphs_are_the_same_as_themselves(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "tensorflow/fixtures/saved_models_2.zip") as archive:
        archive.extractall(tmp_path)
    for model in (tmp_path / "keras_model/model", unpack(cases("api")[0], tmp_path)[0]):
        assert regraft.diff(model, model)


def test_weights_against_a_graph_are_weights_alone(tmp_path):
    np.savez(tmp_path / "w.npz", w=np.ones(2, "f"))
    assert regraft.diff(onnx_model(tmp_path / "a.onnx", "Relu(h)"), tmp_path / "w.npz")


def test_graphs_of_two_frameworks_are_never_the_same(cli, tmp_path):
    a, b = caffe_model(tmp_path / "a", 'type: "ReLU"'), tensorflow_model(tmp_path / "b", 'op: "Tanh"')
    assert "regraft verify" in cli("diff", a, b, status=2).stderr
