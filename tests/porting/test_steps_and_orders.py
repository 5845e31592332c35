"""The parts of `port` that need no PyTorch: the steps and the orders that it finds, and how it writes them."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import regraft
from regraft.core.tensor import Tensor
from regraft.core.transforms import Flip, Rearrange, Reorder, Slice, Sum, Transpose
from regraft.core.weights import Weights
from regraft.graph.common import Origin
from regraft.porting.index_steps import steps_for
from regraft.porting.signatures import Signature, aligned
from regraft.porting.stored_weights import of_graph
from regraft.recipe.writer import Transfer, recipe_text
from regraft.runtime.tracing.step_graph import StepGraph


def applied(steps, array):
    tensor = Tensor.of(array)
    for step in steps:
        tensor = step.apply(tensor)
    return tensor.numpy()


def numbered(*shape):
    return np.arange(np.prod(shape)).reshape(shape)


@pytest.mark.parametrize(
    ("shape", "change", "want"),
    [
        pytest.param((4, 6), lambda x: x, [], id="copy"),
        pytest.param((3, 3, 4, 6), lambda x: x.transpose(3, 2, 0, 1), [Transpose((3, 2, 0, 1))], id="kernel"),
        pytest.param((1, 1, 4, 6), lambda x: x.transpose(3, 2, 0, 1), [Transpose((3, 2, 0, 1))], id="pointwise"),
        pytest.param((6, 4, 3, 3), lambda x: x[..., ::-1, ::-1], [Flip((2, 3))], id="mirrored"),
        pytest.param((4, 18), lambda x: x[:, 6:12].T, [Slice(1, 6, 12), Transpose((1, 0))], id="a-third"),
        pytest.param((12, 5), lambda x: np.roll(x, 6, 0), [Reorder((1, 0))], id="halves"),
        pytest.param((12,), lambda x: x.reshape(4, 3)[[0, 2, 1, 3]].ravel(), [Reorder((0, 2, 1, 3))], id="gates"),
        pytest.param(
            (24, 5),
            lambda x: x.reshape(3, 4, 2, 5).swapaxes(1, 2).reshape(24, 5),
            [Rearrange("(a b c) d -> (a c b) d", b=4, c=2)],
            id="rotary",
        ),
    ],
)
def test_the_usual_changes_take_the_usual_steps(shape, change, want):
    assert steps_for(change(numbered(*shape)), shape) == want


def test_an_order_that_repeats_in_each_head_is_written_once():
    x = numbered(12 * 8, 5)
    by_head = x.reshape(12, 8, 5)[:, [0, 2, 1, 3, 4, 5, 6, 7]]
    for want in (by_head, by_head.reshape(x.shape)):
        steps = steps_for(want, x.shape)
        np.testing.assert_array_equal(applied(steps, x), want)
        assert [len(step.blocks) for step in steps if isinstance(step, Reorder)] == [8]


def test_a_value_cannot_be_taken_twice():
    assert steps_for(np.array([0, 0, 1, 1]), (2,)) is None


@settings(max_examples=150)
@given(st.lists(st.integers(1, 4), min_size=1, max_size=5), st.data())
def test_any_slices_flips_and_orders(factors, data):
    def merged(array):
        cuts = sorted(data.draw(st.sets(st.integers(1, array.ndim))) | {0, array.ndim})
        return array.reshape([np.prod(array.shape[a:b]) for a, b in pairwise(cuts)])

    want = numbered(*factors)
    x = merged(want)
    for axis, size in enumerate(factors):
        start = data.draw(st.integers(0, size - 1))
        taken = np.arange(size)[start : data.draw(st.integers(start + 1, size))]
        want = want.take(data.draw(st.permutations(taken)), axis)
    want = merged(want.transpose(data.draw(st.permutations(range(len(factors))))))
    np.testing.assert_array_equal(applied(steps_for(want + 7, x.shape, 7), x), want, strict=True)


ROWS = np.maximum(np.random.default_rng(0).standard_normal((2, 120), np.float32), 0)  # a quarter are all zeros


@pytest.mark.parametrize(
    "order",
    [numbered(4, 5, 6).transpose(2, 0, 1).ravel(), numbered(2, 6, 10).swapaxes(0, 1).ravel(), np.roll(range(120), 7)],
    ids=["flatten", "patches", "joined"],
)
def test_the_order_of_an_input_s_channels_is_found_from_their_values(order):
    error, found = aligned(Signature(ROWS, (1,)), Signature(ROWS[::-1, order].T, (0,)), 1e-4, may_reorder=True)
    assert error == 0
    np.testing.assert_array_equal(ROWS[:, found], ROWS[:, order])
    assert len(set(np.diff(found))) == len(set(np.diff(order)))


def test_colours_in_another_order_are_a_mistake_and_no_layout():
    image = np.random.default_rng(0).standard_normal((8, 3))
    error, found = aligned(Signature(image, (1,)), Signature(image[:, ::-1], (1,)), 1e-4, may_reorder=True)
    assert error > 0.1 and found is None


def test_the_parts_of_a_partitioned_variable_are_slices_of_the_whole():
    whole = numbered(7, 4).astype(np.float32)
    parts = {f"fc/weights/part_{at}": Tensor.of(part) for at, part in enumerate(np.array_split(whole, 3))}
    origins = {name: Origin(name, "parameter", part.shape) for name, part in parts.items()}
    found = of_graph(StepGraph((), (), {}, (), parts, origins), Weights({"fc/weights": Tensor.of(whole)}))
    assert [found[name].steps for name in parts] == [(Slice(0, 0, 3),), (Slice(0, 3, 5),), (Slice(0, 5, 7),)]


def test_joins_of_numbered_layers_share_a_rule(tmp_path):
    sums = {f"block.{n * n}.mean": (f"norm_{n}/mean", f"conv2d_{n}/bias") for n in (1, 2, 3, 12)}
    source = {name: np.float32([at]) for at, name in enumerate(name for names in sums.values() for name in names)}
    text = recipe_text("", [Transfer(name, names, (Sum(),)) for name, names in sums.items()], source, sums)
    np.savez(tmp_path / "in.npz", **source)
    (tmp_path / "port.toml").write_text(text)
    regraft.convert(tmp_path / "in.npz", recipe=tmp_path / "port.toml", output=tmp_path / "out.npz")
    assert text.count("[[rule]]") == 1
    assert dict(np.load(tmp_path / "out.npz")) == {name: source[a] + source[b] for name, (a, b) in sums.items()}
