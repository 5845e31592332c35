import json
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import regraft
from tests.models import W, dense, echo, save_onnx

X = np.array([[1, -2, 3], [0, 1, 0]], np.float32)
PIXELS = np.arange(2 * 5 * 3, dtype=np.uint8).reshape(2, 5, 3)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dense(tmp_path / "my model.ONNX")
    np.save("x.npy", X.astype(np.float64))
    np.savez("x.npz", x=X)
    Image.fromarray(PIXELS).save("a.png")


@pytest.mark.parametrize("given", ["x.npy", "x=x.npy", "x.npz", "x=x.npz", "x=[[1,-2,3],[0,1.,.0]]"])
def test_ways_to_give_an_input(cli, given):
    cli("run", "my model.ONNX", "--input", given, "-o", "y.NPY")
    np.testing.assert_allclose(np.load("y.NPY"), np.maximum(X @ W, 0), atol=1e-5)


def test_a_typed_list_is_one_row_however_long(tmp_path):
    result = regraft.run(echo(tmp_path / "e.onnx", "N,200"), input="x=" + ",".join(map(str, range(200))))
    assert result.outputs["y"].tolist() == [list(range(200))]


def test_a_model_takes_an_array_for_its_only_input():
    np.testing.assert_allclose(regraft.load("my model.ONNX").run(X)["y"], np.maximum(X @ W, 0), atol=1e-5)


def test_saving_does_not_ignore_an_option_of_loading():
    with pytest.raises(regraft.RegraftError, match="already open"):
        regraft.load("my model.ONNX").save("pinned.onnx", pin={"x": X})


def test_pixels_of_more_than_eight_bits_are_never_clipped(tmp_path):
    model = echo(tmp_path / "e.onnx", "1,1,2,2")
    (tmp_path / "deep.pgm").write_bytes(b"P5 1 1 65535 \xc8\xc8")
    assert (regraft.run(model, input="deep.pgm").outputs["y"] == 200).all()
    Image.new("F", (2, 2), 0.5).save("floats.tif")
    with pytest.raises(regraft.RegraftError, match="no known range"):
        regraft.run(model, input="floats.tif")


def test_all_gives_inner_tensors_and_an_open_batch_is_filled_with_one_row(cli):
    cli("run", "my model.ONNX", "--fill", "ones", "--all", "-o", "all.npz")
    assert list(np.load("all.npz")) == ["h", "y"]
    np.testing.assert_allclose(np.load("all.npz")["h"], W.sum(0, keepdims=True), atol=1e-5)


def test_text_holds_one_value_a_line(cli, tmp_path):
    cli("run", echo(tmp_path / "e.onnx", "3"), "--input", "0.1,2,-3", "-o", "y.txt")
    assert (tmp_path / "y.txt").read_text() == "0.1\n2.0\n-3.0\n"


@pytest.mark.parametrize("text", [b"ant\nb\xc3\xa9e\ncat", b"\xef\xbb\xbfant\r\nb\xc3\xa9e \r\ncat\r\n\r\n"])
def test_top_with_labels(cli, tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text)
    model = echo(tmp_path / "e.onnx", "N,3")
    done = cli("run", model, "--input", "x.npy", "--top", 2, "--labels", "labels.txt", "--json")
    rows = [[(s["index"], s["value"], s["label"]) for s in row["scores"]] for row in json.loads(done.stdout)["top"]]
    assert rows == [[(2, 3, "cat"), (0, 1, "ant")], [(1, 1, "bée"), (0, 0, "ant")]]


def test_json_is_strict_when_a_result_is_not_a_number(cli, tmp_path):
    model = save_onnx(tmp_path / "log.onnx", "g (float[3] x) => (float[3] y) { y = Log(x) }")
    done = cli("run", model, "--input", "-1,0,1", "--json")
    assert json.loads(done.stdout, parse_constant=pytest.fail)["outputs"]["y"]["values"] == ["nan", "-inf", 0]


def test_profile_names_each_layer():
    profile = regraft.run("my model.ONNX", fill="zeros", profile=True).profile
    assert [(layer.name, layer.type) for layer in profile] == [("h_node", "MatMul"), ("y_node", "Relu")]


@pytest.mark.parametrize(("shape", "axes"), [("1,3,2,5", (0, 3, 1, 2)), ("N,H,W,3", (0, 1, 2, 3))])
def test_an_image_takes_the_network_s_layout(tmp_path, shape, axes):
    result = regraft.run(echo(tmp_path / "e.onnx", shape), input="a.png", bgr=True, mean=[1, 2, 3], scale=0.5)
    np.testing.assert_array_equal(result.outputs["y"], ((PIXELS[None, ..., ::-1] - [1, 2, 3]) / 2).transpose(axes))


def test_a_mean_image_is_cropped_at_its_centre(tmp_path):
    mean = np.arange(3 * 4 * 9.0).reshape(1, 3, 4, 9)
    np.save("mean.npy", mean)
    result = regraft.run(echo(tmp_path / "e.onnx", "1,3,2,5"), fill="zeros", mean="mean.npy")
    np.testing.assert_array_equal(result.outputs["y"], -mean[..., 1:3, 2:7])


