"""Reading symbols and `.params` files, and refusing those that cannot be right."""

import json
import re
import shutil

import numpy as np
import pytest

import regraft
from regraft import RegraftError
from regraft.formats.mxnet.symbol import value_of
from tests.mxnet.cases import differing, files, open_case, write_symbol

VALUES = np.arange(12).reshape(4, 3) // 6
X = np.ones((2, 3, 4, 5), np.float32)


@pytest.fixture
def case(answers, tmp_path):
    """A copy to change: convolution, BatchNorm, a dense layer and SoftmaxOutput, written by MXNet 0.9.5."""
    return shutil.copytree(answers / "old_0_9", tmp_path / "a case")


def rewrite(folder, change):
    document = json.loads(files(folder)[0].read_text())
    change(document, {node["name"]: node for node in document["nodes"]})
    files(folder)[0].write_text(json.dumps(document))


def assert_runs(folder):
    model, inputs, expected = open_case(folder)
    assert differing(model.run(inputs, list(expected)), expected) == []


def test_weights_of_every_type_and_storage(answers):
    weights = regraft.load(answers / "weights/named.params").weights
    types = {name: name for name in "float16 float32 float64 int8 uint8 int32 int64".split()}
    types |= dict.fromkeys(["csr", "row_sparse", "arg:twice", "aux:twice"], "float32")
    assert list(weights) == list(types)
    for name, dtype in types.items():
        np.testing.assert_array_equal(weights[name], VALUES.astype(dtype), strict=True)


def test_arrays_with_no_names_no_axes_or_no_values(answers):
    assert list(regraft.load(answers / "weights/unnamed.params").weights) == ["0", "1"]
    weights = regraft.load(answers / "weights/numpy.params").weights
    assert (np.asarray(weights["scalar"]).tolist(), weights["empty"].shape) == (2, (0, 3))


@pytest.mark.parametrize(
    ("text", "value"),
    [("(3L, 2L)", (3, 2)), ("[1,]", (1,)), ("()", ()), ("(None, -1)", (None, -1)), ("true", True), ("2e-05", 2e-5)],
)
def test_a_setting(text, value):
    assert value_of(text) == value


def test_the_form_of_mxnet_0_8(case):
    def age(document, nodes):
        del document["attrs"], nodes["bn"]["inputs"][3:]
        for node in nodes.values():
            node["param"], node["attr"] = node.pop("attr", {}), {"ctx_group": "a", "weight_lr_mult": "0.1"}
            node["op"] = {"_mul_scalar": "_MulScalar", "elemwise_add": "_Plus"}.get(node["op"], node["op"])
        nodes["bn_moving_mean"]["name"], nodes["bn_moving_var"]["name"] = "unread", "unread"

    rewrite(case, age)
    assert_runs(case)


def test_files_as_users_save_them(case):
    symbol, params = files(case)
    (case / "NET-SYMBOL.JSON").write_bytes(b"\xef\xbb\xbf" + symbol.read_bytes().replace(b"\n", b"\r\n"))
    want = regraft.load(params, symbol).run(X)
    params.rename(case / "NET-0000.PARAMS")
    assert differing(regraft.load(case / "NET-SYMBOL.JSON").run(X), want) == []


def test_a_symbol_takes_no_weights_unasked_if_there_are_several_epochs(case):
    shutil.copy(files(case)[1], case / "net-0001.params")
    with pytest.raises(RegraftError, match=r"give the \.params file as well"):
        regraft.load(files(case)[0]).run(X)


def test_weights_in_another_format_and_type(case):
    model, inputs, expected = open_case(case)
    np.savez(case / "w.npz", **{f"arg:{name}": np.asarray(x, np.float64) for name, x in model.weights.items()})
    assert differing(regraft.load(files(case)[0], case / "w.npz").run(inputs, list(expected)), expected) == []


