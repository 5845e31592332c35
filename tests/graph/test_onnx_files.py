import os
import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.reference import ReferenceEvaluator

import regraft
from regraft.api.opened_model import open_model
from regraft.formats.onnx import writing as writer
from regraft.graph.passes.replay import replay
from regraft.graph.passes.standard_opset import standardise
from regraft.runtime.session import Session
from tests.models import W, dense, save_onnx

X = np.array([[1, -2, 3], [0, 1, 0]], np.float32)
EXTERNAL = {"save_as_external_data": True, "location": "weights.bin"}


def stock_run(path, **feeds):
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, feeds)


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", "int64", "uint8", ml_dtypes.bfloat16, ml_dtypes.int4]
)
def test_initialisers_are_weights(tmp_path, dtype, raw):
    array = np.arange(7).astype(dtype)
    kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    model = onnx.load(dense(tmp_path / "m.onnx"))
    tensor = onnx.numpy_helper.from_array(array, "t") if raw else onnx.helper.make_tensor("t", kind, [7], array)
    model.graph.initializer.append(tensor)
    onnx.save(model, tmp_path / "m.onnx")
    np.testing.assert_array_equal(np.asarray(regraft.load(tmp_path / "m.onnx").weights["t"]), array, strict=True)


def test_external_data_opens_through_a_folder_of_links(tmp_path):
    dense(tmp_path / "blobs/m.onnx", **EXTERNAL)
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / "blobs" / name)
    np.testing.assert_allclose(regraft.load(tmp_path / "snapshot/m.onnx").run({"x": X}, "h")["h"], X @ W, atol=1e-5)


@pytest.mark.parametrize("location", ["../weights.bin", "/weights.bin", "C:\\weights.bin", "a\\..\\..\\weights.bin"])
def test_external_data_cannot_lead_out_of_the_folder(tmp_path, location):
    model = onnx.load(dense(tmp_path / "m.onnx", **EXTERNAL), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(regraft.RegraftError, match="outside the model's folder"):
        regraft.load(tmp_path / "m.onnx")


@pytest.mark.parametrize(("options", "name"), [({}, "m.onnx"), (EXTERNAL, "weights.bin")])
def test_a_cut_file_is_refused(tmp_path, options, name):
    dense(tmp_path / "m.onnx", **options)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:2000])
    with pytest.raises(regraft.RegraftError, match=rf"(?s){name}.*truncated"):
        regraft.load(tmp_path / "m.onnx")


def test_the_same_command_gives_the_same_bytes_and_says_where_they_came_from(tmp_path):
    for folder in ("a", "b"):
        regraft.convert(dense(tmp_path / folder / "m.onnx"), output=tmp_path / folder / "out.onnx")
    assert (tmp_path / "a/out.onnx").read_bytes() == (tmp_path / "b/out.onnx").read_bytes()
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "a/out.onnx").metadata_props}
    assert metadata["source_files"].startswith("m.onnx (sha256 ")


def test_weights_past_the_message_limit_go_beside_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MESSAGE_BYTES", 2000)
    result = regraft.load(dense(tmp_path / "m.onnx")).save(tmp_path / "out.onnx", outputs=["h"])
    assert sorted(path.name for path in result.files) == ["out.onnx", "out.onnx.data"]
    assert (tmp_path / "out.onnx").stat().st_size < 2000
    np.testing.assert_allclose(stock_run(tmp_path / "out.onnx", x=X)[0], X @ W, atol=1e-5)


def test_external_data_is_replaced_and_removed_with_its_model(tmp_path, monkeypatch):
    source, output = dense(tmp_path / "m.onnx"), tmp_path / "out.onnx"
    with monkeypatch.context() as patch:
        patch.setattr(writer, "MESSAGE_BYTES", 2000)
        for _ in range(2):
            regraft.convert(source, output=output)
    regraft.convert(source, output=output)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "out.onnx"]


@pytest.mark.parametrize("owner", ["nothing", "another producer's model", "a model whose data it has replaced"])
def test_another_file_of_the_external_datas_name_is_spared(tmp_path, monkeypatch, owner):
    source, output, data = dense(tmp_path / "m.onnx"), tmp_path / "out.onnx", tmp_path / "out.onnx.data"
    with monkeypatch.context() as patch:
        patch.setattr(writer, "MESSAGE_BYTES", 2000)
        if "replaced" in owner:
            regraft.convert(source, output=output)
        if "producer" in owner:
            dense(output, save_as_external_data=True, location=data.name)
        else:
            data.write_bytes(b"mine" * 5000)
        before = data.read_bytes()
        with pytest.raises(regraft.RegraftError, match="did not write"):
            regraft.convert(source, output=output)
    regraft.convert(source, output=output)
    assert data.read_bytes() == before


