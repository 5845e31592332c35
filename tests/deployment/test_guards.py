import numpy as np
import pytest

from regraft import RegraftError
from regraft.formats.onnx.finishing import finish
from regraft.graph.builder import Builder
from regraft.graph.common import GUARD
from regraft.graph.export import Deployment
from regraft.graph.passes.folding import fold
from regraft.graph.passes.standard_opset import standardise
from regraft.runtime.session import Session


def guarded(shape):
    """-x, if x is positive and below 9, with both checks gathered in one flag."""
    g = Builder()
    x = g.input("x", np.dtype(np.float32), shape)
    with g.layer("check", "Assert"):
        positive = g.guard(g.constant(True), g.op("Greater", x, 0), "not positive")
        small = g.guard(g.constant(True), g.op("Less", x, 9), "too large")
        return g.finish({"y": g.guard(g.op("Neg", x), g.op("And", positive, small), "one failed")})


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
@pytest.mark.parametrize("opset", [11, 18])
def test_a_written_guard_stops_with_its_own_message(shape, opset):
    graph = finish(guarded(shape), Deployment(opset=opset))
    graph.unchanged = True
    session, x = Session(graph), np.full(shape, 2, np.float32)
    np.testing.assert_array_equal(session.run({"x": x})["y"], -x, strict=True)
    for bad, message in ((-x, "not positive"), (x * 5, "too large")):
        with pytest.raises(RegraftError, match=f"check stops the run: {message}"):
            session.run({"x": bad})


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
def test_a_written_guard_is_read_back_and_folded_away(shape):
    written = finish(guarded(shape), Deployment())
    written.unchanged = True
    graph = standardise(written)
    assert sum(node.op_type == GUARD for node in graph.model.graph) >= 2
    fold(graph)
    assert [node.op_type for node in graph.model.graph] == ["Neg"]