@pytest.mark.parametrize("batch", ["N", "1", "4"])
def test_a_folder_gives_one_row_an_image_resized_and_in_order(tmp_path, batch):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/notes.txt").write_text("not an image")
    Image.new("RGB", (9, 7), (10, 10, 10)).save("in/a.PNG")
    Image.new("I;16", (3, 3), 200 * 257).save("in/b.png")
    result = regraft.run(echo(tmp_path / "e.onnx", f"{batch},1,2,2"), input="in", top=1)
    np.testing.assert_array_equal(result.outputs["y"], np.repeat([10, 200], 4).reshape(2, 1, 2, 2))
    assert [ranking.sample.name for ranking in result.top] == ["a.PNG", "b.png"]


def test_rows_that_are_not_copies_of_one_image_stay(tmp_path):
    text = "g (float[4,1,1,1] x, float[4,1,1,1] k) => (float[4,1,1,1] y, int64[4] s) { y = Mul(x, k) s = Shape(x) }"
    Image.new("L", (1, 1), 7).save("seven.png")
    given = {"x": "seven.png", "k": np.arange(4).reshape(4, 1, 1, 1)}
    outputs = regraft.run(save_onnx(tmp_path / "two.onnx", text), input=given).outputs
    assert (outputs["y"].ravel().tolist(), outputs["s"].tolist()) == ([0, 7, 14, 21], [4, 1, 1, 1])


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "no value is given for x"),
        (["--input", "xx=x.npy"], "did you mean x?"),
        (["--input", "x=[[[1,2,3]]]"], "x takes (?, 3), and was given (1, 1, 3)"),
        (["--input", "x=[[1,2]]"], "x takes (?, 3), and was given (1, 2)"),
        (["--input", "x.npy", "--input", "x=x.npy"], "must say which input"),
        (["--input", "y.npy"], "y.npy: no such file"),
        (["--input", "a.png"], "not the shape of an image"),
        (["--input", "x.npy", "-o", "x.npy"], "one of the inputs"),
        (["--input", "x.npy", "--all", "-o", "out.npy"], "use .npz"),
        (["--input", "x.npy", "-o", "out.csv"], ".npz, .npy or .txt"),
        (["--input", "x.npy", "-o", "out.npz/"], "not a folder"),
        (["--fill", "ones", "--shape", "x=1,3", "--shape", "x=2,3"], "given twice for x"),
        (["--fill", "ones", "--shape", "x=two,3"], "not a shape"),
        (["--fill", "ones", "--shape", "x=1,?"], "cannot be filled"),
        (["--fill", "ones", "--provider", "abacus"], "CPUExecutionProvider"),
        (["--fill", "ones", "--fetch", "\x1b[2J"], "\\x1b[2J"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(cli, tmp_path, arguments, said):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = cli("run", "my model.ONNX", *arguments, status=2)
    assert said in done.stderr and not done.stdout
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(("dtype", "value"), [("int32", 0.5), ("uint8", 256), ("uint8", -1), ("float", 1e300)])
def test_a_value_that_the_input_cannot_hold_is_refused(tmp_path, dtype, value):
    with pytest.raises(regraft.RegraftError, match="cannot hold"):
        regraft.load(echo(tmp_path / "e.onnx", "1", dtype)).run({"x": [value]})


def test_a_pin_that_the_input_cannot_hold_is_refused(cli, tmp_path):
    assert "cannot hold" in cli("run", echo(tmp_path / "e.onnx", "1", "int32"), "--pin", "x=[0.5]", status=2).stderr


def test_a_provider_that_runs_no_node_is_refused():
    with pytest.raises(regraft.RegraftError, match="can run no node"):
        regraft.run("my model.ONNX", fill="ones", provider="azure")


@pytest.mark.parametrize("target", ["sizes", "joined"])
def test_a_batch_that_the_graph_has_built_in_stays(tmp_path, target):
    text = f"""g (float[1,2,2] x) => (float[1,4] y) {{
        joined = Concat<axis = 0>(one, rest) flat = Reshape(x, {target}) y = Softmax(flat) }}"""
    model = save_onnx(tmp_path / "fixed.onnx", text, {"sizes": [1, -1], "one": [1], "rest": [-1]})
    with pytest.raises(regraft.RegraftError, match="batch of 1 built in"):
        regraft.convert(model, output="open.onnx", shape="x=?,2,2")


def test_on_windows_only_paths_are_patterns(cli, monkeypatch):
    np.savez("weights.npz", conv1=X, dense=X)
    np.save("conv9.npy", X)
    monkeypatch.setattr("regraft.cli.options.sys", SimpleNamespace(platform="win32"))
    cli("convert", "weig*.npz", "--keep", "conv*", "-o", "kept.npz")
    assert list(np.load("kept.npz")) == ["conv1"]
