"""Files that real ND4J wrote."""

import json

import numpy as np
import onnx
import pytest

import regraft
from regraft.formats.samediff.schema import op_hash
from tests.samediff.helpers import assert_agree, cases, unpack


@pytest.mark.parametrize("case", cases("api", "importer", "mapper"))
def test_runs_as_the_real_framework(case, tmp_path):
    path, inputs, want = unpack(case, tmp_path)
    assert_agree(regraft.load(path).run(inputs, list(want)), want)


@pytest.mark.parametrize("case", ["importer-cnn", "mapper-nested-loops", "mapper-tensor-arrays"])
def test_converts_to_onnx(case, tmp_path):
    path, inputs, want = unpack(case, tmp_path)
    regraft.load(path).save(tmp_path / "out.onnx", outputs=list(want))
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert_agree(regraft.load(tmp_path / "out.onnx").run(inputs), want)


def test_weights_are_those_of_the_frozen_graph(tmp_path):
    frozen, imported = (regraft.load(unpack(case, tmp_path)[0]).weights for case in ("frozen-cnn", "importer-cnn"))
    for name in ("Conv2D/filter", "BiasAdd/bias"):
        np.testing.assert_array_equal(imported[name], np.asarray(frozen[name]), strict=True)


def test_tells_its_inputs_and_outputs(tmp_path):
    model = regraft.load(unpack("importer-cnn", tmp_path)[0])
    assert model.format == "samediff"
    assert {name: port.shape for name, port in model.inputs.items()} == {"input_0": (2, 8, 9, 3)}
    assert model.outputs == ("probabilities",)


def test_an_inner_variable_can_be_fed(tmp_path):
    path, _, want = unpack("importer-cnn", tmp_path)
    got = regraft.load(path).run({"concat": want["concat"]}, ["probabilities:0"])
    assert_agree(got, {"probabilities:0": want["probabilities"]})


def test_the_sanity_run_is_the_same_as_on_the_frozen_graph(cli, tmp_path):
    frozen, imported = (unpack(case, tmp_path)[0] for case in ("frozen-cnn", "importer-cnn"))
    for path in (frozen, imported):
        cli("run", path, "--fill", "zeros", "--top", "1", "--profile", "--all", "-o", f"{path}.npz")
    want = np.load(f"{frozen}.npz")
    assert_agree(np.load(f"{imported}.npz"), {name: want[name] for name in ("Relu6", "MaxPool", "probabilities")})


def test_an_unknown_op_is_named_and_a_plugin_can_define_it(cli, tmp_path):
    path, inputs, _ = unpack("api-atan2", tmp_path)
    hashed = op_hash("tf_atan2").to_bytes(8, "little", signed=True)
    path.write_bytes(path.read_bytes().replace(hashed, bytes(8)).replace(b"tf_atan2", b"my_minus"))
    assert "my_minus" in cli("run", path, "--fill", "ones", status=2).stderr
    assert "my_minus" in json.dumps(json.loads(cli("inspect", path, "--json").stdout))
    plugin = tmp_path / "minus.py"
    plugin.write_text("import regraft\nregraft.samediff_op('my_minus')(lambda g, node, a, b: g.op('Sub', a, b))\n")
    (got,) = regraft.load(path, plugin=plugin).run(inputs).values()
    np.testing.assert_array_equal(got, inputs["x0"] - inputs["x1"])