@pytest.mark.skipif(sys.platform != "linux", reason="names are text there")
def test_file_names_need_not_be_utf8(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MESSAGE_BYTES", 2000)
    source, output = (tmp_path / os.fsdecode(name) for name in (b"caf\xe9.onnx", b"th\xe9.onnx"))
    regraft.convert(dense(tmp_path / "m.onnx").rename(source), output=output)
    np.testing.assert_allclose(regraft.load(output).run({"x": X}, "h")["h"], X @ W, atol=1e-5)


def test_naming_an_inner_tensor_cuts_the_graph_there(tmp_path):
    result = regraft.load(dense(tmp_path / "m.onnx")).save(tmp_path / "out.onnx", inputs={"h": (None, 400)})
    assert (list(result.inputs), result.tensors) == (["h"], 0)
    np.testing.assert_array_equal(stock_run(tmp_path / "out.onnx", h=W)[0], np.maximum(W, 0))


LOOP = """n = Constant<value = int64 {3}>()
    last, y = Loop(n, , x) <
      body = step (int64 i, bool go, float[1,1,2,3] a) => (bool on, float[1,1,2,3] b, float[1,1,2,3] c) {
        on = Identity(go)  f = Cast<to = 1>(i)  b = Add(a, f)  c = Neg(b) }>"""


@pytest.mark.parametrize("unroll", [False, True])
@pytest.mark.parametrize(
    ("opset", "body", "rank"),
    [
        pytest.param(9, "y = Softmax<axis = 2>(x)", 4, id="softmax-flattened-before-13"),
        pytest.param(
            10, 's = Constant<value = float[4] {1, 1, 2, 3}>() y = Resize<mode = "linear">(x, s)', 4, id="resize"
        ),
        pytest.param(9, "s = Constant<value = float[4] {1, 1, 3, 2}>() y = Upsample(x, s)", 4, id="upsample"),
        pytest.param(11, "y = Squeeze<axes = [0]>(x)", 3, id="axes-as-attribute"),
        pytest.param(20, "y = Gelu(x)", 4, id="gelu"),
        pytest.param(20, 'y = Gelu<approximate = "tanh">(x)', 4, id="gelu-tanh"),
        pytest.param(17, LOOP, 5, id="loop-with-scan-output"),
    ],
)
def test_other_opsets_keep_their_meaning_for_the_writers(tmp_path, opset, body, rank, unroll):
    text = f"g (float[1,1,2,3] x) => (float[{','.join('?' * rank)}] y) {{ {body} }}"
    path, x = save_onnx(tmp_path / "m.onnx", text, opset=opset), X[None, None]
    graph = replay(standardise(open_model(path).build({})), unroll=unroll)
    assert graph.model.opset_imports == {"": 18}
    np.testing.assert_allclose(Session(graph).run({"x": x})["y"], stock_run(path, x=x)[0], atol=1e-6, strict=True)


def test_diff_sees_a_change_in_the_training_info(tmp_path):
    model = onnx.load(save_onnx(tmp_path / "a.onnx", "g (float[2] x) => (float[2] y) { y = Relu(x) }", {}))
    for name, rate in (("a", 0.1), ("b", 0.2)):
        model.ClearField("training_info")
        model.training_info.add().algorithm.initializer.append(onnx.numpy_helper.from_array(np.float32(rate), "rate"))
        onnx.save(model, tmp_path / f"{name}.onnx")
    assert regraft.diff(tmp_path / "a.onnx", tmp_path / "a.onnx")
    assert not regraft.diff(tmp_path / "a.onnx", tmp_path / "b.onnx")


def test_baked_preprocessing_is_plain_onnx(tmp_path):
    source = save_onnx(tmp_path / "m.onnx", "g (float[N,3,2,2] x) => (float[N,3,2,2] y) { y = Neg(x) }")
    regraft.convert(source, output=tmp_path / "out.onnx", mean="10,20,30", scale="1/4", bgr=True)
    x = np.arange(12, dtype=np.float32).reshape(1, 3, 2, 2)
    (y,) = ReferenceEvaluator(str(tmp_path / "out.onnx")).run(None, {"x": x})
    np.testing.assert_array_equal(y, -(x[:, ::-1] - np.reshape([10, 20, 30], (3, 1, 1))) / 4)


def test_a_seed_with_nothing_to_draw_is_a_mistake(tmp_path):
    with pytest.raises(regraft.RegraftError, match="no --recipe"):
        regraft.convert(dense(tmp_path / "m.onnx"), output=tmp_path / "out.npz", seed=1)


def test_many_updates_to_one_place_all_count(tmp_path):
    text = 'g (float[1,8] x, int64[N,1] i, float[N,8] u) => (float[1,8] y) { y = ScatterND<reduction="add">(x, i, u) }'
    model = regraft.load(save_onnx(tmp_path / "m.onnx", text))
    feeds = {"x": np.zeros((1, 8)), "i": np.zeros((50_000, 1)), "u": np.ones((50_000, 8))}
    assert all((model.run(feeds)["y"] == 50_000).all() for _ in range(20))


def test_a_stale_output_shape_does_not_bind_a_dynamic_input(tmp_path):
    path = save_onnx(tmp_path / "model.onnx", "g (float[N, 2] x) => (float[1, 2] y) { y = Neg(x) }")
    x = np.ones((3, 2), np.float32)
    np.testing.assert_array_equal(regraft.load(path).run(x)["y"], -x)
