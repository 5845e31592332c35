"""The library as it is used at a prompt."""

import html
import inspect
import zipfile

import numpy as np
import pytest

import regraft
from regraft import RegraftError
from regraft.api.demo import FOLDER
from regraft.api.opened_model import Loading
from tests.models import W, dense, save_onnx
from tools import oracles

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
        (lambda model: regraft.run(model, inputs=X), "run has no option inputs\n  did you mean input"),
        (lambda model: model.save("b.onnx", fold="false"), "fold takes True or False"),
        (lambda model: regraft.run(model, input=X, top="5"), "top takes a whole number"),
        (lambda model: regraft.diff(model, model, keep=[1]), "a name is text"),
        (lambda model: model.save("b.npz", rename={"w": 1}), "must be text"),
        (lambda model: model.save("b.npz", dtype=16), "dtype takes a type"),
        (lambda model: regraft.diff({"w": np.array([None])}, model), "array of objects"),
    ],
)
def test_a_wrong_type_is_refused_with_what_is_wanted(model, call, words):
    with pytest.raises(RegraftError, match=words):
        call(model)


OPTIONS = [
    (name, option)
    for name in ("load", "inspect", "run", "convert", "inflate", "match", "verify", "diff", "batch")
    for option in [
        *inspect.signature(getattr(regraft, name)).parameters,
        *(Loading.__annotations__ if name == "load" else ()),
    ]
    if option not in ("paths", "loading", "a", "b", "stage", "plugin")  # the last two take a dict for its keys
]


@pytest.mark.parametrize("value", [object(), {"nothing": object()}, [[1], 2]], ids=["object", "dict", "list"])
def test_every_option_refuses_a_value_of_no_use(model, value):
    needed = {
        "run": {"fill": "ones"},
        "convert": {"output": "b.onnx"},
        "inflate": {"output": "b.npz"},
        "match": {"output": "b.toml", "like": model},
        "verify": {"against": model},
        "batch": {"output": "out", "to": "npz"},
    }
    for name, option in OPTIONS:
        with pytest.raises(RegraftError):
            getattr(regraft, name)(*["a.onnx"] * (1 + (name == "diff")), **needed.get(name, {}) | {option: value})


WITH_PYTORCH = """
import regraft, torch
model, x = regraft.load("a.onnx"), torch.eye(3, dtype=torch.bfloat16, requires_grad=True)
print(model.run(x)["y"].max(), regraft.run(model, input=x).outputs["y"].max())
model.save("a.pt", dtype=torch.float16)
print(torch.load("a.pt")["w"].dtype)
"""


@pytest.mark.conformance
def test_pytorch_s_tensors_and_dtypes_are_taken(model, tmp_path):
    (tmp_path / "script.py").write_text(WITH_PYTORCH)
    assert oracles.run("torch", "script.py").split() == [str(W.max()), str(W.max()), "torch.float16"]


def test_a_missing_file_is_named_by_its_path_in_the_archive(model):
    with zipfile.ZipFile("zoo.zip", "w") as archive:
        archive.write("a.onnx")
    with pytest.raises(RegraftError, match=r"^zoo\.zip.b\.onnx: no such file"):
        regraft.load("zoo.zip/b.onnx")


def test_a_list_of_paths_is_one_model():
    assert regraft.load([FOLDER / "deploy.prototxt", FOLDER / "digits.caffemodel"]).outputs == ("prob",)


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
