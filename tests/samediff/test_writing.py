"""Written files, run by real ND4J (as conformance tests) and by regraft's own reader."""

import numpy as np
import onnx
import pytest

import regraft
from regraft.core.source import Selection
from regraft.formats.samediff import reading
from regraft.formats.samediff.schema import Kind
from regraft.formats.samediff.writing.registry import WRITERS
from tests.samediff import graphs
from tests.samediff.helpers import assert_agree, cases, onnx_file, unpack
from tests.tensorflow.graphs import node, placeholder, write
from tools.nd4j.driver import Nd4jError

BRANCHES = """g (float[2] x, bool flag) => (float[2] y, float[2] z) {
    y, z = If(flag) <
        then_branch = a () => (float[2] p, float[2] q) { p = Neg(x) q = Constant<value_floats = [7.0, 8.0]>() },
        else_branch = b () => (float[2] r, float[2] s) { r = Relu(x) s = Mul(r, x) }>
}"""
BOUNDED = """g (float[1] x, int64 limit) => (float[1] y, float[N, 1] steps) {
    zero = Constant<value_int = 0>() one = Constant<value_int = 1>() five = Constant<value_int = 5>()
    first = Less(zero, limit)
    y, steps = Loop(five, first, x) <body = b (int64 i, bool go, float[1] v) => (bool more, float[1] w, float[1] row) {
        next = Add(i, one) more = Less(next, limit) w = Add(v, v) row = Neg(w) }>
}"""


@pytest.fixture(params=["reader", pytest.param("nd4j", marks=pytest.mark.conformance)])
def run(request):
    if request.param == "reader":
        return lambda path, inputs, outputs: regraft.load(path).run(inputs, outputs)
    nd4j = request.getfixturevalue("nd4j")
    # From the second run on, ND4J puts results into memory that holds old ones.
    return lambda path, inputs, outputs: nd4j.run(path, inputs, outputs, repeats=1).outputs


def written(path, **options):
    regraft.load(path).save(path.with_name("written.fb"), **options)
    return path.with_name("written.fb")


@pytest.mark.parametrize("op", graphs.FAMILIES)
def test_op(op, run, request, tmp_path):
    is_real = request.node.get_closest_marker("conformance")
    for seed in range(2 if not is_real else 30 if graphs.FAMILIES[op] is graphs.window else 6):
        case = graphs.case(op, seed)
        onnx.save(case.model(leave_open=seed % 2), tmp_path / "case.onnx")
        got = run(written(tmp_path / "case.onnx"), case.inputs, case.outputs)
        assert_agree(got, case.expected(), f"of {case}, seed {seed}")


def test_every_written_op_has_cases():
    assert WRITERS.keys() - {"Guard"} == graphs.FAMILIES.keys()  # regraft's own op, which no ONNX file has


@pytest.mark.parametrize("case", cases("frozen"))
def test_frozen_graph(case, run, tmp_path):
    path, inputs, want = unpack(case, tmp_path)
    assert_agree(run(written(path, outputs=list(want)), inputs, list(want)), want)


def test_an_open_batch_stays_open(run, tmp_path):
    path, inputs, want = unpack("frozen-cnn", tmp_path)
    model = written(path, inputs={"input_0": (None, 8, 9, 3)}, outputs=list(want))
    for rows in ([1], [0, 1, 1]):
        got = run(model, {"input_0": inputs["input_0"][rows]}, list(want))
        assert_agree(got, {name: array[rows] for name, array in want.items()})


def test_a_declared_batch_size_opens(run, tmp_path):
    graph = """g (float[1, 4] x) => (float[1, 2] a, float[1, 2] b) { a, b = Split<axis = 1, num_outputs = 2>(x) }"""
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert_agree(run(written(onnx_file(tmp_path, graph)), {"x": x}, ["a", "b"]), {"a": x[:, :2], "b": x[:, 2:]})


@pytest.mark.conformance
@pytest.mark.parametrize("shape", [(3, 4), (2, 6), (4, 2)])
def test_nd4j_throws_for_a_size_that_the_file_was_not_made_for(shape, nd4j, tmp_path):
    graph = """g (float[2, 4] x) => (float[2, 2] a, float[2, 2] b) { a, b = Split<axis = 1, num_outputs = 2>(x) }"""
    model = written(onnx_file(tmp_path, graph), inputs={"x": (2, 4)})
    with pytest.raises(Nd4jError, match=r"x has the shape \(2, 4\)"):
        nd4j.run(model, {"x": np.ones(shape, np.float32)}, ["a"])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("int64", np.int64), ("bool", bool)])
