import numpy as np
import onnx
import pytest

import regraft
from regraft.core import tensor
from tests.deployment.support import IMAGE, assert_same, converted, noise, ops, run, source
from tests.models import save_onnx

F, I64 = np.float32, np.int64
WEIGHTS = {
    **dict.fromkeys(["gamma", "beta", "mean", "bias"], (4,)),
    **dict.fromkeys(["c", "d"], (4, 1, 1)),
    **dict.fromkeys(["k", "k2"], (4, 4, 3, 3)),
    **{"grouped": (4, 2, 3, 3), "line": (4, 4, 1, 3), "m": (6, 4), "mt": (4, 6), "wide": (120, 4), "widet": (4, 120)},
    **{"row": (6,), "row2": (6,), "short": (4,), "bias2": (4,), "column": (4, 1)},
    **{"var": F([0.5, 1, 2, 3]), "two": F(2), "one": F(1), "zero": F(0), "six": F(6), "slope": F(0.1)},
    **{"magic": F(12582912), "hole": F([1, 0, 1, 1]).reshape(4, 1, 1), "ones": np.ones((3, *IMAGE), F)},
    **{"rows": I64([-1, 6]), "flat": I64([2, -1]), "axis2": I64([2]), "axes": I64([1, 2, 3]), "none": I64([0] * 8)},
    **{"levels": np.int8(noise(4, 4, 3, 3) * 20), "steps": F([0.1, 0.2, 0.3, 0.4]), "same": I64(IMAGE)},
}
NORM = "BatchNormalization({}, gamma, beta, mean, var)".format
ROWS = "r = Reshape(x, rows)"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"a = Conv(x, k, bias) y = {NORM('a')}", "Conv"),
        ("a = Conv<group = 2>(x, grouped) b = Mul(c, a) e = Sub(d, b) f = Div(e, two) y = Neg(f)", "Conv"),
        (f"a = ConvTranspose(x, k) y = {NORM('a')}", "ConvTranspose"),
        (f"a = ConvTranspose<group = 2>(x, grouped, bias) y = {NORM('a')}", "ConvTranspose"),
        (f"{ROWS} a = Gemm<alpha = 2.0, beta = 3.0>(r, m, bias) y = {NORM('a')}", "Reshape Gemm"),
        (f"{ROWS} a = Gemm<transB = 1>(r, mt) y = {NORM('a')}", "Reshape Gemm"),
        (f"{ROWS} a = MatMul(r, m) y = {NORM('a')}", "Reshape Gemm"),
        ("a = MatMul(x, m) b = Add(a, bias) e = Mul(b, short) y = Add(e, bias2)", "MatMul Add"),
        (
            "p = ReduceMax(x, axis2) a = Conv(p, line) b = Squeeze(a, axis2) y = Mul(b, column)",
            "ReduceMax Conv Squeeze",
        ),
        ("a = Conv(x, k) b = Transpose<perm = [0, 2, 3, 1]>(a) y = Mul(b, short)", "Conv Transpose"),
        (f"a = {NORM('x')} b = Mul(a, c) y = Add(b, d)", "BatchNormalization"),
        ("a = Mul(x, row) b = Add(a, row2) e = Div(b, two) y = Sub(e, row)", "Mul Add"),
        # Into the layer that follows
        (f"a = {NORM('x')} y = Conv<group = 2>(a, grouped, bias)", "Conv"),
        ("a = Mul(x, c) y = Conv<pads = [1, 1, 1, 1]>(a, k)", "Conv"),
        ("a = Mul(x, c) y = ConvTranspose<group = 2>(a, grouped)", "ConvTranspose"),
        (f"{ROWS} a = Add(r, row) b = Mul(a, row2) y = Gemm<alpha = 2.0>(b, m)", "Reshape Gemm"),
        (f"{ROWS} a = Add(r, row) b = Mul(a, row2) y = Gemm<transB = 1>(b, mt)", "Reshape Gemm"),
        # What must stay
        (f"a = {NORM('x')} y = Conv<pads = [1, 1, 1, 1]>(a, k)", "BatchNormalization Conv"),
        ("a = Conv(x, k) b = Mul(a, c) y = Add(a, b)", "Conv Mul Add"),
        ("a = Conv(x, k) y = Mul(a, short)", "Conv Mul"),
        ("a = Conv(x, k) y = Div(a, hole)", "Conv Div"),
        ("a = Conv(x, k) y = Div(c, a)", "Conv Div"),
        ("a = Add(x, magic) y = Sub(a, magic)", "Add Sub"),
        ("y = Mul(x, ones)", "Unsqueeze Mul"),
        ("w = DequantizeLinear<axis = 0>(levels, steps) a = Conv(x, w) y = Mul(a, c)", "DequantizeLinear Conv Mul"),
        # Constants, idle ops and repeats
        ("u = ReduceMean(k, axes) v = Sub(k, u) w = Tanh(v) y = Conv(x, w)", "Conv"),
        ("w = Cast<to = 1>(levels) v = Mul(w, slope) y = Conv(x, v)", "Conv"),
        ("w = ReduceSumSquare<noop_with_empty_axes = 1>(row) y = Mul(x, w)", "Mul"),
        ("a = Dropout(x) b = Mul(a, one) e = Pad(b, none) f = Add(zero, e) y = Relu(f)", "Relu"),
        ('a = Resize<mode = "cubic">(x, , , same) y = Tanh(a)', "Tanh"),
        ("y = Dropout(x)", "Identity"),
        ("a = Tanh(x) b = Tanh(x) y = Mul(a, b)", "Tanh Mul"),
        ("a = Relu(x) b = Min(a, six) y = Max(b, slope)", "Clip"),
        ("a = Mul(x, slope) y = Max(a, x)", "LeakyRelu"),
        ("a = Mul(x, two) y = Max(a, x)", "Mul Max"),
        (f"{ROWS} y = Reshape(r, flat)", "Reshape"),
        ("a = Transpose<perm = [0, 2, 3, 1]>(x) b = Flatten(a) y = MatMul(b, wide)", "Flatten MatMul"),
        ("a = Transpose<perm = [0, 2, 3, 1]>(x) b = Flatten(a) y = Gemm<transB = 1>(b, widet)", "Flatten Gemm"),
        ("y = ConvTranspose<strides = [2, 2], pads = [0, 1, 1, 0]>(x, k)", "ConvTranspose"),
    ],
)
def test_folding_keeps_the_values_and_leaves_these_ops(tmp_path, body, left):
    path = source(tmp_path, body, **WEIGHTS)
    folded = converted(path, fold=True)
    assert_same(folded, path, noise(*IMAGE) * 3)
    assert ops(folded) == left


