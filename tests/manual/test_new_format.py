"""The format that the manual shows works in every command, once it is listed."""

import re
import sys

import numpy as np
import pytest

import regraft
from regraft import formats
from tests.manual.stand_ins import ROOT, first_block

PAGE = (ROOT / "docs/contributing/extending.md").read_text("utf-8")
X = np.float32([[1, 0.5]])


@pytest.fixture
def model(tmp_path, monkeypatch):
    (tmp_path / "formats/tiny").mkdir(parents=True)
    for name, code in re.findall(r"```python\n# (formats/tiny/\S+)\n(.*?)```", PAGE, re.DOTALL):
        (tmp_path / name).write_text(code)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path / "formats")])
    monkeypatch.setattr(formats, "FOLDERS", ("tiny", *formats.FOLDERS))
    (tmp_path / "net.tiny").write_text(first_block(PAGE, "json"))
    yield tmp_path / "net.tiny"
    for name in [name for name in sys.modules if name.startswith("regraft.formats.tiny")]:
        del sys.modules[name]


def changed(model, old, new):
    other = model.with_name("other.tiny")
    other.write_text(model.read_text().replace(old, new))
    return other


def test_it_runs_converts_and_verifies(model):
    outputs = regraft.run(model, input=X, fetch=["fc", "y"]).outputs
    assert {name: y.tolist() for name, y in outputs.items()} == {"fc": [[2.5, -4]], "y": [[2.5, 0]]}
    converted = regraft.convert(model, output=model.with_suffix(".onnx")).files[0]
    assert regraft.run(converted, input=X).outputs["y"].tolist() == [[2.5, 0]]
    assert regraft.verify(model, against=converted).agrees


def test_its_layers_are_compared(model):
    assert [layer.name for layer in regraft.diff(model, changed(model, "relu", "tanh")).layers] == ["y"]


def test_an_attribute_that_it_does_not_read_is_refused(model):
    with pytest.raises(regraft.RegraftError, match="slope"):
        regraft.run(changed(model, '"relu"', '"relu", "slope": 0.1'), input=X)


def test_a_plugin_adds_to_its_ops(model):
    other, plugin = changed(model, '"Dense"', '"Swap"'), model.with_name("plugin.py")
    other.write_text(other.read_text().replace("fc/kernel", "unused"))
    plugin.write_text('import regraft\nregraft.tiny_op("Swap")(lambda g, node, x: g.op("Gather", x, [1, 0], axis=1))')
    assert regraft.run(other, input=X, plugin=plugin).outputs["y"].tolist() == [[0.5, 1]]


def test_it_is_named_among_the_formats_that_are_read(model):
    with pytest.raises(regraft.RegraftError, match=r"it reads .*, Tiny"):
        regraft.load(changed(model, "tiny", "huge"))
