"""A transform keeps its meaning when it is written as a recipe, and its inverse undoes it. The answers are NumPy's."""

import numpy as np
import pytest

from regraft.core.transforms import Add, Divide, Flip, Rearrange, Reorder, Reshape, Scale, Transpose, inverse
from regraft.recipe.writer import Transfer, recipe_text

X = np.arange(72, dtype="f4").reshape(6, 3, 4)


@pytest.mark.parametrize(
    ("steps", "want"),
    [
        ([Transpose((2, 0, 1))], X.transpose(2, 0, 1)),
        ([Reshape((-1, 2))], X.reshape(36, 2)),
        ([Flip((0, 2))], X[::-1, :, ::-1]),
        ([Reorder((1, 2, 0), axis=1)], X[:, [1, 2, 0]]),
        ([Add(1, 2, 4)], X + np.float32([0, 0, 1, 1, 0, 0])[:, None, None]),
        ([Rearrange("h c m -> (c m) 1 h")], X.reshape(6, 1, 12).T),
        ([Rearrange("(s c) a b -> (c s) a b", c=3)], X[[0, 3, 1, 4, 2, 5]]),
        ([Rearrange("... _0 -> _0 (...)")], X.reshape(18, 4).T),
        ([Rearrange("(sizes self) ... -> (self sizes) ...", sizes=2)], X[[0, 3, 1, 4, 2, 5]]),
        ([Transpose((-1, 0, -2))], X.transpose(2, 0, 1)),
        ([Scale(4), Divide(0.5)], X * 8),
        ([Transpose((1, 2, 0)), Reshape((12, 6)), Transpose((1, 0))], X.reshape(6, 12)),
    ],
)
def test_there_and_back(port, steps, want):
    def applied(steps, array):
        return port({"a": array}, recipe_text("", [Transfer("b", ("a",), tuple(steps))], ["a"], ["b"]))["b"]

    np.testing.assert_array_equal(applied(steps, X), want, strict=True)
    np.testing.assert_array_equal(applied(inverse(steps, X.shape), want), X, strict=True)


@pytest.mark.parametrize("magnitude", [np.ones((3, 1, 1), "f4"), np.ones(6, "f4"), np.ones((6, 1, 1), "i4")])
def test_a_weight_norm_needs_a_magnitude_that_fits(refusal, magnitude):
    recipe = '[[rule]]\nfrom = ["v", "g"]\nto = "w"\nweight_norm = true'
    assert "weight_norm" in refusal({"v": X, "g": magnitude}, recipe)
