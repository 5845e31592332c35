"""What Caffe would run on random numbers, or a fork might mean differently, is refused with its cause."""

import numpy as np
import pytest

import regraft
from regraft.compat.tensorpack import get_caffe_pb
from tests.caffe.fixtures.nets import conv, dense, layer

IMAGE = {"x": (1, 2, 4, 4)}
MATRIX, BIAS = np.ones((3, 32)), np.ones(3)


@pytest.mark.parametrize(
    ("layers", "blobs", "words"),
    [
        (dense("x", "y"), [], "no weights are stored"),
        (dense("x", "y", 'weight_filler { type: "xavier" }'), [], "no weights are stored"),
        (layer("BatchNorm", "x", "y"), [], "no weights are stored"),
        (dense("x", "y"), [MATRIX], "fewer blobs"),
        (dense("x", "y", "bias_term: false"), [MATRIX, BIAS], "no use for blob 1"),
        (dense("x", "y", outputs=7), [MATRIX, BIAS], "want  (7, 32)"),
        (dense("x", "y"), [MATRIX.T, BIAS], "got   (32, 3)"),
        (layer("Pooling", "x", "y", "pooling_param { kernel_size: 2 torch_pooling: true }"), [], "torch_pooling"),
        (layer("Pooling", "x", "y", "pooling_param { kernel_size: 2 pool: MIN }"), [], "pool cannot be MIN"),
        (layer("Pooling", "x", "y", "pooling_param { kernel_size: [2, 3] }"), [], "given 2 times"),
        (layer("Pooling", "x", "y", "pooling_param { kernel_size: 9 }"), [], "too small"),
        (layer("ReLU", "x", "y", "quantization_param { bits: 8 }"), [], "quantization_param"),
        (layer("Dropout", "x", "y", "phase: TRAIN"), [], "random"),
        (layer("Upsample", "x", "y"), [], "several meanings"),
        (layer("BN", "x", "y"), np.ones((4, 1, 2, 1, 1)), "two meanings"),
        (layer("BN", "x", "y", "bn_param { bn_mode: INFERENCE }"), np.ones((4, 1, 2, 1, 1)), "another meaning"),
        (layer("Normalize", "x", "y"), [], "across_spatial"),
        (layer("Eltwise", "x x", "x", name="y"), [], "in place"),
        (layer("LRN", "x", "x", name="y"), [], "in place"),
        (layer("Flatten", "x", "z") + layer("Eltwise", "x z", "y"), [], "must be equal"),
        (layer("Softmax", "x", "y", "softmax_param { axis: 4 }"), [], "no axis 4"),
        (layer("ReLU", "x x", "y"), [], "2 bottoms"),
        (layer("ReLU", "x", "y z"), [], "2 tops"),
        (layer("ReLU", "xx", "y"), [], "did you mean x"),
        (layer("ReLU", "x", "y") + layer("TanH", "x", "y"), [], "made twice"),
        (conv("x", "y", "kernel_size: 1 group: 3"), [MATRIX, BIAS], "group: 3"),
    ],
)
def test_a_layer_is_named_with_its_fault(cli, files, layers, blobs, words):
    said = cli("run", *files(IMAGE, layers, y=blobs), "--fill", "ones", status=2).stderr
    assert words in said and ("(y)" in said or "y (" in said)


