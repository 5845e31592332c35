"""The layout, the names and the axes' names of inputs and outputs, and the options together."""

import json

import numpy as np
import onnx
import pytest

import regraft
from regraft.graph.passes import image_layout
from tests.deployment.support import IMAGE, assert_close, converted, noise, ops, run, shapes, source
from tests.models import save_onnx

I64 = np.int64
WEIGHTS = {"k": (3, 4, 3, 3), "k1": (3, 4, 3), "grey": (3, 1, 3, 3), "c": (4,), "d": (3,), "m": (6, 2)}
WEIGHTS |= {"zero": I64([0]), "plane": I64([2, 1, 5, 6]), "rows": I64([-1, 6])}
LAST = "t = Transpose<perm = [0, 3, 1, 2]>({}) u = Conv(t, k) {} = Transpose<perm = [0, 2, 3, 1]>(u)".format
TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


@pytest.mark.parametrize(
    ("body", "shape", "layout", "given", "result", "left"),
    [
        ("y = Conv(x, k)", IMAGE, "nhwc", TO_LAST, TO_LAST, "Transpose Conv Transpose"),
        ("y = Conv(x, k)", IMAGE, "nchw", None, None, "Conv"),
        ("y = Conv(x, k1)", (2, 4, 7), "nhwc", (0, 2, 1), (0, 2, 1), "Transpose Conv Transpose"),
        (f"a = Sub(x, c) {LAST('a', 'b')} y = Mul(b, d)", (2, 5, 6, 4), "nchw", TO_FIRST, TO_FIRST, "Sub Conv Mul"),
        (LAST("x", "y"), (4, 4, 4, 4), "nchw", TO_FIRST, TO_FIRST, "Conv"),
        (f"a = Unsqueeze(x, zero) {LAST('a', 'y')}", (5, 6, 4), "nchw", (2, 0, 1), TO_FIRST, "Unsqueeze Conv"),
        ("a = Reshape(x, plane) y = Conv(a, grey)", (2, 5, 6, 1), "nchw", TO_FIRST, None, "Conv"),
        ("y = MatMul(x, m)", (2, 5, 6), "nhwc", None, None, "MatMul"),
    ],
    ids=["nhwc", "as-it-is", "1d", "both-edges", "square", "no-batch", "one-channel", "a-sequence"],
)
def test_layout(tmp_path, body, shape, layout, given, result, left):
    path, x = source(tmp_path, body, shape, **WEIGHTS), noise(*shape)
    moved, (want,) = converted(path, layout=layout), run(path, x)
    (got,) = run(moved, x.transpose(given) if given else x)
    assert_close(got, want.transpose(result) if result else want)
    assert ops(moved) == left


def test_layout_says_where_it_found_no_channels(tmp_path):
    path = source(tmp_path, "y = MatMul(x, m)", (2, 5, 6), **WEIGHTS)
    assert "no channel axis in x, y" in regraft.convert(path, output=tmp_path / "out.onnx", layout="nchw").notes[0]


@pytest.mark.parametrize("suffix", [".onnx", ".fb"])
@pytest.mark.parametrize("names", [{"x": "y", "y": "x"}, {"x": "a", "y": "k"}], ids=["exchanged", "taken-inside"])
def test_rename_and_layout_are_verified(tmp_path, names, suffix):
    path, target = source(tmp_path, "a = Conv(x, k) y = Tanh(a)", **WEIGHTS), tmp_path / f"out{suffix}"
    assert regraft.convert(path, output=target, rename=names, layout="nhwc", verify=True).verified
    got = regraft.load(target).run({names["x"]: noise(*IMAGE).transpose(TO_LAST)})
    assert_close(got[names["y"]], run(path, noise(*IMAGE))[0].transpose(TO_LAST))


