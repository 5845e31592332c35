"""The corners of `regraft.ops` that few formats lead into, against NumPy."""

import numpy as np
import pytest

from regraft.graph.builder import Builder
from regraft.ops.dense import einsum
from regraft.ops.elementwise import elementwise
from regraft.ops.indexing import hot
from regraft.runtime.session import Session


def run(build, *arrays):
    """The result must also have the shape that the builder told."""
    g, feed = Builder(), {f"x{number}": array for number, array in enumerate(arrays)}
    y = build(g, *(g.input(name, array.dtype, array.shape) for name, array in feed.items()))
    result = Session(g.finish({"y": y})).run(feed)["y"]
    assert result.shape == g.shape(y)
    return result


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [("kj, ji", [(2, 3), (3, 4)]), ("bj,jZ", [(2, 3), (3, 4)]), ("...ij,jk", [(5, 2, 3), (3, 4)]), ("ii", [(3, 3)])],
)
def test_an_einsum_needs_no_arrow(equation, shapes):
    arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    got = run(lambda g, *xs: einsum(g, equation, *xs), *arrays)
    np.testing.assert_allclose(got, np.einsum(equation, *arrays), atol=1e-5)


def test_rounding_away_from_zero_does_not_round_twice():
    x = np.float32([0.49999997, -0.49999997, 0.5, -2.5, 8388609, np.inf])
    assert run(lambda g, x: elementwise(g, "round_half_away", x), x).tolist() == [0, 0, 1, -3, 8388609, np.inf]


@pytest.mark.parametrize("axis", [-3, -2, -1, 0, 1, 2])
def test_a_one_hot_axis_may_count_from_either_end(axis):
    indices = np.array([[0, 3, 1], [2, 2, 0]])
    want = np.moveaxis(np.eye(4, dtype=bool)[indices], -1, axis)
    np.testing.assert_array_equal(run(lambda g, x: hot(g, x, 4, axis), indices), want)
