"""Reading Torch7 files, the classes that only a GPU or an old Torch could save, and each command."""

import numpy as np
import pytest
from PIL import Image

import regraft
from regraft import RegraftError
from tests.torch7.support import Object, arrays, assert_close, files, saved, write

X = np.arange(-4, 4, dtype=np.float32).reshape(1, 2, 2, 2)
ONES = np.ones(2)
POINT = {"kW": 1, "kH": 1, "dW": 1, "dH": 1}


def sequence(*modules):
    return Object("nn.Sequential", *modules)


def scaling(factor, **fields):
    return Object("nn.MulConstant", constant_scalar=factor, **fields)


def pointwise(kind="nn.SpatialConvolution", **fields):
    return Object(kind, **POINT, nInputPlane=2, nOutputPlane=2, **{"weight": np.eye(2) * 3} | fields)


def result(folder, root, given=X, **loading):
    return regraft.load(write(folder / "net.t7", root), **loading).run(given)["output"]


def listed(model):
    return {name: (tensor.dtype.name, tensor.numpy().tolist()) for name, tensor in model.weights.items()}


@pytest.mark.parametrize("name", ["tensors", "tensors-ascii"])
def test_a_plain_table_is_weights(tmp_path, name):
    assert listed(regraft.load(saved(tmp_path, name))) == {
        "a.1": ("float32", [[1, 4], [2, 5], [3, 6]]),
        "a.2": ("float32", [4, 5, 6]),
        "bytes": ("uint8", [10, 13]),
        "long": ("int64", [-1]),
    }


def test_a_checkpoint_names_its_model_without_a_prefix(tmp_path):
    layer = pointwise(gradWeight=ONES, finput=ONES, output=ONES, gain=ONES, gradGain=ONES)
    loss = Object("nn.MSECriterion", gradInput=ONES)
    path = write(
        tmp_path / "ckpt.net", {"model": sequence(layer), "state": {"m": ONES}, "epoch": 3, "hook": len, "loss": loss}
    )
    model = regraft.load(path)
    assert list(model.weights) == ["1.weight", "1.gain", "state.m"]
    assert_close(model.run(X, ["1"]), {"1": X * 3})
    assert "epoch" in " ".join(regraft.convert(path, output=tmp_path / "out.npz").notes)


def test_a_normalised_weight_is_listed_as_its_parts(tmp_path):
    assert regraft.load(saved(tmp_path, "dense-rows")).weights.keys() >= {"3.v", "3.g", "4.v", "4.g", "12.diagCov"}


def test_a_connection_table_is_written_as_samediff(tmp_path):
    regraft.convert(saved(tmp_path, "full-map"), output=tmp_path / "a.fb", shape={"input": (3, 2, 3)})
    assert_close(regraft.load(tmp_path / "a.fb").run(arrays("full-map", "input")), arrays("full-map", "output"))


def test_one_of_several_networks_is_chosen_by_its_key(tmp_path):
    root = {"G": scaling(2), "D": scaling(3)}
    np.testing.assert_array_equal(result(tmp_path, root, signature="D"), X * 3)
    with pytest.raises(RegraftError, match="--signature: G, D"):
        result(tmp_path, root)


@pytest.mark.parametrize(
    ("root", "want"),
    [
        pytest.param(pointwise("cudnn.SpatialConvolution", groups=2, weight=np.array([2, 2])), X * 2, id="groups"),
        pytest.param(Object("cudnn.SpatialAveragePooling", kW=2, kH=2), X.mean((2, 3), keepdims=True), id="cudnn-mean"),
        pytest.param(Object("nn.SpatialAveragePooling", kW=2, kH=2), X.sum((2, 3), keepdims=True), id="oldest-sum"),
        pytest.param(Object("cudnn.SoftMax"), np.exp(X) / np.exp(X).sum(), id="cudnn-softmax-of-a-sample"),
        pytest.param(Object("cudnn.SpatialSoftMax"), np.exp(X) / np.exp(X).sum(1), id="cudnn-softmax-of-channels"),
        pytest.param(Object("cudnn.ClippedReLU", ceiling=2), X.clip(0, 2), id="clipped"),
        pytest.param(Object("nn.DataParallelTable", scaling(2), scaling(2)), X * 2, id="replicas"),
        pytest.param(pointwise(padding=1), np.pad(X * 3, [(0, 0), (0, 0), (1, 1), (1, 1)]), id="one-padding"),
        pytest.param(
            Object("nn.SpatialSubSampling", kW=1, kH=1, weight=np.array([[2, 2], [9, 9]]), bias=ONES),
            X * 2 + 1,
            id="long-weight-and-no-strides",
        ),
        pytest.param(
            Object("nn.SpatialBatchNormalization", running_mean=ONES, running_std=ONES / 4, eps=0.5),
            (X - 1) / 4,
            id="running-std",
        ),
        pytest.param(
            Object("nn.InstanceNormalization", weight=ONES, bias=ONES, eps=1, bn=pointwise()),
            (X - X.mean((2, 3), keepdims=True)) / 1.5 + 1,
            id="instance-norm",
        ),
    ],
)
def test_a_module_follows_its_definition(tmp_path, root, want):
    np.testing.assert_allclose(result(tmp_path, root), want, rtol=1e-5, atol=1e-6, strict=True)


def nested(depth):
    module = scaling(1)
    for _ in range(depth):
        module = sequence(module)
    return module


TWICE = Object("nn.Tanh")
SLICED = sequence(Object("nn.SplitTable", dimension=2), Object("nn.SelectTable", index=1), scaling(2, inplace=True))


