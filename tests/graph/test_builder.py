"""Whatever the builder folds or moves, the result must be what NumPy computes in the source's layout."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from regraft import RegraftError
from regraft.core.tensor import Tensor
from regraft.graph import control_flow
from regraft.graph.builder import Builder
from regraft.graph.common import origin_of
from regraft.graph.passes.replay import replay
from regraft.runtime.session import Session

FLOAT = np.dtype(np.float32)
FIRST = np.random.default_rng(0).standard_normal((2, 3, 4, 5), np.float32)
LAST = FIRST.transpose(0, 2, 3, 1)
ROW = np.arange(3, dtype=np.float32)
PLANE = np.arange(15, dtype=np.float32).reshape(5, 3)


def result(graph, **feeds):
    onnx.checker.check_model(ir.to_proto(graph.model), full_check=True)
    return Session(graph).run(feeds)["y"]


def ops(graph):
    return [node.op_type for node in graph.model.graph]


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        pytest.param(lambda g, x: g.op("Add", x, ROW), LAST + ROW, id="vector"),
        pytest.param(lambda g, x: g.op("Sub", PLANE, x), PLANE - LAST, id="matrix"),
        pytest.param(lambda g, x: g.op("Clip", x, 0, 1), LAST.clip(0, 1), id="scalars"),
        pytest.param(lambda g, x: g.op("Concat", x, x, axis=-2), np.concatenate([LAST, LAST], 2), id="concat"),
        pytest.param(lambda g, x: g.ops("Split", 2, x, [1, 2], axis=3)[1], LAST[..., 1:], id="split"),
        pytest.param(lambda g, x: g.op("Slice", x, [1, 2], [3, 9], [1, -1]), LAST[:, 1:3, :, 2:], id="slice"),
        pytest.param(lambda g, x: g.op("Gather", x, [2, 0], axis=1), LAST[:, [2, 0]], id="gather"),
        pytest.param(
            lambda g, x: g.op("Pad", x, [0, 1, 2, 3, 0, 4, 5, 6]),
            np.pad(LAST, [(0, 0), (1, 4), (2, 5), (3, 6)]),
            id="pad",
        ),
        pytest.param(lambda g, x: g.op("Tile", x, [1, 2, 1, 3]), np.tile(LAST, [1, 2, 1, 3]), id="tile"),
        pytest.param(lambda g, x: g.op("ReduceMax", x, [1]), LAST.max(1, keepdims=True), id="reduce"),
        pytest.param(lambda g, x: g.op("ReduceMax", x, [2], keepdims=0), LAST.max(2), id="reduce-away"),
        pytest.param(lambda g, x: g.op("Unsqueeze", x, [1]), LAST[:, None], id="unsqueeze"),
        pytest.param(lambda g, x: g.op("Softmax", x), np.exp(LAST) / np.exp(LAST).sum(3, keepdims=True), id="softmax"),
    ],
)
def test_ops_see_through_a_channels_last_view(build, expected):
    g = Builder()
    y = build(g, g.channels_last(g.input("x", FLOAT, (None, 3, 4, 5))))
    graph = g.finish({"y": g.channels_first(y)})
    assert "Transpose" not in ops(graph)
    np.testing.assert_allclose(np.moveaxis(result(graph, x=FIRST), 1, -1), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        pytest.param(lambda g, x: g.op("Reshape", x, [0, -1]), LAST.reshape(2, -1), id="flatten"),
        pytest.param(lambda g, x: g.op("ReduceMax", x, [0], keepdims=0), LAST.max(0), id="no-batch"),
        pytest.param(lambda g, x: g.op("Unsqueeze", x, [4]), LAST[..., None], id="after-the-channels"),
        pytest.param(lambda g, x: g.op("Gather", x, 1, axis=1), LAST[:, 1], id="one-index"),
        pytest.param(lambda g, x: g.op("Shape", x, start=0, end=3), [2, 4, 5], id="shape"),
    ],
)
def test_ops_that_depend_on_the_layout_get_the_source_s(build, expected):
    g = Builder()
    graph = g.finish({"y": build(g, g.channels_last(g.input("x", FLOAT, (None, 3, 4, 5))))})
    np.testing.assert_array_equal(result(graph, x=FIRST), expected)


def test_an_open_batch_needs_no_shape_arithmetic():
    g = Builder()
    x = g.input("x", FLOAT, (None, 3, 4, 5))
    sizes = g.cast(g.op("Shape", x), np.int32)
    rest = g.op("ReduceProd", g.op("Slice", sizes, [1], [4]))
    graph = g.finish({"y": g.op("Reshape", x, g.ints([g.op("Gather", sizes, 0), rest]), allowzero=1)})
    assert (ops(graph), graph.outputs["y"].shape) == (["Reshape"], (None, 60))
    np.testing.assert_array_equal(result(graph, x=FIRST), FIRST.reshape(2, 60))


def test_integer_division_folds_towards_zero():
    g = Builder()
    assert g.known(g.op("Div", g.constant([-7, 7, 2**62 + 1]), [2, -2, 1])).tolist() == [-3, -3, 2**62 + 1]


def test_a_weight_stays_unread_and_keeps_its_name_when_it_is_rearranged():
    g = Builder()
    unread = Tensor((5, 7), FLOAT, lambda: pytest.fail("the weight was read"))
    w = g.op("Mul", g.transpose(g.weight(unread, "fc/kernel"), [1, 0]), 2)
    graph = g.finish({"y": g.op("MatMul", g.input("x", FLOAT, (1, 7)), w)})
    assert ops(graph) == ["Mul", "MatMul"]
    assert origin_of(graph.model.graph.initializers["fc/kernel"]).role == "parameter"


def test_a_refusal_names_the_innermost_layer():
    g = Builder()
    said = r"^inner \(Sum\): Add cannot take float32 \(2, 3\), float32 \(4\)"
    with pytest.raises(RegraftError, match=said), g.layer("outer", "Call"), g.layer("inner", "Sum"):
        g.op("Add", g.input("x", FLOAT, (2, 3)), np.ones(4, FLOAT))


def doubling(steps):
    """x is joined to itself on even steps and has 1 added on odd ones, so its shape changes."""
    g = Builder()
    limit = g.constant(3) if steps == "fixed" else g.input("n", np.dtype(np.int64), ())

    def body(values):
        i, x, n = values
        even = g.op("Equal", g.op("Mod", i, 2), 0)
        (x,) = control_flow.cond(g, even, lambda: [g.op("Concat", x, x, axis=0)], lambda: [g.op("Add", x, 1)])
        return [g.op("Add", i, 1), x, n]

    start = [g.constant(0), g.input("x", FLOAT, (3,)), limit]
    return g.finish({"y": control_flow.loop(g, start, lambda v: g.op("Less", v[0], v[2]), body)[1]})


@pytest.mark.parametrize(
    ("steps", "unroll", "loops"), [("fixed", False, 1), ("fixed", True, 0), ("fed", False, 1), ("fed", True, 1)]
)
def test_a_loop_unrolls_only_if_its_length_is_known(steps, unroll, loops):
    graph = replay(doubling(steps), unroll=unroll)
    assert ops(graph).count("Loop") == loops
    np.testing.assert_array_equal(result(graph, x=ROW, n=np.array(3)), np.tile(ROW + 1, 4))