def test_all_unknown_layers_are_listed_with_the_ways_around(cli, files):
    python = layer("Python", "a", "b", 'python_param { module: "rpn" layer: "Proposal" }')
    layers = layer("Warp", "x", "a") + python + layer("ReLU", "b", "c")
    said = cli("run", *files(IMAGE, layers), "--fill", "ones", status=2).stderr
    for words in ("Warp (a)", "Python (b)", '@caffe_layer("rpn.Proposal")', "--plugin", "--input b="):
        assert words in said


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'layer {\n name: "a"\n', "line 3: the file ends"),
        (b'name: "a"\nlayer { name: "a }', "line 2"),
        (b"layer {" * 200, "nested"),
        (b'name: "a"', "no layers"),
        (b'name: "a" layr { type: "ReLU" }', "did you mean layer"),
        (b'layer { type: "ReLU" } layers { type: RELU }', "both"),
        (b'input: "x" input_dim: 1 layer {}', "four `input_dim`"),
        (b'net: "train.prototxt" base_lr: 0.1', "solver"),
        ('name: "a"'.encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_prototxt(cli, tmp_path, content, words):
    (tmp_path / "bad.prototxt").write_bytes(content)
    said = cli("inspect", tmp_path / "bad.prototxt", status=2).stderr
    assert "bad.prototxt" in said and words in said


def test_the_old_crop_of_fcn_is_not_taken_for_caffes(cli, tmp_path):
    (tmp_path / "net.prototxt").write_text('input: "x" layers { name: "c" type: CROP bottom: ["x", "x"] top: "y" }')
    assert "CROP (c)" in cli("run", tmp_path / "net.prototxt", "--fill", "ones", status=2).stderr


def test_a_cut_caffemodel(cli, answer):
    paths = answer("dense").files
    paths[1].write_bytes(paths[1].read_bytes()[:-9])
    assert "net.caffemodel: the file is truncated" in cli("inspect", *paths, status=2).stderr


def test_the_weights_of_another_net(cli, files):
    assert "none of its weights" in cli("inspect", *files(IMAGE, dense("x", "y"), z=[MATRIX]), status=2).stderr


def test_a_layers_name_in_place_of_a_blobs(cli, files):
    paths = files(IMAGE, layer("ReLU", "x", "y", name="relu"))
    assert "its top is y" in cli("run", *paths, "--fill", "ones", "--fetch", "relu", status=2).stderr


@pytest.mark.parametrize(
    ("kind", "extra"),
    [
        pytest.param("Normalize", b"", id="a-forks-type"),
        pytest.param("Pooling", b"\xca\x07\x04\x10\x02\x68\x00", id="field-13-is-ceil-mode-or-its-opposite"),
    ],
)
def test_a_forks_caffemodel_gives_weights_but_needs_its_prototxt_to_run(cli, tmp_path, kind, extra):
    net = get_caffe_pb().NetParameter()
    net.layer.add(name="y", type=kind, bottom=["x"], top=["y"], blobs=[{"data": [1]}]).MergeFromString(extra)
    (tmp_path / "net.caffemodel").write_bytes(net.SerializeToString())
    assert "y/0" in cli("inspect", tmp_path / "net.caffemodel").stdout
    said = cli("run", tmp_path / "net.caffemodel", "--shape", "x=1,1,2,2", "--fill", "ones", status=2).stderr
    assert "give the .prototxt" in said


def test_a_layer_does_not_run_on_its_filler_while_weights_that_fit_it_go_unused(cli, files):
    layers = dense("x", "h") + layer("Scale", "h", "y")
    paths = files(IMAGE, layers, h=[MATRIX, BIAS], scale=[BIAS * 2])
    assert "scale/0 would fit it" in cli("run", *paths, "--fill", "ones", status=2).stderr


@pytest.mark.parametrize(
    ("layers", "blobs"),
    [
        (layer("Embed", "x", "y", "embed_param { num_output: 32 input_dim: 3 bias_term: false }"), [MATRIX]),
        (layer("BatchReindex", "x x", "y"), []),
    ],
)
def test_a_negative_index_does_not_count_from_the_end(files, layers, blobs):
    model = regraft.load(*files({"x": (2,)}, layers, y=blobs))
    assert len(model.run({"x": [0, 1]})["y"]) == 2
    with pytest.raises(regraft.RegraftError):
        model.run({"x": [0, -1]})


def test_a_crop_of_dynamic_size_must_fit(files, tmp_path):
    paths = files(IMAGE | {"like": (1, 2, 2, 2)}, layer("Crop", "x like", "y", "crop_param { offset: 2 }"))
    regraft.convert(*paths, output=tmp_path / "crop.onnx", shape={"like": (1, 2, None, None)})
    model, x = regraft.load(tmp_path / "crop.onnx"), np.ones(IMAGE["x"])
    assert model.run({"x": x, "like": x[..., :2, :1]})["y"].shape == (1, 2, 2, 1)
    with pytest.raises(regraft.RegraftError):
        model.run({"x": x, "like": x[..., :3, :1]})


def test_a_training_snapshot_alone_needs_its_phase(cli, tmp_path):
    net = get_caffe_pb().NetParameter()
    net.layer.add(name="x", type="Input", top=["x"], input_param={"shape": [{"dim": [2, 1]}]})
    norm = {"batch_norm_param": {"use_global_stats": False}, "blobs": [{"shape": {"dim": [1]}, "data": [1]}] * 3}
    net.layer.add(name="y", type="BatchNorm", bottom=["x"], top=["y"], phase="TRAIN", **norm)
    (path := tmp_path / "net.caffemodel").write_bytes(net.SerializeToString())
    assert "deploy prototxt" in cli("run", path, "--fill", "ones", status=2).stderr
    cli("run", path, "--fill", "ones", "--phase", "train")


def test_an_unknown_layer_after_weights_is_run_up_to_and_on_from(cli, files):
    dense = layer("InnerProduct", "x", "y", "inner_product_param { num_output: 1 bias_term: false }")
    layers = dense + layer("Warp", "y", "a") + layer("ReLU", "a", "b")
    paths = files({"x": np.ones((1, 2), np.float32)}, layers, y=[[[1, 2]]])
    said = cli("run", *paths, "--fill", "ones", status=2).stderr
    assert "--fetch y" in said and "--input a=FILE" in said
