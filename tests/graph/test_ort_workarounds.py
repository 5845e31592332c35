"""Workarounds that no TensorFlow op leads into. The others are tested through tests/tensorflow/ops."""

import math

import numpy as np
import pytest

from regraft.core.tensor import Tensor
from regraft.graph.builder import Builder
from regraft.graph.passes.ort_workarounds import apply_workarounds
from regraft.runtime.session import Session

RANDOM = np.random.default_rng(0)


def graph_of(op, x, *others, **attrs):
    g = Builder()
    return g.finish({"y": g.op(op, g.input("x", x.dtype, (None,) * x.ndim), *others, **attrs)})


def run(op, x, *others, **attrs):
    return Session(graph_of(op, x, *others, **attrs)).run({"x": x})["y"]


def test_a_graph_that_needs_no_workaround_is_left_alone():
    graph = graph_of("LRN", np.ones((1, 3, 2, 2), "float32"), size=3)
    assert apply_workarounds(graph) is graph


@pytest.mark.parametrize(("shape", "size"), [((1, 6, 2, 2), 4), ((2, 5), 3), ((1, 3, 2), 1)])
def test_lrn_follows_the_definition(shape, size):
    x = RANDOM.normal(size=shape).astype("float32")
    sums = np.stack([(x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] ** 2).sum(1) for c in range(shape[1])], 1)
    expected = x / (2 + 0.5 / size * sums) ** 0.75
    np.testing.assert_allclose(run("LRN", x, size=size, alpha=0.5, bias=2), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("op", "shapes", "attrs"),
    [
        ("Conv", [(2, 4, 6, 7), (6, 2, 3, 2), (6,)], {"group": 2, "pads": [1, 0, 2, 1], "dilations": [1, 2]}),
        ("Conv", [(1, 2, 9), (3, 2, 4)], {"strides": [2], "auto_pad": "SAME_UPPER", "kernel_shape": [4]}),
        ("Conv", [(1, 2, 9), (3, 2, 4)], {"strides": [2], "auto_pad": "SAME_UPPER"}),
        (
            "ConvTranspose",
            [(1, 4, 3, 2), (4, 3, 2, 3), (6,)],
            {"group": 2, "strides": [3, 2], "dilations": [2, 1], "pads": [3, 0, 0, 1], "output_padding": [1, 0]},
        ),
        ("AveragePool", [(1, 2, 5, 4)], {"kernel_shape": [3, 2], "pads": [1, 1, 2, 0], "count_include_pad": 1}),
        ("PRelu", [(2, 3), (3,)], {}),
    ],
)
def test_float64_agrees_with_the_float32_kernel(op, shapes, attrs):
    arrays = [RANDOM.normal(size=shape) for shape in shapes]
    expected = run(op, *(x.astype("float32") for x in arrays), **attrs)
    np.testing.assert_allclose(run(op, *arrays, **attrs), expected, atol=1e-5)


def test_float64_erf_keeps_its_digits():
    x = np.concatenate([np.linspace(-7, 7, 281), [1e-9, 0.049, 0.051, np.inf, np.nan]])
    np.testing.assert_allclose(run("Erf", x), [math.erf(value) for value in x], rtol=1e-13)


def test_integer_products_are_exact_at_any_length():
    assert run("ReduceProd", np.full((2, 39), 3), [1], keepdims=0).tolist() == [3**39] * 2


@pytest.mark.parametrize("factors", [(1 + 1e-10, 3.0), (3.0, 1 + 1e-10), (1 + 1e-10, 1 - 3e-10)])
def test_a_float64_weight_near_one_keeps_its_digits_beside_another_weight(factors):
    g = Builder()
    product = g.op("Mul", *(g.weight(Tensor.of([factor]), f"w{i}") for i, factor in enumerate(factors)))
    graph = g.finish({"y": g.op("Add", g.input("x", np.dtype("float64"), (1,)), product)})
    assert Session(graph).run({"x": np.zeros(1)})["y"].tolist() == [math.prod(factors)]


def test_a_long_float32_sum_keeps_its_digits():
    g, x = Builder(), np.full((2, 1 << 22), 0.1, "float32")
    graph = g.finish({"y": g.op("ReduceMean", g.input("x", x.dtype, x.shape), [1], keepdims=0)})
    np.testing.assert_allclose(Session(graph).run({"x": x})["y"], x[:, 0], rtol=1e-6)