@pytest.mark.parametrize(
    ("root", "words"),
    [
        (sequence(Object("nn.Warp"), Object("nn.CAddTable")), r'(?s)nn.Warp \(1\).*@torch7_layer\("nn.Warp"\)'),
        (sequence(Object("nn.Tanh", updateOutput=len)), "stored Lua function"),
        (Object("nn.Sequential", TWICE, updateOutput=len), "stored Lua function"),
        (Object("nn.Dropout", p=0.5, stochastic_inference=True), "random"),
        (sequence(TWICE, Object("nn.CAddTable")), r"2 \(nn.CAddTable\): it needs a table, and is given a tensor"),
        (sequence(Object("nn.ConcatTable", TWICE, scaling(2)), Object("nn.ReLU")), "cannot take 2 tensors"),
        (sequence(Object("nn.Linear", weight=np.eye(3))), r"1 \(nn.Linear\): it takes rows of 3"),
        (Object("nn.ConcatTable", SLICED, Object("nn.Identity")), "overwritten it in place"),
        (Object("nn.ConcatTable", TWICE, sequence(scaling(2), TWICE)), "overwritten it in place"),
        (Object("nn.Sequential", modules={1: TWICE, 3: scaling(2)}), "list of modules has a gap"),
        (Object("nn.Sequential", module=scaling(2)), "list of modules is missing"),
        (Object("tds.Hash"), "a form of its own"),
        (nested(150), "nested over 100 deep"),
    ],
)
def test_refusals(tmp_path, root, words):
    with pytest.raises(RegraftError, match=words):
        result(tmp_path, root)


@pytest.mark.parametrize("name", ["classifier", "ascii"])
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data[:-50], "truncated"),
        (lambda data: data + data, "more follows"),
        (lambda data: b"-- a script", "does not begin"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, name, change, words):
    (tmp_path / "net.t7").write_bytes(change(files()[f"{name}.t7"]))
    with pytest.raises(RegraftError, match=f"net.t7: .*{words}"):
        regraft.load(tmp_path / "net.t7")


def test_a_long_graph_is_read_without_recursion(tmp_path):
    datas = [{}]
    for _ in range(600):
        datas.append({"module": Object("nn.Identity"), "mapindex": [datas[-1]]})
    nodes = [Object("nngraph.Node", data=data) for data in datas]
    graph = Object("nn.gModule", outnode=nodes[-1], innode=nodes[0], forwardnodes=nodes)
    np.testing.assert_array_equal(result(tmp_path, sequence(graph, scaling(2))), X * 2)


def test_a_dynamic_size_that_squeeze_might_drop_is_refused(tmp_path):
    model = regraft.load(write(tmp_path / "net.t7", sequence(pointwise(), Object("nn.Squeeze"))))
    assert model.run(np.ones((3, 2, 1, 1), np.float32))["output"].shape == (3, 2)
    with pytest.raises(regraft.RegraftError, match="--shape"):
        model.save(tmp_path / "net.onnx")


def test_a_plugin_defines_a_class(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import regraft\n@regraft.torch7_layer('my.Gate')\ndef gate(g, module, a, b):\n"
        "    return g.op('Add', g.op('Mul', a, module.weight()), g.op('Mul', b, module.attr('share')))"
    )
    root = Object("my.Gate", weight=np.array([2]), share=0.5, gradInput=[])
    got = result(tmp_path, root, {"input:1": X, "input:2": X + 1}, plugin=tmp_path / "mine.py")
    np.testing.assert_array_equal(got, 2 * X + (X + 1) / 2)


def test_an_image_file_needs_no_shape(tmp_path):
    Image.new("RGB", (5, 4), (9, 9, 9)).save(tmp_path / "a.png")
    padding = Object("nn.SpatialZeroPadding", pad_l=1, pad_r=0, pad_t=0, pad_b=0)
    total = Object("nn.SpatialConvolution", **POINT, nInputPlane=3, nOutputPlane=1, weight=np.ones(3))
    ran = regraft.run(write(tmp_path / "net.t7", sequence(padding, total)), input=tmp_path / "a.png")
    assert ran.outputs["output"].tolist() == [[[[0, 27, 27, 27, 27, 27]] * 4]]


def test_a_network_is_written_as_samediff_and_verified(tmp_path):
    given = arrays("classifier", "input")
    regraft.convert(saved(tmp_path, "classifier"), output=tmp_path / "a.fb", shape={"input": (2, 3, 4, 5)}, verify=True)
    assert_close(regraft.load(tmp_path / "a.fb").run(given), arrays("classifier", "output"))


def test_diff_sees_settings_and_values_but_not_what_a_run_leaves(tmp_path):
    def checkpoint(name, factor=2, epoch=1, **fields):
        return write(tmp_path / name, {"model": sequence(pointwise(**fields), scaling(factor)), "epoch": epoch})

    first = checkpoint("a.t7")
    assert regraft.diff(first, checkpoint("b.t7", output=X, train=False)).same
    assert not regraft.diff(first, checkpoint("c.t7", epoch=2)).same
    assert [(x.name, x.part) for x in regraft.diff(first, checkpoint("d.t7", 3)).layers] == [("2", "constant_scalar")]


def test_batch_finds_files_under_any_extension(tmp_path, cli):
    (zoo := tmp_path / "zoo").mkdir()
    saved(zoo, "ascii").rename(zoo / "a.net")
    saved(zoo, "classifier")
    cli("batch", zoo, "-o", tmp_path / "out", "--to", "onnx")
    assert {path.name for path in (tmp_path / "out").glob("*.onnx")} == {"a.onnx", "classifier.onnx"}