def test_half_of_a_dynamic_axis_is_not_taken_for_the_whole(tmp_path):
    path = source(tmp_path, "a, b = Split<num_outputs = 2>(x) y = Relu(a)", shape=("N", 4))
    assert_same(converted(path, fold=True), path, noise(6, 4))


def test_a_loop_with_no_first_flag_still_stops_when_its_body_says_so(tmp_path):
    text = """g (float[4] x) => (float[4] y) { y = Loop(five, , x) <body = b (int64 i, bool go, float[4] v) =>
        (bool more, float[4] u) { more = Less(i, one) u = Add(v, v) }> }"""
    path = save_onnx(tmp_path / "source.onnx", text, {"five": I64(5), "one": I64(1)})
    assert_same(converted(path, fold=True), path, noise(4))


def test_loops_that_nest_too_deeply_to_be_rebuilt_are_refused(tmp_path):
    body = "y7 = Add(x7, x7)"
    for n in reversed(range(7)):
        m = n + 1
        edges = f"(int64 i{m}, bool go{m}, float[4] x{m}) => (bool more{m}, float[4] y{m})"
        body = f"y{n} = Loop(one, , x{n}) <body = b{m} {edges} {{ more{m} = Identity(go{m}) {body} }}>"
    path = save_onnx(tmp_path / "source.onnx", f"g (float[4] x0) => (float[4] y0) {{ {body} }}", {"one": I64(1)})
    with pytest.raises(regraft.RegraftError, match="loops nest too deeply"):
        converted(path, fold=True)
    np.testing.assert_array_equal(run(converted(path), {"x0": noise(4)})[0], 2 * noise(4))


