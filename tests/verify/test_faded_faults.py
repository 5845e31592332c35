"""A wrong layer in a small residual branch: the sum after it is within the tolerance."""

import numpy as np
import pytest

import regraft
from tests.models import save_onnx
from tests.verify.networks import normal

UP, DOWN = normal(24, 48, scale=0.2), normal(48, 24, seed=1, scale=0.2)
SHUFFLE = np.random.default_rng(0).permutation(48)


def block(path, half, gain, up=UP, down=DOWN):
    kind, dtype = (10, np.float16) if half else (1, np.float32)
    text = f"""net (float[32, 24] x) => (float[32, 5] y) {{
        c = Cast<to = {kind}>(x)  s = MatMul(c, stem)  u = MatMul(s, up)  r = Relu(u)  d = MatMul(r, down)
        g = Mul(d, gain)  sum = Add(s, g)  t = Tanh(sum)  z = MatMul(t, head)  y = Cast<to = 1>(z)
    }}"""
    weights = {"stem": normal(24, 24, seed=2, scale=0.2), "head": normal(24, 5, seed=3), "up": up, "down": down}
    return save_onnx(path, text, {name: np.asarray(w, dtype) for name, w in {**weights, "gain": gain}.items()})


@pytest.mark.parametrize(("half", "gain"), [(True, 0.02), (True, 0.005), (False, 1e-4)])
@pytest.mark.parametrize(
    ("wrong", "layers"),
    [
        ({"up": UP + normal(24, 48, seed=4, scale=0.04)}, ["u"]),
        ({"down": DOWN + normal(48, 24, seed=5, scale=0.04)}, ["d", "g"]),
    ],
    ids=["first", "last"],
)
def test_a_fault_of_no_known_kind_is_found_where_it_is_large(a, b, half, gain, wrong, layers):
    verdict = regraft.verify(block(a, False, gain), against=block(b, half, gain, **wrong))
    assert verdict.outputs[0].error < verdict.tolerance
    assert [fault.cause.kind for fault in verdict.faults] == ["unknown"]
    assert verdict.first.source in layers


@pytest.mark.parametrize("half", [True, False], ids=["float16", "float32"])
@pytest.mark.parametrize(
    "same",
    [{}, {"up": UP * 3, "down": DOWN / 3}, {"up": UP[:, SHUFFLE], "down": DOWN[SHUFFLE]}],
    ids=["plain", "scale-moved", "units-shuffled"],
)
def test_a_port_that_differs_only_half_way_agrees(a, b, half, same):
    assert regraft.verify(block(a, False, 0.02), against=block(b, half, 0.02, **same))
