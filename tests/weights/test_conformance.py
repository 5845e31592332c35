"""The real frameworks load what regraft writes, and real models survive every writer."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import regraft
from regraft.core.dtypes import dtype_named
from tests.weights.fixtures.real_listing import sample
from tests.weights.support import FIXTURES, WRITERS, described, listing, write
from tools import oracles

pytestmark = pytest.mark.conformance

COMMON = "bool int8 int16 int32 int64 uint8 uint16 float16 bfloat16 float32 float64 complex64"
SHAPES = {"scalar": sample("float32"), "empty": sample("float32", 0, 3), "large": sample("float32", 700, 500)}


def samples(types):
    return SHAPES | {f"type/{name}": sample(dtype_named(name), 3, 5) for name in types.split()}


def loaded(oracle, *args):
    return json.loads(oracles.run(oracle, FIXTURES / "real_load.py", *args).splitlines()[-1])


def test_tensorflow_1_restores_with_a_saver(tmp_path):
    values = samples(f"{COMMON} complex128") | {"words": np.array([b"", b"a\0", b"\xff" * 200], object)}
    values |= {f"{'long/' * 900}{number}": np.int32(number) for number in range(130)}  # for several blocks
    write(tmp_path / "modèle.ckpt", "tf-checkpoint", values)
    assert loaded("tf1", "saver", tmp_path) == described(values)


def test_tensorflow_2_restores_every_object_and_slot(tmp_path):
    saved, restored = loaded("modern", "objects", tmp_path, sys.executable, "-m", "regraft", "convert")
    assert any(".OPTIMIZER_SLOT" in name for name in regraft.load(tmp_path / "ours").weights)
    assert saved == restored


def test_pytorch_and_safetensors_load_every_type(tmp_path):
    values = samples(f"{COMMON} uint32 uint64 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu")
    write(tmp_path / "flat.safetensors", "safetensors", values)
    write(tmp_path / "flat.pt", "torch", values)
    inner = {"conv.weight": sample("complex128", 2)}
    write(
        tmp_path / "nested.pt",
        "torch",
        {"g.0.conv.weight": inner["conv.weight"]},
        {"g.0.conv.weight": ("g", 0, *inner)},
    )
    flat = dict.fromkeys(["flat", "mapped", "safetensors"], described(values))
    assert loaded("torch", "torch", tmp_path) == {**flat, "nested": {"g": {"0": described(inner)}}}


@pytest.mark.parametrize("model", ["timm/resnet18.a1_in1k", "distilbert/distilgpt2"])
def test_a_published_model_survives_every_writer(model, tmp_path, cli):
    import huggingface_hub
    import safetensors.numpy

    source = huggingface_hub.hf_hub_download(model, "model.safetensors")
    assert listing(source) == described(safetensors.numpy.load_file(source))
    for to, *flags in [*([to] for to in WRITERS), ["safetensors", "--shard-size", "20MB"]]:
        files = json.loads(cli("convert", source, "--to", to, "-o", tmp_path / "out", *flags, "--json").stdout)["files"]
        cli("diff", source, files[0])
        for file in files:
            Path(file).unlink()


def test_pytorch_loads_from_a_copy_what_it_loads_from_the_source(tmp_path):
    failures = json.loads(oracles.run("torch", FIXTURES / "real_torch_copies.py", tmp_path).splitlines()[-1])
    assert failures and not any(failures.values()), "\n".join(filter(None, failures.values()))


def test_tensorflow_2_restores_copies_by_every_path(tmp_path):
    command = [sys.executable, "-m", "regraft", "convert"]
    results = json.loads(oracles.run("modern", FIXTURES / "real_tf_copies.py", tmp_path, *command).splitlines()[-1])
    assert results == dict.fromkeys(["plain", "renamed", "iterator", "dropped", "moved", "like", "table"], True)
