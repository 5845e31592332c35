"""The library as it is used at a prompt."""

import html
import inspect

import numpy as np
import pytest

import regraft
from regraft import RegraftError
from tests.models import W, dense, save_onnx

X = np.eye(3, dtype=np.float32)


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return regraft.load(dense(tmp_path / "a.onnx"))


def test_a_model_stands_wherever_its_paths_do(model):
    np.testing.assert_allclose(regraft.run(model, input=X).outputs["y"], np.maximum(W, 0))
    assert regraft.inspect(model).tensors[0].shape == W.shape
    regraft.convert(model, like=model, output="a.npz")
    assert regraft.diff(model, "a.npz") and regraft.verify(model, against=model)
    assert regraft.match(model, like=model, output="port.toml").pairs[0].sources == ("w",)


def test_a_dict_of_arrays_is_a_model(model):
    assert regraft.diff({"w": W}, model) and regraft.diff(model.weights, model)
    with pytest.raises(RegraftError, match="does not fit the target"):
        regraft.convert(model, like={"w": W.T}, output="a.npz")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: regraft.inspect(3), "a model is given as .* not as int"),
        (lambda model: regraft.run(X), "not as ndarray"),
        (lambda model: regraft.diff({"w": "text"}, model), "w is a str"),
        (lambda model: regraft.convert(model, output=None), "a path is wanted"),
        (lambda model: regraft.batch(model, output="out"), "a path is wanted"),
        (lambda model: regraft.run(model, pin={"x": X}), "already open"),
    ],
)
def test_a_wrong_type_is_refused_with_what_is_wanted(model, call, words):
    with pytest.raises(RegraftError, match=words):
        call(model)


def test_layers_and_completion(model):
    assert [(layer.type, layer.shape) for layer in model.layers] == [("MatMul", (None, 400)), ("Relu", (None, 400))]
    assert model.weights._ipython_key_completions_() == ["w"]


def chain(path, depth, offset):
    names = [f"<b>&{'long/' * 30}{'abc'[k % 3] * k}" for k in range(depth)]
    nodes = " ".join(f'h{k + 1} = MatMul(h{k}, "{name}")' for k, name in enumerate(names))
    weights = {name: X + np.roll(X, 1, 0) * offset for name in names}
    return save_onnx(path, f"g (float[N,3] h0) => (float[N,3] h{depth}) {{ {nodes} }}", weights)


def test_results_print_briefly_and_show_names_as_text(tmp_path):
    a, b = chain(tmp_path / "a.onnx", 40, 0.01), chain(tmp_path / "b.onnx", 40, 0.02)
    naming = [regraft.inspect(a), regraft.diff(a, b), regraft.convert(a, output=tmp_path / "a.npz", dry_run=True)]
    naming.append(regraft.match(a, like=b, output=tmp_path / "port.toml"))
    for result in [*naming, regraft.run(a, fill="ones", all=True), regraft.verify(a, against=a), regraft.recipes()]:
        assert 0 < len(repr(result)) < 2000
        assert "<table>" in result._repr_html_() and "<b>" not in result._repr_html_()
    assert all("<b>&" in html.unescape(result._repr_html_()) for result in naming)


@pytest.mark.parametrize("name", [name for name in regraft.__all__ if inspect.isfunction(getattr(regraft, name))])
def test_a_docstring_gives_every_option(name):
    function = getattr(regraft, name)
    words = set(function.__doc__.replace("`", " ").replace(",", " ").split())
    assert not inspect.signature(function).parameters.keys() - {"loading", "paths"} - words


def test_every_result_has_a_summary():
    results = [kind for name in regraft.__all__ if hasattr(kind := getattr(regraft, name), "to_dict")]
    assert results and all("summary" in vars(kind) for kind in results)