def test_verify_does_not_trust_the_layout_pass(tmp_path, monkeypatch):
    def spoil(graph, orders):
        return change(graph, {"x": (0, 3, 2, 1), "y": orders["y"]})

    change = image_layout.change_layout
    monkeypatch.setattr(image_layout, "change_layout", spoil)
    with pytest.raises(regraft.RegraftError):
        converted(source(tmp_path, "y = Conv(x, k)", (2, 4, 5, 5), **WEIGHTS), layout="nhwc", verify=True)
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.onnx", {"rename": {"a": "b"}}, "no input or output called a"),
        ("out.onnx", {"rename": {"x": "y"}}, "both x and y would be called y"),
        ("out.onnx", {"rename": "x="}, "not empty"),
        ("out.onnx", {"layout": "hwc"}, "no such choice"),
        ("out.onnx", {"dtype": "bfloat16"}, "float16 or float32"),
        ("out.fb", {"opset": 13}, "--opset is for writing ONNX"),
        ("out.py", {"dtype": "float16"}, "does not apply to torch-source"),
        ("out.npz", {"fold": True}, "--fold is for writing a graph"),
        ("out.npz", {"layout": "nchw"}, "--layout is for writing a graph"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(tmp_path, name, options, message):
    with pytest.raises(regraft.RegraftError, match=message):
        regraft.convert(source(tmp_path, "a = Conv(x, k) y = Tanh(a)", **WEIGHTS), output=tmp_path / name, **options)
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize(
    ("inputs", "body", "named"),
    [
        (
            "float[?, 4, ?, ?] x",
            "y = Conv(x, k)",
            {"x": ["batch", 4, "height", "width"], "y": ["batch", 3, "y_2", "y_3"]},
        ),
        ("float[?, 2, 3] x", "y = Reshape(x, rows)", {"y": ["batch", 6]}),
        ("float[?, 2, 6] x", "y = Reshape(x, rows)", {"y": ["y_0", 6]}),
        ("float[?, 2] x, float[?, 3] z", "y = Concat<axis = 1>(x, z)", {"z": ["batch", 3], "y": ["batch", 5]}),
        ("float[?, 2] x, float[?, 2] z", "y = Concat<axis = 0>(x, z)", {"z": ["z_0", 2], "y": ["y_0", 2]}),
        ("float[n, 4, h, 6] x", "y = Conv(x, k)", {"x": ["n", 4, "h", 6], "y": ["n", 3, "y_2", 4]}),
    ],
    ids=["image", "same-count", "other-count", "one-batch", "two-batches", "the-files-own"],
)
def test_dynamic_axes_share_a_name_only_if_they_share_a_size(tmp_path, inputs, body, named):
    stored = {"k": noise(3, 4, 3, 3), "rows": WEIGHTS["rows"]}
    path = save_onnx(tmp_path / "source.onnx", f"g ({inputs}) => (y) {{ {body} }}", stored)
    assert named.items() <= shapes(converted(path, fold=True)).items()


def test_a_batch_takes_the_options_as_flags_and_as_keys_and_records_them(cli, tmp_path):
    source(tmp_path, "y = Conv(x, k)", **WEIGHTS)
    keys = 'opset = 11\nlayout = "nhwc"\nfold = true\ndtype = "float16"\nrename = { x = "pixels" }'
    models = f'[[model]]\npaths = "source.onnx"\noutput = "keys.onnx"\n{keys}\n[[model]]\npaths = "source.onnx"\n'
    models += 'output = "flags.onnx"'
    (tmp_path / "models.toml").write_text(f"version = 1\n{models}")
    flags = "--to", "onnx", "--opset", 13, "--layout", "NCHW", "--fold", "--rename", "y=map", "--verify", "--json"
    assert json.loads(cli("batch", tmp_path / "models.toml", "-o", tmp_path / "out", *flags).stdout)["converted"] == 2
    for name, recorded in {
        "keys": {"opset": "11", "layout": "nhwc", "fold": "true", "dtype": "float16", "rename": "x=pixels"},
        "flags": {"opset": "13", "layout": "nchw", "fold": "true", "rename": "y=map"},
    }.items():
        metadata = onnx.load(tmp_path / "out" / f"{name}.onnx").metadata_props
        assert recorded.items() <= {entry.key: entry.value for entry in metadata}.items()