def test_an_open_axis_splits_evenly(axis, kind, dtype, run, tmp_path):
    graph = f"""g ({kind}[N, H, W] x) => ({kind}[?, ?, ?] a, {kind}[?, ?, ?] b, {kind}[?, ?, ?] c) {{
        turned = Transpose(x) a, b, c = Split<axis = {axis}, num_outputs = 3>(turned) }}"""
    model = written(onnx_file(tmp_path, graph))
    for shape in [(3, 3, 3), (6, 3, 9)]:
        x = np.random.default_rng(0).integers(0, 4, shape).astype(dtype)
        assert_agree(run(model, {"x": x}, ["a", "b", "c"]), dict(zip("abc", np.split(x.T, 3, axis), strict=True)))


@pytest.mark.conformance
def test_nd4j_throws_if_an_open_axis_does_not_split_evenly(nd4j, tmp_path):
    graph = """g (float[N] x) => (float[?] a, float[?] b) { a, b = Split<axis = 0, num_outputs = 2>(x) }"""
    with pytest.raises(Nd4jError, match="split"):
        nd4j.run(written(onnx_file(tmp_path, graph)), {"x": np.ones(5, np.float32)}, ["a", "b"])


def test_depth_to_space_leaves_the_image_open(run, tmp_path):
    graph = "g (float[N, 4, H, W] x) => (float[N, 1, P, Q] y) { y = DepthToSpace<blocksize = 2>(x) }"
    got = run(written(onnx_file(tmp_path, graph)), {"x": np.arange(8, dtype=np.float32).reshape(1, 4, 1, 2)}, ["y"])
    assert_agree(got, {"y": np.float32([[[[0, 2, 1, 3], [4, 6, 5, 7]]]])})


def test_resizing_takes_the_batch_size_from_another_tensor(run, tmp_path):
    graph = """g (float[N, 1, 1, 2] x, float[M] other) => (float[K, 1, 1, 4] y) <int64[3] rest = {1, 1, 4}> {
        batch = Shape(other) sizes = Concat<axis = 0>(batch, rest) y = Resize(x, , , sizes) }"""
    x = np.arange(6, dtype=np.float32).reshape(3, 1, 1, 2)
    got = run(written(onnx_file(tmp_path, graph)), {"x": x, "other": np.float32([0, 0, 0])}, ["y"])
    assert_agree(got, {"y": x.repeat(2, axis=3)})


def test_the_statistics_of_an_onnx_file_are_constants(tmp_path):
    graph = """g (float[1, 2] x) => (float[1, 2] y)
        <float[2] a = {1, 2}, float[2] b = {3, 4}, float[2] c = {5, 6}, float[2] d = {7, 8}>
        { y = BatchNormalization(x, a, b, c, d) }"""
    variables = reading.read(written(onnx_file(tmp_path, graph)), Selection()).network.variables
    assert {name for name, variable in variables.items() if variable.kind == Kind.TRAINABLE} == {"a", "b"}


def test_convert_counts_the_arrays_in_the_file(tmp_path):
    result = regraft.convert(unpack("frozen-cnn", tmp_path)[0], output=tmp_path / "out.fb")
    assert result.tensors == len(regraft.load(tmp_path / "out.fb").weights)


@pytest.mark.parametrize(("flag", "y", "z"), [(True, [1, -2], [7, 8]), (False, [0, 2], [0, 4])])
def test_branches(flag, y, z, run, tmp_path):
    got = run(written(onnx_file(tmp_path, BRANCHES)), {"x": np.float32([-1, 2]), "flag": np.array(flag)}, ["y", "z"])
    assert_agree(got, {"y": np.float32(y), "z": np.float32(z)})


@pytest.mark.parametrize(("limit", "steps"), [(0, 0), (1, 1), (3, 3), (9, 5)])
def test_a_loop_that_may_stop_early(limit, steps, run, tmp_path):
    got = run(written(onnx_file(tmp_path, BOUNDED)), {"x": np.float32([1]), "limit": np.array(limit)}, ["y", "steps"])
    assert_agree(got, {"y": np.float32([2**steps]), "steps": -np.float32([2**i for i in range(1, steps + 1)])[:, None]})


