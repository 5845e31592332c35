"""A cast may round values. It may not destroy a tensor."""

import ml_dtypes
import numpy as np
import pytest

import regraft
from regraft import RegraftError
from tests.weights.support import arrays, write

CODES = np.float32([448, -224]).astype(ml_dtypes.float8_e4m3fn)


@pytest.fixture
def cast(tmp_path):
    def run(values, dtype):
        source = write(tmp_path / "in.safetensors", "safetensors", values)
        regraft.convert(source, output=tmp_path / "out.safetensors", dtype=dtype)
        return arrays(tmp_path / "out.safetensors")

    return run


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        ({"mask": np.float32([0, -np.inf])}, "float8_e4m3fn", "mask: the value -inf"),
        ({"variance": np.float32([1e-9, 2e-8])}, "float16", "variance: all of its values would become zero"),
        ({"fc.weight": CODES, "fc.weight_scale": np.float32(0.5)}, "bfloat16", "separate"),
        ({"fc.weight": CODES, "fc.weight_scale_inv": np.float32(0.5)}, "float16", "separate"),
        ({"fc.weight": CODES, "fc.scale_weight": np.float32(0.5)}, "float32", "separate"),
    ],
)
def test_a_cast_that_would_destroy_a_tensor_is_refused(cast, values, dtype, message, tmp_path):
    with pytest.raises(RegraftError, match=message):
        cast(values, dtype)
    assert not (tmp_path / "out.safetensors").exists()


def test_a_cast_may_round_and_keeps_what_it_can_hold(cast):
    got = cast({"w": np.float32([1, 1e-9]), "bias": np.float32([0]), "mask": np.float32([-np.inf])}, "float16")
    assert {name: array.tolist() for name, array in got.items()} == {"w": [1, 0], "bias": [0], "mask": [-np.inf]}


def test_the_scale_of_integers_keeps_its_type(cast):
    got = cast({"fc.weight": np.int8([3]), "fc.weight_scale": np.float32([1e-3]), "fc.bias": np.ones(1)}, "float16")
    assert [array.dtype.name for array in got.values()] == ["int8", "float32", "float16"]


def test_a_step_may_not_round_a_tensor_to_zeros_but_may_ask_for_them(port, refusal):
    values, rule = {"w": np.float16([1, 2])}, "[[rule]]\nfrom = 'w'\nto = 'w'\nscale = {}"
    assert "w: all of its values would become zero" in refusal(values, rule.format(1e-9))
    assert port(values, rule.format(0))["w"].tolist() == [0, 0]
