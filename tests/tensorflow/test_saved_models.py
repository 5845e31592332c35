"""Which graph, signature or traced function is meant. The answers are TensorFlow's: see make_saved_models.py."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import regraft
from regraft.core.source import Selection
from regraft.formats import open_model
from tests.tensorflow.graphs import assert_same, constant, node, placeholder, write


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("saved models")
    for version in "12":
        with zipfile.ZipFile(Path(__file__).parent / "fixtures" / f"saved_models_{version}.zip") as archive:
            archive.extractall(root)
    return root


@pytest.mark.parametrize(
    ("path", "call", "options"),
    [
        ("hub_module/model", "plain", {}),
        ("hub_module/model/tfhub_module.pb", "plain", {}),
        ("hub_module/model", "train", {"stage": "train"}),
        ("several_signatures/model", "predict", {"signature": "predict"}),
        ("quantised_nodes/model", "plain", {}),
        ("traced_for_training_first/model", "plain", {}),
        ("traced_for_training_first/model", "plain", {"signature": "__call__"}),
        ("traced_for_training_first/model", "train", {"signature": "__call__/1"}),
        ("nested/model", "plain", {}),
        ("several_functions/model", "encode", {"signature": "encode"}),
        ("keras_model/model", "plain", {}),
        ("table/model", "plain", {}),
    ],
)
def test_gives_tensorflows_answer(models, path, call, options):
    inputs, expected = (dict(np.load(models / Path(path).parts[0] / f"{call}.{end}.npz")) for end in ("in", "out"))
    assert_same(regraft.load(models / path, **options).run(inputs), expected)


@pytest.mark.parametrize(
    ("name", "choices"), [("several_signatures", "encode.*predict"), ("several_functions", "decode.*encode")]
)
def test_a_choice_is_not_guessed(models, name, choices, tmp_path):
    for fetch in (None, "y"):
        with pytest.raises(regraft.RegraftError, match=f"(?s){choices}"):
            regraft.convert(models / name / "model", output=tmp_path / "net.onnx", fetch=fetch)
    assert not list(tmp_path.iterdir())
    assert "--signature encode" in " ".join(regraft.inspect(models / name / "model").graph.problem)


def test_weights_and_nodes_need_no_signature(models, tmp_path):
    folder = models / "several_signatures"
    regraft.convert(folder / "model", output=tmp_path / "weights.npz")
    assert list(np.load(tmp_path / "weights.npz")) == ["w"]
    y = regraft.load(folder / "model").run(dict(np.load(folder / "encode.in.npz")), "sum")["sum"]
    np.testing.assert_array_equal(y, np.load(folder / "encode.out.npz")["y"])


def test_a_meta_graph_is_not_guessed(tmp_path):
    graph = placeholder("x", 1) + node("y", "Neg", "x")
    metas = (f'meta_graphs {{ meta_info_def {{ tags: "{tag}" }} graph_def {{ {graph} }} }}' for tag in ("a", "b"))
    (tmp_path / "saved_model.pbtxt").write_text("".join(metas))
    with pytest.raises(regraft.RegraftError, match="--stage a, --stage b"):
        regraft.load(tmp_path).run({"x": [1]}, "y")
    assert regraft.load(tmp_path, stage="b").run({"x": [1]}, "y")["y"] == -1


def test_the_init_op_and_the_assets_are_read(models):
    folder = models / "several_signatures/model"
    source = open_model([folder], Selection())
    assert source.network.init == ("init_all_tables",)
    assert list(source.network.assets.values()) == [folder / "assets/words.txt"]
    assert folder / "assets/words.txt" in source.files


def test_an_asset_outside_its_folder_is_refused(models, tmp_path):
    file = shutil.copytree(models / "several_signatures/model", tmp_path / "model") / "saved_model.pbtxt"
    file.write_text(file.read_text().replace(r'\twords.txt"', r'\t../ws.txt"'))
    with pytest.raises(regraft.RegraftError, match="does not lie in"):
        regraft.load(file)


def convolution(folder, *declared):
    ones = "list { i: 1 i: 1 i: 1 i: 1 }"
    conv = node("y", "Conv2D", "x", "w", strides=ones, padding='s: "SAME"')
    return regraft.load(write(folder, placeholder("x", *declared), constant("w", 1, 1, 1, 3, 8), conv))


@pytest.mark.parametrize("declared", [(1, 12, 12, 3), (-1, -1, -1, -1)])
def test_a_shape_does_not_make_a_convolution_grouped(declared, tmp_path):
    model = convolution(tmp_path, *declared)
    with pytest.raises(regraft.RegraftError, match="4 groups, and not 1"):
        model.save(tmp_path / "net.onnx", inputs={"x": (1, 3, 12, 12)})
    with pytest.raises(regraft.RegraftError):
        model.run({"x": np.ones((1, 3, 12, 12))})


def test_a_grouped_convolution_takes_another_image_size(tmp_path):
    convolution(tmp_path, 1, 12, 12, 6).save(tmp_path / "net.onnx", inputs={"x": (2, 5, 4, 6)})
    y = regraft.load(tmp_path / "net.onnx").run({"x": np.ones((2, 5, 4, 6))})["y"]
    np.testing.assert_array_equal(y, np.full((2, 5, 4, 8), 3))


def test_diff_sees_a_signature_that_was_not_chosen(models, tmp_path):
    original = models / "several_signatures/model"
    changed = shutil.copytree(original, tmp_path / "model")
    text = (changed / "saved_model.pbtxt").read_text()
    (changed / "saved_model.pbtxt").write_text(text.replace('name: "sum:0"', 'name: "x:0"'))
    assert [pair.part for pair in regraft.diff(original, changed).layers] == ["encode output y"]