def test_outputs_that_are_inputs_constants_or_each_other(run, tmp_path):
    graph = """g (float[2] x) => (float[2] a, float[2] b, float[2] c, float[2] d) <float[2] w = {3, 4}> {
        a = Identity(x) b = Neg(x) c = Identity(b) d = Identity(w) }"""
    want = dict(zip("abcd", np.float32([[1, 2], [-1, -2], [-1, -2], [3, 4]]), strict=True))
    assert_agree(run(written(onnx_file(tmp_path, graph)), {"x": want["a"]}, list(want)), want)


@pytest.mark.conformance
def test_weights_are_trainable_and_statistics_are_not(nd4j, tmp_path):
    path, inputs, want = unpack("frozen-cnn", tmp_path)
    trainable = nd4j.run(written(path, outputs=list(want)), inputs, list(want)).trainable
    assert {"Conv2D/filter", "BiasAdd/bias", "MatMul/b"} < set(trainable)
    assert len(trainable) == 6  # those, the depthwise kernel, and the scale and offset of the normalisation


def test_the_file_tells_its_outputs_even_where_one_feeds_another(tmp_path):
    path, _, want = unpack("frozen-cnn", tmp_path)
    assert regraft.load(written(path, outputs=list(want))).outputs == tuple(want)


def test_every_op_that_cannot_be_written_is_named_at_once(cli, tmp_path):
    graph = "g (float[2, 2] x) => (float y, int64[2, N] z) { y = Det(x) z = NonZero(x) }"
    message = cli("convert", onnx_file(tmp_path, graph), "-o", tmp_path / "out.fb", status=2).stderr
    assert "Det" in message
    assert "NonZero" in message
    assert not (tmp_path / "out.fb").exists()


def test_a_loop_with_no_bound_is_refused(tmp_path):
    with pytest.raises(regraft.RegraftError, match="no limit to its steps"):
        written(onnx_file(tmp_path, BOUNDED.replace("Loop(five,", 'Loop("",')))


def test_a_model_past_the_limit_is_refused_before_writing(monkeypatch, tmp_path):
    monkeypatch.setattr("regraft.formats.samediff.writing.LARGEST", 1000)
    with pytest.raises(regraft.RegraftError, match="at most 2 GB"):
        written(unpack("frozen-cnn", tmp_path)[0])
    assert [path.name for path in tmp_path.iterdir()] == ["model.pb"]


def test_the_same_model_gives_the_same_bytes(tmp_path):
    path = unpack("frozen-dynamic-rnn", tmp_path)[0]
    assert written(path).read_bytes() == written(path).read_bytes()


@pytest.mark.parametrize(
    ("op", "indices"),
    [
        ("Gather(x, i)", [0, 3]),
        ("Gather(x, i)", [0, -4]),
        ("GatherND(x, i)", [[0, 2]]),
        ("GatherElements<axis = 1>(x, i)", [[0, 2]]),
        ("ScatterND(x, i, x)", [[0], [1], [3]]),
    ],
)
def test_an_index_out_of_range_stops_the_run(op, indices, run, tmp_path):
    sizes, rank = ", ".join(map(str, np.shape(indices))), "A" if op.startswith("GatherND") else "A, B"
    path = written(onnx_file(tmp_path, f"g (float[3, 2] x, int64[{sizes}] i) => (float[{rank}] y) {{ y = {op} }}"))
    x = np.ones((3, 2), np.float32)
    assert run(path, {"x": x, "i": np.zeros_like(indices)}, ["y"])["y"].all()
    with pytest.raises((Nd4jError, regraft.RegraftError), match=r"indices in range|the run failed"):
        run(path, {"x": x, "i": np.int64(indices)}, ["y"])


def test_a_negative_index_stops_the_run_where_tensorflow_stops(run, tmp_path):
    graph = write(tmp_path, placeholder("x", 3), placeholder("i", 2, dtype="INT32"), node("y", "Gather", "x", "i"))
    with pytest.raises((Nd4jError, regraft.RegraftError), match=r"indices in range|the run failed"):
        run(written(graph), {"x": np.ones(3, np.float32), "i": np.int32([0, -1])}, ["y"])
