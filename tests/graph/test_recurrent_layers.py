"""Named gates in any order, against the layers' definitions written as plain loops."""

import numpy as np
import pytest

import regraft
from regraft.graph.builder import Builder
from regraft.ops.recurrent import recurrent_layer
from regraft.runtime.session import Session

UNITS, WIDTH = 3, 2


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def step(given, recurred, h, cell):
    """`given` and `recurred` hold each gate's term from the input and from the state."""
    total = {gate: given[gate] + recurred[gate] for gate in given}
    if "h" in total:
        return np.tanh(total["h"]), cell
    if "z" in total:
        update, candidate = sigmoid(total["z"]), np.tanh(given["n"] + sigmoid(total["r"]) * recurred["n"])
        return update * h + (1 - update) * candidate, cell
    cell = sigmoid(total["f"]) * cell + sigmoid(total["i"]) * np.tanh(total["g"])
    return sigmoid(total["o"]) * np.tanh(cell), cell


@pytest.mark.parametrize("gates", ["ifgo", "igfo", "ifog", "zrn", "rzn", "nzr", "h"])
def test_gates_are_taken_by_name(gates):
    rng, rows = np.random.default_rng(0), len(gates) * UNITS
    shapes = [(4, 5, WIDTH), (rows, WIDTH), (rows, UNITS), (rows,), (rows,)]
    xs, *weights = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    g = Builder()
    constants = (g.constant(weight[None]) for weight in weights)
    x = g.input("x", xs.dtype, xs.shape)
    last = recurrent_layer(g, x, *constants, gates=gates, reset_after="z" in gates)[1]
    got = Session(g.finish({"y": last})).run({"x": xs})["y"]

    def by_gate(terms):
        return dict(zip(gates, np.split(terms, len(gates), axis=1), strict=True))

    kernel, recurrent_kernel, bias, recurrent_bias = weights
    h = cell = np.zeros((5, UNITS))
    for x in xs:
        h, cell = step(by_gate(x @ kernel.T + bias), by_gate(h @ recurrent_kernel.T + recurrent_bias), h, cell)
    np.testing.assert_allclose(got[0], h, atol=1e-5)


def test_a_kernel_with_rows_to_spare_is_refused():
    g = Builder()
    kernels = (g.constant(np.ones(shape, np.float32)) for shape in [(1, 13, WIDTH), (1, 4 * UNITS, UNITS)])
    with pytest.raises(regraft.RegraftError, match="13"):
        recurrent_layer(g, g.input("x", np.dtype("float32"), (4, 5, WIDTH)), *kernels, gates="ifgo")
