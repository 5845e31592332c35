"""A copy keeps what lies beside its tensors. test_conformance.py has PyTorch and TensorFlow judge the same."""

import json
import pickle
import pickletools
import shutil
import zipfile

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

import regraft
from regraft import RegraftError
from tests.weights.support import FIXTURES, arrays, opened

METADATA = {"format": "mlx", "lora_alpha": "32"}
GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_lora():
    save_file({"lora.down": np.ones(4, "f"), "lora.up": np.ones(4, "f")}, "a.safetensors", METADATA)
    return "a.safetensors"


@pytest.mark.parametrize(
    "options", [{}, {"dtype": "float16"}, {"rename": "lora.*=*"}, {"drop": "*up"}, {"shard_size": 16}], ids=str
)
def test_every_safetensors_file_has_the_metadata(options):
    done = regraft.convert(save_lora(), output="b.safetensors", verify=True, **options)
    found = [safe_open(file, "np").metadata() for file in done.files if file.suffix == ".safetensors"]
    assert found == [METADATA] * (2 if "shard_size" in options else 1)


def test_metadata_comes_back_from_shards_and_their_index(tmp_path):
    regraft.convert(save_lora(), output="b.safetensors", shard_size=16)
    index = tmp_path / "b.safetensors.index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"metadata": {"licence": "MIT"}}))
    regraft.convert(index, output="c.safetensors", shard_size=8, dtype="float16")
    assert json.loads((tmp_path / "c.safetensors.index.json").read_text())["metadata"]["licence"] == "MIT"
    assert "licence" in regraft.convert(index, output="d.safetensors").notes[0]
    assert safe_open("d.safetensors", "np").metadata() == METADATA
    regraft.convert("a.safetensors", output="e.safetensors", shard_size=16)
    assert [pair.name for pair in regraft.diff(index, "e.safetensors").values] == ["licence"]


def test_a_format_with_no_place_for_metadata_says_so():
    assert regraft.convert(save_lora(), output="b.npz").notes == [
        "left out, since npz has no place for it: the metadata"
    ]


def test_a_checkpoint_keeps_its_object_graph_and_its_iterator(tmp_path):
    source = FIXTURES / "objects.ckpt"
    regraft.convert(source, output="copy.ckpt", verify=True)
    assert regraft.diff(source, "copy.ckpt")
    assert opened(tmp_path / "copy.ckpt").value_names == opened(source).value_names != []


def test_the_object_graph_names_the_keys_that_are_left():
    regraft.convert(FIXTURES / "objects.ckpt", output="b.ckpt", drop="odd/*", rename=["types/*=kinds/*", "data/*=in/*"])
    graph = arrays("b.ckpt")[GRAPH].item()
    assert b"kinds/0/.ATTRIBUTES/VARIABLE_VALUE" in graph and b"in/.ATTRIBUTES/" in graph
    assert b"types/0/" not in graph and b"odd/" not in graph and b"data/.ATTRIBUTES/" not in graph


def pickled_texts(path):
    with zipfile.ZipFile(path) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        return {argument for _, argument, _ in pickletools.genops(archive.read(name))}


def test_a_torch_copy_keeps_plain_values_and_ties(tmp_path):
    source = FIXTURES / "zip.pt"
    regraft.convert(source, output="b.pt", verify=True)
    assert {"epoch", "argparse Namespace", "rate", 0.1} <= pickled_texts("b.pt")
    assert ("views.whole", "views.parameter", "views.subclass") in opened(tmp_path / "b.pt").ties
    assert regraft.diff(source, "b.pt")


@pytest.mark.parametrize(
    ("options", "want"),
    [
        ({}, {"net": {"w": [1], "kind": "conv"}, "epoch": 3}),
        ({"drop": "epoch"}, {"net": {"w": [1], "kind": "conv"}}),
        ({"keep": "net/w"}, {"net": {"w": [1]}}),
        ({"rename": "net/*=model/*"}, {"model": {"w": [1], "kind": "conv"}, "epoch": 3}),
        ({"rename": "epoch=step"}, {"net": {"w": [1], "kind": "conv"}, "step": 3}),
        ({"rename": "net/*=*"}, {"w": [1], "kind": "conv"}),
    ],
    ids=str,
)
def test_flags_act_on_plain_values_as_on_tensors(options, want):
    np.save("a.npy", {"net": {"w": np.ones(1), "kind": "conv"}, "epoch": 3})
    regraft.convert("a.npy", output="b.npy", verify=True, **options)
    assert np.load("b.npy", allow_pickle=True).item() == want


@pytest.mark.parametrize("rename", ["epoch=w", "epoch=step", "w=step"])
def test_a_rename_never_overwrites_a_plain_value(rename):
    np.save("a.npy", {"w": np.ones(1), "epoch": 3, "step": 9})
    with pytest.raises(RegraftError, match=r"taken|take the place"):
        regraft.convert("a.npy", output="b.npy", rename=rename)


class Program:
    def __reduce__(self):
        return print, ("ran",)


def test_a_copy_passes_on_no_code(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"w": np.ones(1), "hook": Program()}))
    with pytest.raises(RegraftError, match="would run code"):
        regraft.convert("a.pkl", output="b.npy")
    regraft.convert("a.pkl", output="b.npy", drop="hook")
    assert list(np.load("b.npy", allow_pickle=True).item()) == ["w"]


@pytest.mark.parametrize(
    ("name", "options", "to"),
    [("a.ckpt", {}, "torch"), ("a.ckpt", {"to": "tf-checkpoint"}, "tf-checkpoint"), ("a.pt", {}, "tf-checkpoint")],
)
def test_a_pytorch_ckpt_stays_one(name, options, to):
    shutil.copyfile(FIXTURES / "tar.pt", name)
    regraft.convert(name, output="b.ckpt", **options)
    assert regraft.load("b.ckpt").format == to


def test_zip_files_one_after_another_are_refused_as_a_distcp_shard(tmp_path):
    (tmp_path / "__0_0.distcp").write_bytes((FIXTURES / "no-checksums.pt").read_bytes() * 2)
    with pytest.raises(RegraftError, match="several zip archives"):
        regraft.load("__0_0.distcp")
