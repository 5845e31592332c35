"""Ways around a layer that regraft lacks. The plugin is the one in the manual."""

import re
from pathlib import Path

import numpy as np
import pytest

import regraft
from tests.caffe.fixtures.nets import layer

MANUAL = Path(__file__).parents[2] / "docs/formats/caffe.md"
X = np.array([[[[-4, 1]], [[2, 8]]]], np.float32)
PYTHON = layer("Python", "x", "y", """python_param { module: "my_layers" layer: "Cap" param_str: "{'limit': 1.5}" }""")


@pytest.fixture
def plugin(tmp_path):
    (source,) = re.findall(r"```python\n(# my_layers.py.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "my_layers.py").write_text(source)
    return tmp_path / "my_layers.py"


def test_a_python_layer(files, plugin):
    got = regraft.load(*files({"x": X}, PYTHON), plugin=plugin).run({"x": X})["y"]
    np.testing.assert_array_equal(got, np.minimum(X, 1.5))


@pytest.mark.parametrize(("settings", "strength"), [("gain_param { strength: .5f }", 0.5), ("", 1)])
def test_an_unknown_type_with_settings_and_a_blob(files, plugin, settings, strength):
    paths = files({"x": X}, layer("Gain", "x", "y", settings), y=[[3, 5]])
    got = regraft.load(*paths, plugin=plugin).run({"x": X})["y"]
    np.testing.assert_array_equal(got, X * np.reshape([3, 5], (2, 1, 1)) * strength)


def test_a_plugin_replaces_a_built_in_layer_and_reads_its_unknown_fields(files, plugin):
    plugin.write_text(
        "from regraft import caffe_layer\n"
        "caffe_layer('ReLU')(lambda g, layer, x: g.op('Clip', x, *layer.relu_param.bounds))"
    )
    paths = files({"x": X}, layer("ReLU", "x", "y", "relu_param { bounds: [0, 2] }"))
    np.testing.assert_array_equal(regraft.load(*paths, plugin=plugin).run({"x": X})["y"], np.clip(X, 0, 2))


def test_a_fault_in_a_plugin_is_shown_with_its_line(files, plugin):
    paths = files({"x": X}, PYTHON.replace("limit", "other"))
    with pytest.raises(regraft.RegraftError, match=r"(?s)y \(Python\).*my_layers.py, line \d+.*KeyError"):
        regraft.load(*paths, plugin=plugin).run({"x": X})


@pytest.mark.parametrize("indent", ["", "    "], ids=["on loading", "in the layer"])
def test_a_plugin_cannot_choose_the_exit_status(files, tmp_path, indent):
    head = 'import sys\nfrom regraft import caffe_layer\n@caffe_layer("Python")\ndef layer(g, layer, x):\n    pass\n'
    (plugin := tmp_path / "exits.py").write_text(f"{head}{indent}sys.exit(0)\n")
    with pytest.raises(regraft.RegraftError, match=r"(?s)exits.py, line 6.*SystemExit"):
        regraft.load(*files({"x": X}, PYTHON), plugin=plugin).run({"x": X})


def test_running_up_to_a_layer_and_on_from_it(files):
    model = regraft.load(*files({"in": X}, layer("AbsVal", "in", "x") + PYTHON + layer("ReLU", "y", "out")))
    np.testing.assert_array_equal(model.run({"in": X}, "x")["x"], abs(X))
    np.testing.assert_array_equal(model.run({"y": X})["out"], np.maximum(X, 0))
