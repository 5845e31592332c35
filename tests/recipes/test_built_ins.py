"""The built-in recipes and their drop-ins. The expected names and transforms are those of the ports' own code."""

import subprocess
import sys

import numpy as np
import pytest

import regraft
from regraft.compat import i3d, stylegan2
from tests.recipes import sources

VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
GAN = sources.filled(sources.stylegan2([6, 6, 5, 4, 2], latent=7, depth=2))
INCEPTION = sources.filled(sources.inception_v1())
BLUR = np.outer([1, 3, 3, 1], [1, 3, 3, 1]).astype("f4")
UP = GAN["G_synthesis_1/16x16/Conv0_up/weight"][::-1, ::-1].transpose(3, 2, 0, 1)


def assert_holds(got, want):
    for name, value in want.items():
        np.testing.assert_array_equal(got[name], value, err_msg=name, strict=True)


def test_stylegan2_for_tensorflow(port):
    got = port(GAN, "stylegan2-tf2")
    pairs = {
        "discriminator/initial_fromrgb/conv/w": "D/64x64/FromRGB/weight",
        "discriminator/blocks/3/conv_skip/w": "D/8x8/Skip/weight",
        "generator/synthesis/blocks/1/conv_0/mod_bias/b": "G_synthesis/16x16/Conv0_up/mod_bias",
        "g_clone/synthesis/torgbs/3/conv/w": "G_synthesis_1/64x64/ToRGB/weight",
        "g_clone/w_avg": "Gs/dlatent_avg",
    }
    assert_holds(got, {key + VALUE: GAN[name] for key, name in pairs.items()} | {"save_counter" + VALUE: np.int64(1)})
    assert len(port.result.account.dropped) == 2 * (1 + 9)


@pytest.mark.parametrize(
    ("part", "kept"), [("generator", ("G/", "G_mapping/", "G_synthesis/")), ("discriminator", "D/")]
)
def test_one_network_needs_no_other(port, part, kept):
    whole = port(GAN, "stylegan2-tf2", set={"parts": part})
    alone = port(
        {name: value for name, value in GAN.items() if name.startswith(kept)}, "stylegan2-tf2", set={"parts": part}
    )
    assert {name.split("/")[0] for name in whole} == {part, "save_counter"} and list(whole) == list(alone)


def test_stylegan2_for_rosinality(port):
    want = {
        "g_ema.convs.2.conv.weight": UP[None],
        "g_ema.convs.2.conv.blur.kernel": BLUR / 16,
        "g.convs.3.conv.weight": GAN["G_synthesis/16x16/Conv1/weight"].transpose(3, 2, 0, 1)[None],
        "g.to_rgb1.conv.modulation.bias": GAN["G_synthesis/4x4/ToRGB/mod_bias"] + 1,
        "g.style.2.weight": GAN["G_mapping/Dense1/weight"].T,
        "d.convs.4.skip.0.kernel": BLUR / 64,
        "latent_avg": GAN["Gs/dlatent_avg"],
    }
    assert_holds(port(GAN, "stylegan2-rosinality"), want)


def test_stylegan2_for_ada(port):
    want = {
        "G_ema.synthesis.b16.conv0.weight": UP,
        "G.synthesis.b16.conv0.noise_const": GAN["G_synthesis/noise3"][0, 0],
        "G.synthesis.b4.conv1.noise_const": GAN["G_synthesis/noise0"][0, 0],
        "G.synthesis.b64.resample_filter": BLUR / 64,
        "D.b4.fc.weight": GAN["D/4x4/Dense0/weight"].T,
    }
    assert_holds(port(GAN, "stylegan2-ada"), want)


