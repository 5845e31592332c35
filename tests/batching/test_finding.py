from pathlib import PurePath

import numpy as np
import pytest

import regraft
from regraft.batching.jobs import Found, distinct_names
from regraft.batching.model_finder import search
from tests.models import dense


def found(zoo, graphs=True):
    everything = search(zoo, PurePath(), graphs, zoo / "out")
    models = [each for each in everything if isinstance(each, Found)]
    names = (name.as_posix() for name in distinct_names(models))
    files = {name: [path.name for path in model.paths] for name, model in zip(names, models, strict=True)}
    return files, {each.path.name: each.reason for each in everything if each not in models}


@pytest.mark.parametrize(
    ("files", "pairs"),
    [
        pytest.param("deploy.prototxt a.caffemodel b.CAFFEMODEL", {"a": "deploy", "b": "deploy"}, id="one-network"),
        pytest.param("train_val.prototxt deploy.prototxt a.caffemodel", {"a": "deploy"}, id="deploy-first"),
        pytest.param(
            "ResNet-50-deploy.prototxt ResNet-101-deploy.prototxt "
            "ResNet-50-model.caffemodel ResNet-101_iter_50.caffemodel",
            {"ResNet-50-model": "ResNet-50-deploy", "ResNet-101_iter_50": "ResNet-101-deploy"},
            id="by-name",
        ),
        pytest.param("deploy.prototxt snapshots/a.caffemodel", {"snapshots/a": "deploy"}, id="folder-above"),
        pytest.param("nets/det1.prototxt nets/det2.prototxt w/det2.caffemodel", {"w/det2": "det2"}, id="folder-beside"),
        pytest.param("a/deploy.prototxt b/net.caffemodel", {}, id="another-model-s-network"),
        pytest.param("small.prototxt large.prototxt net.caffemodel", {}, id="ambiguous"),
    ],
)
def test_caffe_pairs(zoo, caffe, files, pairs):
    caffe(*(zoo / name for name in files.split()))
    models, skipped = found(zoo)
    assert {name: paths[0].removesuffix(".prototxt") for name, paths in models.items() if len(paths) == 2} == pairs
    used = {name for paths in models.values() for name in paths}
    assert set(skipped) == {PurePath(name).name for name in files.split()} - used


@pytest.mark.parametrize(
    ("files", "said"),
    [("net.caffemodel", "no prototxt was found"), ("a.prototxt b.prototxt net.caffemodel", "a.prototxt or b.prototxt")],
)
def test_a_model_that_cannot_be_paired_fails_the_batch(cli, zoo, caffe, files, said):
    caffe(*(zoo / name for name in files.split()))
    done = cli("batch", zoo, "-o", "out", "--to", "onnx", status=2)
    assert said in done.stdout + done.stderr


def test_a_model_of_many_files_counts_once(zoo):
    np.savez("w.npz", a=np.ones(100), b=np.ones(100))
    regraft.convert("w.npz", output=zoo / "tf/model.ckpt")
    regraft.convert("w.npz", output=zoo / "hub/model.safetensors", shard_size=900)
    regraft.convert("w.npz", output=zoo / "served/1/variables/variables", to="tf-checkpoint")
    (zoo / "served/1/saved_model.pb").write_bytes(b"\x08\x01")
    (zoo / "solver.prototxt").write_text('net: "train.prototxt"\nbase_lr: 0.1\n')
    (zoo / "README.md").write_text("# Models")
    models, skipped = found(zoo, graphs=False)
    assert sorted(models) == ["hub/model", "served/1", "tf/model"]
    assert skipped == {"solver.prototxt": "a prototxt with no layers", "README.md": "not a model"}
    assert list(found(zoo)[0]) == ["served/1"]


def test_names_never_collide_and_links_do_not_loop(zoo, caffe):
    caffe(zoo / "deploy.prototxt", zoo / "net.caffemodel")
    for name in ("net.onnx", "net.onnx.onnx", "out/old.onnx"):
        dense(zoo / name)
    (zoo / "again").symlink_to(zoo.resolve())
    assert sorted(found(zoo)[0]) == ["net.caffemodel", "net.onnx", "net.onnx-2"]


def test_no_model_is_passed_over_for_its_name_or_its_neighbours(zoo):
    dense(zoo / "served/model.onnx")
    for name in ("saved_model.pb", "fingerprint.pb"):
        (zoo / "served" / name).write_bytes(b"\x08\x01")
    regraft.convert(zoo / "served/model.onnx", output=zoo / "run/checkpoint", to="torch")
    models, skipped = found(zoo, graphs=False)
    assert (sorted(models), skipped) == (["run/checkpoint", "served", "served/model"], {})


def test_what_stands_in_for_weights_is_tried_so_that_it_fails(zoo):
    for name in ("pytorch_model.bin", "vgg.npy", "deploy.prototxt", "index.html"):
        (zoo / name).write_text("<html>")
    (zoo / "other.bin").write_bytes(b"\xff" * 9)
    models, skipped = found(zoo, graphs=False)
    assert sorted(models) == ["pytorch_model", "vgg"]
    assert "web page" in skipped["deploy.prototxt"] and skipped["index.html"] == skipped["other.bin"] == "not a model"
