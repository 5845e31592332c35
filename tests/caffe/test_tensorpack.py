"""The tensorpack recipe and its drop-in."""

import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import regraft
from regraft.compat.tensorpack import get_caffe_pb, load_caffe
from tests.caffe.fixtures.nets import dense, layer
from tools import oracles

WITHOUT_A_LAYER = {"lone_scale/0", "two_bottoms/0", "bias/0", "slopes/0", "conv3d/0", "conv3d/1"}


def drop_in(*args):
    return subprocess.run([sys.executable, "-m", "regraft.compat.tensorpack", *args], capture_output=True, text=True)


@pytest.fixture
def ported(answer):
    case = answer("tensorpack")
    with pytest.warns(UserWarning) as warned:
        weights = load_caffe(*case.files)
    assert all(name in str(warned[-1].message) for name in WITHOUT_A_LAYER)
    return case, weights


def test_blobs_without_a_layer_keep_their_names(ported):
    case, weights = ported
    assert {name for name in weights if name[-1].isdigit()} == WITHOUT_A_LAYER
    np.testing.assert_array_equal(weights["conv3d/0"], regraft.load(case.files[1]).weights["conv3d/0"])


@pytest.mark.parametrize(
    ("name", "bottom", "shape"),
    [
        ("no_bias", "prelu", (5, 4, 4, 3)),
        ("turned_spatial", "prelu", (5, 4, 4, 3)),
        ("turned_flat", "turned_spatial", (3, 3)),
        ("after_flatten", "flat", (80, 3)),
        ("after_pooling", "pooled", (1, 1, 4, 3)),
    ],
)
def test_dense_layers_give_caffes_result_with_channels_last(ported, name, bottom, shape):
    case, weights = ported
    x = np.moveaxis(case.blobs[bottom], 1, -1)
    assert weights[f"{name}/W"].shape == shape
    case.check({name: np.tensordot(x, weights[f"{name}/W"], x.ndim - 1) + weights.get(f"{name}/b", 0)}, [name])


def test_each_scale_goes_to_its_own_batch_norm(ported):
    case, weights = ported
    stored = regraft.load(case.files[1]).weights
    for n in "123":
        np.testing.assert_array_equal(weights[f"bn{n}/gamma"], stored[f"scale{n}/0"])
    assert "bn3/beta" not in weights
    assert not weights["zero_factor/mean/EMA"].any() and not weights["zero_factor/variance/EMA"].any()


def test_a_scale_is_not_merged_if_another_layer_reads_the_batch_norm(files):
    net = layer("BatchNorm", "x", "bn") + layer("Scale", "bn", "scale") + layer("ReLU", "bn", "relu")
    with pytest.warns(UserWarning, match="scale/0"):
        weights = load_caffe(*files({"x": (1, 1)}, net, bn=[[4], [6], [2]], scale=[[5]]))
    assert {name: x.item() for name, x in weights.items()} == {"bn/mean/EMA": 2, "bn/variance/EMA": 3, "scale/0": 5}


def test_a_dense_layer_behind_a_python_layer(files):
    pool = layer("ROIPooling", "x rois", "pool", "roi_pooling_param { pooled_h: 2 pooled_w: 4 }")
    net = layer("Python", "x", "rois") + pool + dense("pool", "fc", "bias_term: false")
    assert load_caffe(*files({"x": (1, 5, 9, 9)}, net, fc=[np.ones((3, 40))]))["fc/W"].shape == (2, 4, 5, 3)


def test_missing_weights_are_refused(files):
    with pytest.raises(regraft.RegraftError, match="no weights are stored for y"):
        load_caffe(*files({"x": (1, 2)}, dense("x", "y")))


def test_the_command_writes_a_compressed_npz_or_a_pickled_dict(files, tmp_path):
    paths = files({"x": (1, 1, 1, 1)}, layer("PReLU", "x", "y"), y=[[0.5]])
    assert drop_in(*paths, tmp_path / "out.npz").stderr == ""
    with zipfile.ZipFile(tmp_path / "out.npz") as archive:
        assert archive.getinfo("y/alpha.npy").compress_type == zipfile.ZIP_DEFLATED
    assert "prefer .npz" in drop_in(*paths, tmp_path / "out.npy").stderr
    assert np.load(tmp_path / "out.npy", allow_pickle=True).item() == {"y/alpha": 0.5}
    assert drop_in(*paths, tmp_path / "out.h5").returncode == 2 and not (tmp_path / "out.h5").exists()


def test_the_messages_read_what_caffe_wrote(answer):
    pb = get_caffe_pb()
    net = pb.NetParameter.FromString(answer("shared-parameters").files[1].read_bytes())
    last = net.layer[-1]
    assert (last.type, last.phase, list(last.blobs[0].shape.dim)) == ("InnerProduct", pb.TEST, [3, 3])
    assert (pb.Phase.Name(last.phase), pb.Phase.Value("TRAIN")) == ("TEST", 0)
    assert pb.Datum(label=3).SerializeToString() == b"\x28\x03"


@pytest.mark.conformance
def test_real_tensorpack_gives_caffes_numbers(answer, tmp_path):
    case, paths = answer("tensorpack"), [tmp_path / name for name in ("weights.npz", "x.npy", "result.npz")]
    assert drop_in(*case.files, paths[0]).returncode == 0
    np.save(paths[1], case.inputs["x"])
    oracles.run("tf1", Path(__file__).with_name("real_tensorpack.py"), *paths)
    with np.load(paths[2]) as result:
        assert len(result) == 12
        case.check(result, list(result))
