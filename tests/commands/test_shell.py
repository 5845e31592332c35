"""The command as it is used in a terminal and in scripts."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.models import echo


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_inspect_folds_repeated_blocks_into_one_screen(cli):
    blocks = {f"encoder.layer.{n}.{part}.weight": np.ones(3) for n in range(48) for part in ("query", "key")}
    np.savez("a.npz", **blocks, **{"x" * 300: np.ones(2)})
    lines = cli("inspect", "a.npz").stdout.splitlines()
    assert len(lines) <= 50 and max(map(len, lines)) <= 120
    assert "encoder.layer.{0..47}.key.weight float64 (3) 48 times" in [" ".join(line.split()) for line in lines]
    assert all(name in cli("inspect", "a.npz", "--all").stdout for name in ["encoder.layer.31.key.weight", "x" * 300])


@pytest.mark.parametrize("args", [["inspect", "none.onnx"], ["inspect", "none.onnx", "--unknown"]])
def test_a_refusal_is_json_too(cli, args):
    done = cli(*args, "--json", status=2)
    error = json.loads(done.stdout)["error"]
    assert error["message"] in done.stderr and all(line in done.stderr for line in error["details"])
    assert not cli(*args, status=2).stdout


PIXELS = np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8)


@pytest.mark.parametrize(
    ("values", "want"),
    [
        (PIXELS.transpose(2, 0, 1)[None], PIXELS),
        (PIXELS[None] / 255, PIXELS),
        (PIXELS[..., 0] * 1.0, PIXELS[..., 0]),
        (np.array([[-0.1, 0.2, 1.1]] * 2), [[0, 51, 255]] * 2),
    ],
    ids=["channels-first", "0-to-1", "grey", "overshoot"],
)
def test_an_output_is_saved_as_an_image(cli, tmp_path, values, want):
    np.save("x.npy", values)
    cli("run", echo(tmp_path / "a.onnx", ",".join(map(str, values.shape))), "--input", "x.npy", "-o", "y.PNG")
    np.testing.assert_array_equal(Image.open("y.PNG"), want)


@pytest.mark.parametrize(
    "values", [PIXELS / 127.5 - 1, PIXELS * 9.0, np.ones((2, 5, 6, 3))], ids=["signed", "large", "two"]
)
def test_an_output_that_is_not_one_image_is_refused(cli, tmp_path, values):
    np.save("x.npy", values)
    model = echo(tmp_path / "a.onnx", ",".join(map(str, values.shape)))
    assert ".npy" in cli("run", model, "--input", "x.npy", "-o", "y.png", status=2).stderr


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("float", np.float32([[1 / 3, -1e-30, np.inf], [np.nan, 2, 3]])),
        ("int64", np.int64([[2**62 + 1, -5, 0]])),
        ("uint64", np.uint64([[2**64 - 1, 1, 0]])),
        ("bool", np.array([[True, False, True]])),
    ],
)
def test_the_text_that_run_writes_is_read_back(cli, tmp_path, kind, values):
    model = echo(tmp_path / "a.onnx", "N,3", kind)
    np.save("x.npy", values)
    cli("run", model, "--input", "x.npy", "-o", "y.txt")
    (tmp_path / "Y 2.TXT").write_text((tmp_path / "y.txt").read_text(), "utf-8-sig", newline="\r\n")
    cli("run", model, "--input", "Y 2.TXT", "-o", "back.npy")
    np.testing.assert_array_equal(np.load("back.npy"), values, strict=True)


def test_strings_have_a_line_each(cli, tmp_path):
    model = echo(tmp_path / "a.onnx", "N", "string")
    (tmp_path / "x.txt").write_text("bée\n\npage\fbreak\n", "utf-8-sig", newline="\r\n")
    cli("run", model, "--input", "x.txt", "-o", "y.npy")
    assert np.load("y.npy").tolist() == ["bée", "", "page\fbreak"]
    np.save("x.npy", ["two\nlines"])
    assert "line breaks" in cli("run", model, "--input", "x.npy", "-o", "y.txt", status=2).stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 2 3 4", "do not fill"),
        ("1 two 3", "two"),
        ("1 2\n3 4\n5 6", "3 rows and 2 columns"),
        ("", "do not fill"),
        ("1,2,3\n4,,5,6", "line 2: a value is missing"),
    ],
)
def test_text_that_does_not_fit_is_refused(cli, tmp_path, text, words):
    (tmp_path / "x.txt").write_text(text)
    assert words in cli("run", echo(tmp_path / "a.onnx", "N,3"), "--input", "x.txt", status=2).stderr


def test_a_comma_that_may_be_a_decimal_point_is_refused_unless_the_shape_settles_it(cli, tmp_path):
    (tmp_path / "x.txt").write_text("1,5\n2,5\n3,5\n")
    run = "run", echo(tmp_path / "a.onnx", "N,2"), "--input", "x.txt"
    assert "1,5 may be one number or two" in cli(*run, status=2).stderr
    cli(*run, "--shape", "x=3,2", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [[1, 5], [2, 5], [3, 5]]


def test_a_decimal_that_is_whole_in_float64_is_that_integer(cli, tmp_path):
    (tmp_path / "x.txt").write_text("0.99999999999999999999")
    cli("run", echo(tmp_path / "a.onnx", "1", "int64"), "--input", "x.txt", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [1]


def test_large_integers_in_text_are_exact_beside_decimals(cli, tmp_path):
    (tmp_path / "x.txt").write_text("9007199254740993 1.0 2e3")
    cli("run", echo(tmp_path / "a.onnx", "3", "int64"), "--input", "x.txt", "-o", "y.npy")
    assert np.load("y.npy").tolist() == [2**53 + 1, 1, 2000]


@pytest.mark.parametrize("choice", ["--phase=train", "--signature=predict", "--stage=deploy", "--level=0"])
def test_a_choice_of_graph_is_refused_where_the_format_has_none(cli, tmp_path, choice):
    done = cli("run", echo(tmp_path / "a.onnx", "3"), "--fill", "ones", choice, status=2)
    assert f"{choice.partition('=')[0]} does not apply to ONNX files" in done.stderr


def test_diff_renames_and_chooses(cli):
    np.savez("a.npz", **{"module.body": np.ones(2), "module.head": np.ones(3)})
    np.savez("b.npz", body=np.ones(2), head=np.zeros(3), slot=np.ones(1))
    renamed = "diff", "a.npz", "b.npz", "--rename", "module.*=*"
    assert "1 of 2 tensors in common" in cli(*renamed, status=1).stdout
    assert cli(*renamed, "--keep", "body").stdout == cli(*renamed, "--drop", "head", "--drop", "sl*").stdout
    assert "matches no tensor" in cli(*renamed, "--keep", "nothing", status=2).stderr
    assert "no tensor to compare" in cli(*renamed, "--drop", "*", status=2).stderr


def test_a_gpu_build_that_pip_has_overwritten_is_named(cli, tmp_path, monkeypatch):
    builds = {"onnxruntime": ["onnxruntime-gpu", "onnxruntime"]}
    monkeypatch.setattr("importlib.metadata.packages_distributions", lambda: builds)
    done = cli("run", echo(tmp_path / "a.onnx", "1"), "--fill", "ones", "--provider", "nothing", status=2)
    assert "onnxruntime-gpu is installed, but pip has put" in done.stderr
