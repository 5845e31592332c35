"""convert --keep, --drop, --rename, --dtype and --like, without a recipe."""

import numpy as np
import pytest

import regraft
from tests.weights.support import opened

ARRAYS = {
    "enc/a/w": np.float32([1 / 3]),
    "enc/a/w/Adam": np.float32([2]),
    "dec/w": np.float64([3]),
    "step": np.int64(9),
}


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"drop": "*/Adam"}, ["enc/a/w", "dec/w", "step"]),
        ({"keep": ["enc*", "step"], "drop": "*Adam"}, ["enc/a/w", "step"]),
        ({"keep": "*/w", "rename": "*/w=*.weight"}, ["enc/a.weight", "dec.weight"]),
        ({"keep": "*/w", "rename": {"enc/{x}/w": "{x}"}}, ["a", "dec/w"]),
        ({"keep": ["dec/w", "step"], "rename": ["dec/w=step", "step=dec/w"]}, ["step", "dec/w"]),
    ],
)
def test_choosing_and_renaming(port, options, names):
    assert list(port(ARRAYS, **options)) == names


def test_dtype_changes_floats_alone(port):
    got = port(ARRAYS, dtype=np.float16)
    assert [value.dtype.name for value in got.values()] == ["float16", "float16", "float16", "int64"]
    assert got["enc/a/w"] == np.float16(1 / 3)


def test_bfloat16_rounds_to_the_nearest_even(saved, tmp_path):
    source = saved("in.npz", {"w": np.float32([1 + 2**-8, 1 + 3 * 2**-8, 3e38])})
    regraft.convert(source, output=tmp_path / "out.safetensors", dtype="bfloat16")
    assert np.frombuffer((tmp_path / "out.safetensors").read_bytes()[-6:], "<u2").tolist() == [0x3F80, 0x3F82, 0x7F62]


def test_drop_also_serves_a_recipe(port):
    assert list(port(ARRAYS, "[[rule]]\nfrom = '*/w'\nto = '*'", drop=["*/Adam", "step"])) == ["enc/a", "dec"]


def test_a_renamed_tensor_stays_in_its_inner_dict(port, tmp_path):
    port({"g.old": np.float32([1])}, "nest = ['g']\nkeep = '*'")
    regraft.convert(tmp_path / "in.npz", output=tmp_path / "a.pt", recipe=tmp_path / "port.toml", rename="*old=*new")
    assert opened(tmp_path / "a.pt").nesting == {"g.new": ("g", "new")}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"drop": "Adam"}, "try '*Adam*'"),
        ({"keep": "dec/v"}, "did you mean dec/w"),
        ({"rename": "enc=encoder"}, "--rename enc matches no tensor"),
        ({"rename": "step=dec/w"}, "dec/w, from dec/w and from step"),
        ({"rename": ["enc*=a*", "*w=*b"]}, "both match enc/a/w"),
        ({"rename": "step"}, "OLD=NEW"),
        ({"dtype": "int8"}, "floating-point"),
        ({"set": "a=1"}, "there is no --recipe"),
        ({"like": {"step": np.int64([1, 2])}}, "step does not fit the target"),
    ],
)
def test_a_refusal(refusal, options, words):
    assert words in refusal(ARRAYS, **options)


@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn", "float8_e5m2"])
def test_a_cast_that_overflows_names_the_tensor(saved, tmp_path, cli, dtype):
    source = saved("in.npz", {"small": np.float32([1]), "big": np.float32([0, -1e6])})
    done = cli("convert", source, "--dtype", dtype, "-o", tmp_path / "out.safetensors", status=2)
    assert f"big: the value -1e+06 overflows {dtype}" in done.stderr
    assert list(tmp_path.iterdir()) == [source]
