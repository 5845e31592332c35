"""Random ops, against their distributions. Each bound is many standard errors wide."""

import numpy as np
import pytest

import regraft
from regraft.runtime.session import Session

MANY = 40_000


@pytest.fixture
def draw(lowered):
    return lambda *args, **attrs: Session(lowered(*args, **attrs)).run({})["y"]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_uniform_stays_clear_of_one(draw, dtype):
    y = draw("RandomUniform", [MANY], dtype=np.dtype(dtype))
    assert y.dtype == dtype and y.min() >= 0 and (1 + y).max() < 2
    assert y.astype(float).mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(("op", "deviation"), [("RandomStandardNormal", 1), ("TruncatedNormal", 0.8796)])
def test_normal(draw, op, deviation):
    y = draw(op, [2, MANY], dtype=np.dtype("float32"))
    assert (y.mean(), y.std()) == pytest.approx((0, deviation), abs=0.03)
    assert (np.abs(y).max() < 2) == (op == "TruncatedNormal")


def test_integers_leave_out_the_upper_end(draw):
    values, counts = np.unique(draw("RandomUniformInt", [MANY], -1, 3), return_counts=True)
    assert values.tolist() == [-1, 0, 1, 2]
    assert counts / MANY == pytest.approx(0.25, abs=0.02)


def test_shuffle_moves_whole_rows(draw):
    rows = np.arange(100).reshape(50, 2)
    y = draw("RandomShuffle", rows)
    assert y.tolist() != rows.tolist() == sorted(y.tolist())


def test_multinomial(draw):
    chances = np.array([[0.1, 0.6, 0.3], [0.8, 0.1, 0.1]], "float32")
    y = draw("Multinomial", np.log(chances) + 5, MANY)
    assert np.array([np.bincount(row) for row in y]) / MANY == pytest.approx(chances, abs=0.02)


def test_the_user_is_told_that_draws_differ(tmp_path):
    path = tmp_path / "noise.pbtxt"
    path.write_text("""
        node { name: "shape" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
               attr { key: "value" value { tensor { dtype: DT_INT32 tensor_shape { dim { size: 1 } } int_val: 3 } } } }
        node { name: "noise" op: "RandomUniform" input: "shape" attr { key: "dtype" value { type: DT_FLOAT } }
               attr { key: "seed" value { i: 7 } } }
    """)
    for result in regraft.run(path, fetch="noise"), regraft.convert(path, fetch="noise", output=tmp_path / "y.onnx"):
        assert any("noise draws random numbers" in note for note in result.notes)
