"""16 products of 255 and 127 make 518,160. Summed in pairs in 16 bits, as without VNNI, they make half of that."""

import numpy as np
import pytest

from regraft.api.opened_model import open_model
from regraft.runtime.session import Session
from tests.models import save_onnx

TOTAL, STEP = 16 * 255 * 127, 4096
GRIDS = {"one": np.float32(1), "ones": np.ones(4, "f"), "step": np.float32(STEP), "u": np.uint8(0), "s": np.int8(0)}
REAL = "a = DequantizeLinear(x, one, u) b = DequantizeLinear(w, one, s)"
ROUNDED = "y = QuantizeLinear(m, step, u)"
MATRICES, IMAGES = ((2, 16), (16, 4)), ((2, 16, 1, 1), (4, 16, 1, 1))


@pytest.mark.parametrize("optimise", [True, False])
@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize(
    ("body", "shapes", "want"),
    [
        ("y = MatMulInteger(x, w)", MATRICES, TOTAL),
        ("y = MatMulInteger(x, w, u, s)", MATRICES, TOTAL),
        ("y = QLinearMatMul(x, one, u, w, one, s, step, u)", MATRICES, round(TOTAL / STEP)),
        ("y = QLinearConv(x, one, u, w, one, s, step, u)", IMAGES, round(TOTAL / STEP)),
        (f"{REAL} m = MatMul(a, b) {ROUNDED}", MATRICES, round(TOTAL / STEP)),
        (f"{REAL} m = Conv(a, b) {ROUNDED}", IMAGES, round(TOTAL / STEP)),
        (f"{REAL.replace('w, one, s', 'w, ones')} m = MatMul(a, b) {ROUNDED}", MATRICES, round(TOTAL / STEP)),
        ("p = MatMulInteger(x, w, u, s) q = MatMulInteger(x, w) y = Add(p, q)", MATRICES, 2 * TOTAL),
    ],
)
def test_products_of_uint8_and_int8_do_not_overflow(body, shapes, want, stored, optimise, tmp_path):
    x, w = np.full(shapes[0], 255, np.uint8), np.full(shapes[1], 127, np.int8)
    inputs = f"uint8{list(x.shape)} x" + ("" if stored else f", int8{list(w.shape)} w")
    path = save_onnx(tmp_path / "a.onnx", f"g ({inputs}) => (y) {{ {body} }}", GRIDS | ({"w": w} if stored else {}))
    session = Session(open_model([path]).build({}), optimise=optimise)
    assert np.unique(session.run({"x": x, "w": w})["y"]).tolist() == [want]
