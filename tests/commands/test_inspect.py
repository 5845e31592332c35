import json

import numpy as np
import onnx
import pytest

import regraft
from regraft.core.optimiser_state import is_optimiser_state
from tests.models import dense


def test_a_graph(cli, tmp_path):
    graph = json.loads(cli("inspect", dense(tmp_path / "m.onnx"), "--json").stdout)["graph"]
    assert graph["runnable"] and graph["ops"] == {"MatMul": 1, "Relu": 1}
    assert graph["inputs"] == {"x": {"shape": [None, 3], "dtype": "float32"}}
    assert graph["layers"][0] == {"name": "h_node", "type": "MatMul", "shape": [None, 400], "parameters": 1200}


def test_a_graph_that_cannot_run_says_why_and_a_cut_avoids_it(cli, tmp_path):
    model = onnx.load(dense(tmp_path / "m.onnx"))
    model.graph.node[1].op_type, model.graph.node[1].domain = "Mystery", "lab"
    model.opset_import.add(domain="lab", version=1)
    onnx.save(model, tmp_path / "m.onnx")
    assert "Mystery (y_node): a custom op" in cli("inspect", tmp_path / "m.onnx").stdout
    assert regraft.inspect(tmp_path / "m.onnx", fetch="h").graph.runnable


def test_totals_statistics_and_values(cli, tmp_path):
    np.savez(tmp_path / "w.npz", **{"w": np.float32([1, 3, np.nan]), "w/Adam": np.zeros(3), "a\x1b[2J\nb": np.int8(1)})
    lines = [line.split() for line in cli("inspect", tmp_path / "w.npz", "--stats").stdout.splitlines()]
    assert ["weights", "2", "tensors,", "4", "values,", "13", "B"] in lines
    assert ["w", "float32", "(3)", "1", "3", "2", "1", "1", "0"] in lines
    assert [lines[-2][-1], lines[-1][0]] == ["optimiser", "a\\x1b[2J\\nb"]
    assert "[ 1.  3. nan]" in cli("inspect", tmp_path / "w.npz", "--tensor", "w").stdout
    assert "did you mean w/Adam" in cli("inspect", tmp_path / "w.npz", "--tensor", "w/adam", status=2).stderr


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("conv/weights/Adam_1", True),
        ("beta1_power", True),
        ("net/kernel/.OPTIMIZER_SLOT/opt/m/.ATTRIBUTES/VARIABLE_VALUE", True),
        ("optimizer_weights/Adam/dense/kernel/m:0", True),
        ("optimizer_state_dict.state.0.exp_avg", True),
        ("bn/moving_mean", False),
        ("Adam/kernel", False),
        ("bn/beta", False),
    ],
)
def test_optimiser_state(name, expected):
    assert is_optimiser_state(name) == expected


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><html></html>", "web page"),
        (b"\x1f\x8b\x08" + bytes(20), "unpack"),
        (b"Not Found", "not a model"),
    ],
)
def test_what_stands_in_for_a_model_is_named(cli, tmp_path, content, said):
    (tmp_path / "model.bin").write_bytes(content)
    message = cli("inspect", tmp_path / "model.bin", status=2).stderr
    assert said in message and "model.bin" in message
