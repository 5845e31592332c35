"""Caffe's file forms, in any mix."""

import struct

import numpy as np
import pytest
from hypothesis import given, strategies as st

import regraft
from regraft.compat.tensorpack import get_caffe_pb
from regraft.wire import proto_text
from tests.caffe.fixtures.nets import dense, layer

pb = get_caffe_pb()

# One padded convolution in each form.
V0 = """input: "x" input_dim: 2 input_dim: 3 input_dim: 5 input_dim: 4
layers { layer { name: "pad" type: "padding" pad: 1 } bottom: "x" top: "padded" }
layers { layer { name: "conv" type: "conv" num_output: 4 kernelsize: 3 blobs_lr: 1 } bottom: "padded" top: "y" }"""
V1 = """input: "x" input_shape { dim: [2, 3, 5, 4] }
layers { name: "conv" type: CONVOLUTION bottom: "x" top: "y" blobs_lr: 1 param: "w"
  convolution_param { num_output: 4 kernel_size: 3 pad: 1 } }"""
COMPACT = """input:"x" layer:<name:'co' "nv",type:"Convolution";bottom:["x"] top:"y"# a { brace and a " quote
convolution_param{num_output:0x4 kernel_size:[3,3] pad:01 bias_term:True engine:2}>;"""
KERNEL, BIAS = np.arange(108, dtype=np.float32).reshape(4, 3, 3, 3) % 7, np.arange(4, dtype=np.float32)
X = np.arange(120, dtype=np.float32).reshape(2, 3, 5, 4) % 5
WINDOWS = np.lib.stride_tricks.sliding_window_view(np.pad(X, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
Y = np.einsum("nchwij,ocij->nohw", WINDOWS, KERNEL) + BIAS[:, None, None]


def padded(x):
    sizes = dict(zip(("num", "channels", "height", "width"), (1,) * (4 - x.ndim) + x.shape, strict=True))
    return {**sizes, "data": x.ravel().tolist(), "diff": [9] * x.size}


OLD_BLOBS = [padded(KERNEL), padded(BIAS)]
DOUBLES = [{"shape": {"dim": x.shape}, "double_data": x.ravel().tolist()} for x in (KERNEL, BIAS)]
CAFFEMODELS = {
    "v0": pb.NetParameter(layers=[{"layer": {"name": "conv", "type": "conv", "blobs": OLD_BLOBS}}]),
    "v1": pb.NetParameter(layers=[{"name": "conv", "type": "CONVOLUTION", "blobs": OLD_BLOBS}]),
    "double": pb.NetParameter(layer=[{"name": "unused", "blobs": DOUBLES}, {"name": "conv", "blobs": DOUBLES}]),
}


@pytest.mark.parametrize("weights", CAFFEMODELS)
@pytest.mark.parametrize(
    "definition",
    [
        pytest.param(V0.encode(), id="v0"),
        pytest.param(V1.encode(), id="v1"),
        pytest.param(COMPACT.encode(), id="compact"),
        pytest.param(b"\xef\xbb\xbf# caf\xe9\r\n" + V1.replace("\n", "\r\n").encode(), id="windows"),
    ],
)
def test_any_mix_of_forms_is_told_by_content(tmp_path, definition, weights):
    (tmp_path / "a").write_bytes(definition)
    (tmp_path / "b").write_bytes(CAFFEMODELS[weights].SerializeToString())
    model = regraft.load(tmp_path / "b", tmp_path / "a")
    assert {name: tensor.shape for name, tensor in model.weights.items()} == {"conv/0": (4, 3, 3, 3), "conv/1": (4,)}
    np.testing.assert_array_equal(model.run({"x": X})["y"], Y)


def test_hdf5_weights(answer, tmp_path):
    case = answer("dense")
    (tmp_path / "net.h5").write_bytes(case.hdf5)
    case.check(regraft.load(case.files[0], tmp_path / "net.h5").run(case.inputs, list(case.blobs)))


def test_weights_that_were_converted_still_fit(answer, tmp_path):
    case = answer("normalisation")
    regraft.convert(case.files[1], output=tmp_path / "net.npz")
    case.check(regraft.load(case.files[0], tmp_path / "net.npz").run(case.inputs, list(case.blobs)))


@pytest.mark.parametrize("packed", [True, False])
def test_a_binaryproto_is_one_tensor(tmp_path, packed):
    blob = padded(X[:1])
    values = b"" if packed else b"".join(b"\x2d" + struct.pack("<f", value) for value in blob.pop("data"))
    (tmp_path / "mean.binaryproto").write_bytes(pb.BlobProto(**blob).SerializeToString() + values)
    np.testing.assert_array_equal(regraft.load(tmp_path / "mean.binaryproto").weights["mean"], X[:1])


def test_blobs_written_in_the_prototxt(files):
    net = dense("x", "y", "bias_term: false", 1, "blobs { shape { dim: [1, 2] } data: [3, 4] }")
    assert regraft.load(files({"x": (1, 2)}, net)[0]).run({"x": [[1, 10]]})["y"].tolist() == [[43]]


def test_a_shared_blob_need_be_stored_only_once(files):
    net = "".join(dense(x, y, "bias_term: false", 1, 'param { name: "w" }') for x, y in ("xa", "ab"))
    assert regraft.load(*files({"x": (1, 1)}, net, b=[[[3]]])).run({"x": [[2]]})["b"].tolist() == [[18]]


def test_a_permissive_blob_takes_each_layers_shape(files):
    net = dense("x", "a", "bias_term: false", 1, 'param { name: "w" }')
    net += dense("a", "b", "bias_term: false", 2, 'param { name: "w" share_mode: PERMISSIVE }')
    model = regraft.load(*files({"x": (1, 2)}, net, a=[[[3, 4]]], b=[[[3], [4]]]))
    assert model.run({"x": [[1, 10]]})["b"].tolist() == [[129, 172]]


@pytest.mark.parametrize(("code", "dtype"), [(0, "float64"), (1, "float32"), (2, "float16")])
def test_nvcaffes_raw_blobs(tmp_path, code, dtype):
    values = np.array([[1.5, -2, 3]], dtype)
    net = pb.NetParameter(layer=[{"name": "a", "blobs": [{"shape": {"dim": values.shape}}]}])
    net.layer[0].blobs[0].MergeFromString(bytes([10 << 3, code, 12 << 3 | 2, values.nbytes]) + values.tobytes())
    (tmp_path / "net.caffemodel").write_bytes(net.SerializeToString())
    np.testing.assert_array_equal(regraft.load(tmp_path / "net.caffemodel").weights["a/0"], values, strict=True)


RULES = {
    "train": "include { phase: TRAIN }",
    "not_train": "exclude { phase: TRAIN }",
    "both_stages": 'include { stage: "own" stage: "extra" }',
    "no_extra": 'include { not_stage: "extra" }',
    "high_or_train": "include { min_level: 2 } include { phase: TRAIN max_level: 0 }",
}


@pytest.mark.parametrize(
    ("options", "outputs"),
    [
        ({}, ("not_train", "no_extra")),
        ({"phase": "train"}, ("train", "no_extra", "high_or_train")),
        ({"stage": "extra", "level": 2}, ("not_train", "both_stages", "high_or_train")),
    ],
)
def test_phase_stage_and_level(files, options, outputs):
    net = 'state { stage: "own" level: 2 phase: TRAIN }' + "".join(
        layer("ReLU", "x", top, rule) for top, rule in RULES.items()
    )
    assert regraft.load(*files({"x": (1,)}, net), **options).outputs == outputs


def test_a_training_net_takes_the_data_layers_top_and_gives_the_prediction(files):
    net = (
        layer("Data", "", "data label", "transform_param { crop_size: 5 } data_param { batch_size: 8 }")
        + layer("Convolution", "data", "conv", "convolution_param { num_output: 4 kernel_size: 3 }")
        + layer("SoftmaxWithLoss", "conv label", "loss")
    )
    model = regraft.load(*files({}, net, conv=[KERNEL, BIAS]))
    assert ({name: port.shape for name, port in model.inputs.items()}, model.outputs) == (
        {"data": (8, 3, 5, 5)},
        ("conv",),
    )


def test_a_prototxt_alone_inspects(answer, cli):
    shown = cli("inspect", answer("dense").files[0]).stdout
    assert "(2, 3, 2, 4)" in shown and "InnerProduct" in shown and ".caffemodel" in shown


@given(st.lists(st.text(), max_size=3), st.lists(st.integers(-(2**31), 2**31 - 1), min_size=1, max_size=3))
def test_the_parser_reads_what_protobuf_prints(names, sizes):
    fields = proto_text.parse(str(pb.NetParameter(input=names, input_dim=sizes)).encode())
    assert (fields.get("input", []), list(map(int, fields["input_dim"]))) == (names, sizes)


@given(data=st.data())
def test_a_damaged_file_is_read_or_refused(answer, data):
    case = answer("dense")
    path = data.draw(st.sampled_from(case.files))
    content = bytearray(path.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    content[at:] = data.draw(st.sampled_from([b"", content[at + 1 :], bytes([content[at] ^ 0x55]) + content[at + 1 :]]))
    path.write_bytes(content)
    try:
        assert regraft.load(*case.files).run(case.inputs)
    except regraft.RegraftError as error:
        assert len(str(error)) < 1500


def test_names_that_are_not_utf_8_stay_apart(files):
    net = dense("x", "ONE", "bias_term: false", 1) + dense("ONE", "TWO", "bias_term: false", 1)
    paths = files({"x": (1, 1)}, net, ONE=[[[2]]], TWO=[[[3]]])
    for path in paths:
        path.write_bytes(path.read_bytes().replace(b"ONE", b"c\xb6\xfd").replace(b"TWO", b"c\xb6\xfe"))
    assert regraft.load(*paths).run({"x": [[1]]})["c\\xb6\\xfe"].tolist() == [[6]]
    assert {name: x.numpy().item() for name, x in regraft.load(paths[1]).weights.items()} == {
        "c\\xb6\\xfd/0": 2,
        "c\\xb6\\xfe/0": 3,
    }


def test_a_stored_tensor_that_is_named_after_no_layer_gets_a_note(files, tmp_path, cli):
    path, _ = files({"x": (1, 1)}, dense("x", "y", "bias_term: false", 1))
    np.savez(tmp_path / "w.npz", **{"y/0": np.ones((1, 1), np.float32), "y/bias": np.ones(1, np.float32)})
    said = cli("convert", path, tmp_path / "w.npz", "-o", tmp_path / "out.npz")
    assert "left out: y/bias" in said.stdout + said.stderr
