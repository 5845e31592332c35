"""The real frameworks load what the recipes, inflate and match write, and compute the source's numbers with it."""

import json
import re
import shlex
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import regraft
from tests.recipes import sources
from tools import oracles

pytestmark = pytest.mark.conformance

FIXTURES = Path(__file__).parent / "fixtures"
REGRAFT = [sys.executable, "-m", "regraft"]


def real(oracle, script, *args, **options):
    return json.loads(oracles.run(oracle, FIXTURES / script, *args, **options).splitlines()[-1])


def test_tensorflow_2_consumes_the_stylegan2_checkpoint(saved, tmp_path):
    sizes = [6, 6, 5, 4, 2], 7, 3
    source = sources.filled(sources.stylegan2(*sizes))
    regraft.convert(saved("in.npz", source), recipe="stylegan2-tf2", to="tf-checkpoint", output=tmp_path / "out/ckpt-0")
    from_rgb, up, counter = real("modern", "real_stylegan2.py", tmp_path / "out", json.dumps(sizes))
    np.testing.assert_array_equal(from_rgb, source["D/64x64/FromRGB/weight"])
    np.testing.assert_array_equal(up, source["G_synthesis_1/16x16/Conv0_up/weight"])
    assert counter == 1


def test_tensorflow_1_restores_i3d_and_a_still_clip_gives_the_2d_activations(tmp_path):
    found = real("tf1", "real_i3d.py", tmp_path, *REGRAFT, "convert", "--recipe", "i3d", "--set", "num_classes=3")
    assert found["restored"] == 230
    assert max(found["errors"][4:6]) < 1e-5 and found["errors"][0] > 1e-2


def test_pytorch_sees_the_2d_activations_in_a_still_clip(tmp_path):
    errors = real("torch", "real_video.py", tmp_path, *REGRAFT, "inflate")
    assert max(errors["average"][3:6]) < 1e-5 and errors["average"][0] > 1e-2
    assert max(errors["center"]) < 1e-5


def test_pytorch_reproduces_each_source_with_what_match_drafts(tmp_path):
    with zipfile.ZipFile(FIXTURES / "pairs.zip") as archive:
        archive.extractall(tmp_path)
    names = [path.name.removesuffix(".sample.npz") for path in tmp_path.glob("*.sample.npz")]
    for name in names:
        source = tmp_path / f"{name}.{'caffemodel' if name.startswith('caffe') else 'npz'}"
        ported = tmp_path / f"{name}.ported.pt"
        like = ported.rename(tmp_path / "like.pt")
        regraft.match(source, like=like, output=tmp_path / "port.toml")
        regraft.convert(source, recipe=tmp_path / "port.toml", output=ported)
    errors = real("torch", "real_ports.py", "check", tmp_path, *names)
    assert len(errors) == 12 and max(errors.values()) < 1e-5, errors


def test_the_worked_port_of_the_manual(cli, tmp_path, monkeypatch):
    import huggingface_hub

    manual = (Path(__file__).parents[2] / "docs/guides/recipes.md").read_text(encoding="utf-8")
    blocks = dict(reversed(re.findall(r"```(\w+)\n(.*?)```", manual.partition("## A worked port")[2], re.DOTALL)))
    source = huggingface_hub.hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    monkeypatch.chdir(tmp_path)
    Path("model.safetensors").symlink_to(source)
    Path("gpt2.toml").write_text(blocks["toml"])
    Path("model.py").write_text(blocks["python"])
    command, *shown = blocks["console"].splitlines()
    assert cli(*shlex.split(command)[2:]).stdout.splitlines() == shown
    assert real("torch", "real_gpt2.py", source, "model.py", cwd=tmp_path) < 1e-4