def test_i3d(port):
    got = port(INCEPTION, "i3d", set=["num_classes=400"])
    scope, stem = "RGB/inception_i3d/", INCEPTION["InceptionV1/Conv2d_1a_7x7/weights"]
    want = {
        "Conv3d_1a_7x7/conv_3d/w": np.stack([stem / np.float32(7)] * 7),
        "Conv3d_1a_7x7/batch_norm/beta": INCEPTION["InceptionV1/Conv2d_1a_7x7/BatchNorm/beta"].reshape(1, 1, 1, 1, 8),
        "Logits/Conv3d_0c_1x1/conv_3d/b": np.zeros(400, "f4"),
    }
    assert_holds(got, {scope + name: value for name, value in want.items()})
    logits = got[scope + "Logits/Conv3d_0c_1x1/conv_3d/w"]
    assert len(got) == 230 and logits.shape == (1, 1, 1, 128, 400)
    assert logits.std() == pytest.approx(0.88 / 128**0.5, rel=0.02)


@pytest.mark.parametrize("recipe", ["stylegan2-tf2", "stylegan2-rosinality", "stylegan2-ada", "i3d"])
def test_the_wrong_model_or_one_with_a_hole_is_refused(refusal, recipe):
    own, other = (INCEPTION, GAN) if recipe == "i3d" else (GAN, INCEPTION)
    assert refusal(other, recipe).startswith(f"{recipe}: the source ")
    holed = {
        name: value for name, value in own.items() if not name.endswith(("8x8/Conv1/mod_bias", "2b_1x1/BatchNorm/beta"))
    }
    assert "the source lacks" in refusal(holed, recipe)


def test_a_printed_recipe_can_be_used(cli, port):
    assert all(recipe.name in cli("recipes").stdout for recipe in regraft.recipes().recipes)
    assert_holds(port(INCEPTION, cli("recipes", "i3d").stdout), port(INCEPTION, "i3d"))
    assert "did you mean i3d?" in cli("recipes", "i3", status=2).stderr


def test_the_i3d_drop_in(saved, tmp_path, capsys):
    regraft.convert(saved("in.npz", INCEPTION), output=tmp_path / "inception_v1.ckpt")
    i3d.inflate_inception_v1_checkpoint_to_i3d(
        str(tmp_path / "inception_v1.ckpt"), str(tmp_path / "3d/model"), 9, 64, 5
    )
    assert sorted(path.name for path in (tmp_path / "3d").iterdir()) == [
        "checkpoint",
        "model.data-00000-of-00001",
        "model.index",
    ]
    i3d.inspect_checkpoint(tmp_path / "3d/model")
    assert "RGB/inception_i3d/Logits/Conv3d_0c_1x1/conv_3d/b (float32) [5]\n" in capsys.readouterr().out


@pytest.fixture
def official(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda arrays: regraft.convert(saved("in.npz", arrays), output="official-pretrained/model.ckpt")


def networks(folder):
    return {name.split("/")[0] for name in regraft.load(f"{folder}/ckpt-0").weights if name.endswith(VALUE)} - {
        "save_counter"
    }


def test_the_stylegan2_drop_in(official):
    official(GAN)
    done = subprocess.run(
        [sys.executable, "-m", "regraft.compat.stylegan2"], capture_output=True, text=True, check=True
    )
    assert f"D/Output/bias -> discriminator/last_bias/b{VALUE} (1)" in " ".join(done.stdout.split())
    assert (
        networks("official-converted/cuda")
        == networks("official-converted/ref")
        == {"generator", "g_clone", "discriminator"}
    )
    stylegan2.convert_official_generator_weights("out", False, True)
    stylegan2.convert_official_generator_weights("out", True, True)
    stylegan2.convert_official_discriminator_weights("out", False)
    for part in ("generator", "g_clone", "discriminator"):
        assert networks(f"out/{part}") == {part}


def test_the_stylegan2_drop_in_checks_its_input(official):
    with pytest.raises(regraft.RegraftError, match="official-pretrained: no such folder"):
        stylegan2.convert_official_weights_together("out", False)
    official({**GAN, "D/Output/bias": np.zeros(2, "f4")})
    with pytest.raises(regraft.RegraftError, match=r"D/Output/bias is \(2\)"):
        stylegan2.convert_official_weights_together("out", False)
