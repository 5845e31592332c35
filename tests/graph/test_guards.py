import numpy as np
import pytest

from regraft import RegraftError
from regraft.graph import control_flow
from regraft.graph.builder import Builder
from regraft.runtime.session import Session

FLOAT = np.dtype(np.float32)


def positive(g, x):
    with g.layer("check", "Assert"):
        return g.guard(x, g.op("Greater", x, 0), "x isn't positive")


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
@pytest.mark.parametrize("declared", [True, False], ids=["declared", "unknown-rank"])
def test_a_guard_hands_on_good_values_and_stops_at_a_bad_one(shape, declared):
    g = Builder()
    session = Session(g.finish({"y": positive(g, g.input("x", FLOAT, shape if declared else None))}))
    x = np.ones(shape, FLOAT)
    np.testing.assert_array_equal(session.run({"x": x})["y"], x, strict=True)
    x.flat[-1] = -1
    with pytest.raises(RegraftError, match=r"check stops the run: x isn't positive$"):
        session.run({"x": x})


def test_a_guard_lets_an_empty_tensor_pass():
    g = Builder()
    session = Session(g.finish({"y": positive(g, g.input("x", FLOAT, (None, 2)))}))
    assert session.run({"x": np.ones((0, 2), FLOAT)})["y"].shape == (0, 2)


def test_a_settled_guard_leaves_no_node_or_refuses():
    g = Builder()
    x = g.input("x", FLOAT, (2,))
    assert g.guard(x, g.constant(True), "never") is x
    with pytest.raises(RegraftError, match="always"):
        g.guard(x, g.constant(False), "always")


def test_a_guard_that_always_fails_stops_only_its_own_branch():
    g = Builder()
    x, taken = g.input("x", FLOAT, (2,)), g.input("taken", np.dtype(bool), ())
    (y,) = control_flow.cond(g, taken, lambda: [g.guard(x, g.constant(False), "wrong branch")], lambda: [x])
    session = Session(g.finish({"y": y}))
    assert session.run({"x": np.ones(2, FLOAT), "taken": np.array(False)})["y"].tolist() == [1, 1]
    with pytest.raises(RegraftError, match="wrong branch"):
        session.run({"x": np.ones(2, FLOAT), "taken": np.array(True)})