@pytest.mark.parametrize(
    "text",
    [
        "g (optional(float[4]) x) => (bool y) { y = OptionalHasElement(x) }",
        "g (seq(float[4]) x) => (seq(float[4]) y) { y = Identity(x) }",
    ],
)
def test_an_input_that_is_no_tensor_does_not_become_one(tmp_path, text):
    path = save_onnx(tmp_path / "source.onnx", text, {})
    with pytest.raises(regraft.RegraftError, match="x is a sequence or is optional"):
        converted(path, fold=True)
    assert onnx.load(converted(path)).graph.input[0].type == onnx.load(path).graph.input[0].type


def test_a_fetched_tensor_is_not_folded_away(tmp_path):
    path = source(tmp_path, f"a = Conv(x, k) y = {NORM('a')}", **WEIGHTS)
    assert ops(converted(path, fold=True, fetch=["a", "y"])) == "Conv BatchNormalization"


def test_a_kernel_that_is_shared_and_scaled_alike_is_stored_once(tmp_path):
    body = "a = Conv(x, k) b = Mul(a, c) r = Relu(x) e = Conv(r, k) f = Mul(e, c) y = Add(b, f)"
    folded = converted(path := source(tmp_path, body, **WEIGHTS), fold=True)
    assert_same(folded, path, noise(*IMAGE))
    assert [weight.name for weight in onnx.load(folded).graph.initializer] == ["k"]


def test_a_kernel_is_scaled_rightly_when_its_rows_span_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(tensor, "CHUNK_BYTES", 100)
    path = source(tmp_path, "a = Conv(x, k) y = Mul(a, c)", k=(12, 4, 3, 3), c=(12, 1, 1))
    assert_same(converted(path, fold=True), path, noise(*IMAGE))


def test_a_branch_is_folded_too(tmp_path):
    text = """g (float[2, 4, 5, 6] x, bool b) => (float[2, 4, 3, 4] y) { y = If(b) <
        then_branch = t () => (float[2, 4, 3, 4] p) { a = Conv(x, k) p = Mul(a, c) },
        else_branch = e () => (float[2, 4, 3, 4] q) { q = Conv(x, k) }> }"""
    path = save_onnx(tmp_path / "source.onnx", text, {"k": noise(4, 4, 3, 3), "c": noise(4, 1, 1)})
    folded = converted(path, fold=True)
    for taken in (True, False):
        assert_same(folded, path, {"x": noise(*IMAGE), "b": np.array(taken)})
    assert [len(branch.g.node) for branch in onnx.load(folded).graph.node[0].attribute] == [1, 1]


def test_an_input_with_a_default_stays_unless_it_is_a_layers_weight(tmp_path):
    text = """g (float[2, 6] x, float[6, 4] w, float[2, 4] state) => (float[2, 4] y) {
        a = MatMul(x, w) y = Add(a, state) }"""
    path = save_onnx(tmp_path / "source.onnx", text, {"w": noise(6, 4), "state": noise(2, 4)})
    done = regraft.convert(path, output=tmp_path / "out.onnx", fold=True)
    assert "can no longer be fed" in done.notes[0] and done.notes[0].endswith(": w")
    for feed in ({}, {"state": noise(2, 4, seed=1)}):
        assert_same(tmp_path / "out.onnx", path, {"x": noise(2, 6), **feed})
    assert_same(converted(path, opset=11), path, {"x": noise(2, 6), "w": noise(6, 4, seed=1)})


def test_other_writers_take_a_folded_graph(tmp_path):
    path = source(tmp_path, f"a = Conv(x, k) y = {NORM('a')}", **WEIGHTS)
    regraft.convert(path, output=tmp_path / "net.fb", fold=True)
    got = regraft.load(tmp_path / "net.fb").run(noise(*IMAGE))["y"]
    np.testing.assert_allclose(got, run(path, noise(*IMAGE))[0], atol=1e-4)
    assert "var" not in regraft.load(tmp_path / "net.fb").weights