def test_the_input_is_inferred_and_the_label_is_none(case):
    model = regraft.load(*files(case))
    assert {name: spec.shape for name, spec in model.inputs.items()} == {"x": (None, 3, None, None)}
    assert model.outputs == ("softmax_output",)
    np.testing.assert_array_equal(*model.run(X, ["fc", "fc_output"]).values())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[: len(data) // 2], "net-0000.params: the file is truncated"),
        (lambda data: data + bytes(4), "4 bytes follow its last name"),
        (lambda data: data[:16] + b"\xff" * 8 + data[24:], "net-0000.params"),
        (lambda data: data.replace(b"bn_moving_var", b"bn_moving_vax"), r"bn_moving_var\): no value is stored"),
        (lambda data: data.replace(b"arg:", b"arg_").replace(b"aux:", b"aux_"), "none of its weights belongs"),
    ],
)
def test_bad_weights_are_refused(case, change, words):
    files(case)[1].write_bytes(change(files(case)[1].read_bytes()))
    with pytest.raises(RegraftError, match=words):
        regraft.load(*files(case)).run(X)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("conv", {"attr": {"kernel": "(3,3)", "num_filter": "5"}}, r"conv \(Convolution\): a tensor of shape"),
        ("conv", {"attr": {"kernel": "(3,3)", "num_filter": "2", "no_bias": "maybe"}}, "no_bias=maybe"),
        ("conv", {"inputs": [[99, 0]]}, "no node before it"),
        ("conv", {"inputs": None}, "does not have the form"),
        ("bn", {"op": "Custom", "attr": {"op_type": "mine"}}, "(?s)Python operator mine.*--fetch"),
        ("bn", {"op": "_contrib_quantized_batch_norm"}, "not supported"),
    ],
)
def test_a_bad_symbol_is_refused(case, name, changes, words):
    rewrite(case, lambda document, nodes: nodes[name].update(changes))
    with pytest.raises(RegraftError, match=words):
        regraft.load(*files(case)).run(X)


def test_a_cut_symbol_is_refused(case):
    files(case)[0].write_bytes(files(case)[0].read_bytes()[:300])
    with pytest.raises(RegraftError, match=r"net-symbol\.json: its JSON is damaged or truncated"):
        regraft.load(*files(case))


def test_an_image_of_the_wrong_size_names_the_layer(case):
    with pytest.raises(RegraftError, match=r"fc \(FullyConnected\): its weights take 12 values"):
        regraft.load(*files(case)).run(np.ones((1, 3, 9, 9), np.float32))


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([("y", "Dropout", ["x"], {"mode": "always"})], "random at inference"),
        ([("z", "_zeros", [], {"shape": (0, 5)}), ("y", "broadcast_add", ["x", "z"], {})], "cannot be inferred"),
        ([("y", "broadcast_mul", ["x", "scale_weight"], {})], r"scale_weight\): no weights were given"),
    ],
)
def test_what_cannot_be_known_is_refused(tmp_path, layers, words):
    with pytest.raises(RegraftError, match=words):
        regraft.load(write_symbol(tmp_path / "a.json", *layers)).run({"x": X})


def test_nodes_that_share_a_name_stay_apart(tmp_path):
    path = write_symbol(tmp_path / "a.json", *[("x", "_plus_scalar", ["x"], {"scalar": 1})] * 2)
    got = regraft.run(path, input={"x": np.zeros(1, np.float32)}, all=True).outputs
    assert {name: y.item() for name, y in got.items()} == {"x#1_output": 1, "x_output": 2}


def test_a_plugin_defines_a_custom_operator(tmp_path):
    path = write_symbol(tmp_path / "a.json", ("y", "Custom", ["x"], {"op_type": "cap", "limit": 0.5}))
    source = "from regraft import mxnet_op\nmxnet_op('cap')(lambda g, node, x: g.op('Min', x, node.attr('limit')))"
    (tmp_path / "plugin.py").write_text(source)
    np.testing.assert_array_equal(regraft.load(path, plugin=tmp_path / "plugin.py").run(X)["y_output"], X / 2)


@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        (lambda document, nodes: nodes["conv"]["attr"].update(kernel="[3L,3L]", workspace="9"), True),
        (lambda document, nodes: nodes["conv"]["attr"].update(pad="(1,1)"), False),
        (lambda document, nodes: document.update(heads=[[3, 0, 0]]), False),
    ],
)
def test_diff_sees_the_layers(answers, case, change, is_same):
    rewrite(case, change)
    assert regraft.diff(files(answers / "old_0_9")[0], files(case)[0]).same is is_same


def test_batch_pairs_each_epoch_with_its_symbol(answers, tmp_path):
    zoo = tmp_path / "zoo"
    zoo.mkdir()
    for prefix, name, epochs in (("net", "old_0_9", (1, 20)), ("net-1", "convolutions", (0,))):
        shutil.copy(files(answers / name)[0], zoo / f"{prefix}-symbol.json")
        for epoch in epochs:
            shutil.copy(files(answers / name)[1], zoo / f"{prefix}-{epoch:04}.params")
    regraft.batch(zoo, output=tmp_path / "out", to="onnx", jobs=1)
    made = {path.stem: regraft.load(path).outputs for path in (tmp_path / "out").glob("*.onnx")}
    assert made.keys() == {"net-0001", "net-0020", "net-1-0000"}
    assert made["net-0020"] == ("softmax_output",) and re.match("convolution", made["net-1-0000"][0])
