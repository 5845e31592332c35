"""A dropout's rate is known by how it is used, since a placeholder often has no name."""

import numpy as np
import pytest

import regraft
from tests.models import save_onnx


@pytest.mark.parametrize(
    "mask",
    [
        pytest.param("s = Add(p, r) m = Floor(s)", id="keep-until-1.12"),
        pytest.param("k = Sub(one, p) s = Add(k, r) m = Floor(s)", id="rate-in-1.13"),
        pytest.param("b = GreaterOrEqual(r, p) m = Cast<to = 1>(b)", id="rate"),
        pytest.param("q = Sub(one, p) b = GreaterOrEqual(r, q) m = Cast<to = 1>(b)", id="keep"),
    ],
)
def test_an_unnamed_dropout_is_turned_off(mask, tmp_path):
    body = f"u = RandomUniformLike(x) r = Mul(u, one) {mask} y = Mul(x, m)"
    text = f"net (float[1, 64] x, float p) => (float[1, 64] y) {{ {body} }}"
    path = save_onnx(tmp_path / "net.onnx", text, {"one": np.array(1, np.float32)})
    assert regraft.verify(path, against=path).agrees
