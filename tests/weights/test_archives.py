import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

import regraft
from regraft import RegraftError
from regraft.api import archives
from tests.models import W, dense
from tests.requests import networks
from tests.weights.support import arrays, flip


def packed(tmp_path, kind="gztar"):
    return shutil.make_archive(str(tmp_path / "download/my model"), kind, tmp_path, "zoo")


@pytest.mark.parametrize("kind", ["gztar", "tar", "zip", "xztar"])
def test_the_model_in_an_archive_opens(tmp_path, kind):
    dense(tmp_path / "zoo/v1/net.onnx")
    (tmp_path / "zoo/README.md").write_text("A model.")
    archive = packed(tmp_path, kind)
    np.testing.assert_array_equal(arrays(archive)["w"], W)
    assert len(list((tmp_path / "download").iterdir())) == 1
    with pytest.raises(RegraftError, match="one of the inputs"):
        regraft.convert(archive, output=archive, to="npz")


def test_a_graph_and_its_weights_are_paired(tmp_path):
    regraft.demo(output=tmp_path / "zoo")
    assert regraft.load(packed(tmp_path, "tar")).outputs == ("prob",)


def test_batch_converts_an_archive_that_is_named_and_leaves_nothing_unpacked(tmp_path, monkeypatch):
    dense(tmp_path / "zoo/net.onnx")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr("tempfile.tempdir", None)
    archive = packed(tmp_path)
    assert regraft.batch(archive, output=tmp_path / "out", to="npz").converted == 1
    assert not list(scratch.iterdir())
    assert regraft.batch(archive, output=tmp_path / "out", to="npz").unchanged == 1
    np.testing.assert_array_equal(np.load(tmp_path / "out/my model.npz")["w"], W)
    with pytest.raises(RegraftError, match="an archive: name it"):
        regraft.batch(tmp_path / "download", output=tmp_path / "out", to="npz")


def test_several_models_are_listed_and_one_can_be_named(tmp_path):
    dense(tmp_path / "zoo/a.onnx")
    networks.onnx(tmp_path / "zoo")
    archive = packed(tmp_path)
    with pytest.raises(RegraftError, match=r"(?s)2 models.*tar\.gz/zoo/a\.onnx"):
        regraft.load(archive)
    assert list(regraft.load(f"{archive}/zoo/a.onnx").inputs) == ["x"]


def test_damage_is_noticed(tmp_path):
    dense(tmp_path / "zoo/net.onnx")
    packed(tmp_path)
    flip(archive := tmp_path / "download/my model.tar.gz", -6)  # in gzip's checksum, after the tar's end
    with pytest.raises(RegraftError, match="CRC"):
        regraft.load(archive)


def test_nothing_is_unpacked_outside_its_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../net.onnx", "x")
    with pytest.raises(RegraftError, match="outside"):
        regraft.load(tmp_path / "a.zip")
    link = tarfile.TarInfo("net.onnx")
    link.type, link.linkname = tarfile.SYMTYPE, str(dense(tmp_path / "private.onnx"))
    with tarfile.open(tmp_path / "b.tar", "w") as archive:
        archive.addfile(link, io.BytesIO())
    with pytest.raises(RegraftError, match="no model was found"):
        regraft.load(tmp_path / "b.tar")


def test_the_unpacked_size_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 1000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros.bin", bytes(1 << 20))
    with pytest.raises(RegraftError, match="unpacks to more than"):
        regraft.load(tmp_path / "a.zip")
