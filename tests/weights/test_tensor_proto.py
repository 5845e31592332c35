"""`TensorProto`, by the rules in the comments of TensorFlow's tensor.proto."""

import numpy as np
import pytest
from google.protobuf import text_format

from regraft import RegraftError
from regraft.wire.proto_schema import Schema
from regraft.wire.tf_tensor import TABLE, decode_tensor

TensorProto = Schema("tensors", TABLE)["TensorProto"]


def encoded(dtype, shape, values=""):
    sizes = " ".join(f"dim {{ size: {size} }}" for size in shape)
    return text_format.Parse(
        f"dtype: DT_{dtype} tensor_shape {{ {sizes} }} {values}", TensorProto()
    ).SerializeToString()


@pytest.mark.parametrize(
    ("dtype", "shape", "values", "expected"),
    [
        pytest.param("FLOAT", [3], "float_val: [1, 2]", [1, 2, 2], id="the-last-value-repeats"),
        pytest.param("BOOL", [2], "", [False, False], id="no-values-are-zeros"),
        pytest.param("INT8", [2], "int_val: [-128, 127]", [-128, 127], id="negatives-take-ten-bytes"),
        pytest.param("UINT64", [], f"uint64_val: {2**64 - 1}", 2**64 - 1, id="all-64-bits"),
        pytest.param("HALF", [], "half_val: 0xC000", -2, id="half-is-bits"),
        pytest.param("BFLOAT16", [], "half_val: 0x3F80", 1, id="bfloat16-is-bits"),
        pytest.param("COMPLEX64", [2], "scomplex_val: [1, 2]", [1 + 2j, 1 + 2j], id="complex-in-pairs"),
        pytest.param("INT16_REF", [1], r"tensor_content: '\001\002'", [0x201], id="content-is-little-endian"),
        pytest.param("STRING", [2], "string_val: 'a'", [b"a", b"a"], id="strings-repeat"),
        pytest.param("STRING", [2], r"tensor_content: '\001\002abc'", [b"a", b"bc"], id="lengths-come-first"),
    ],
)
def test_values(dtype, shape, values, expected):
    assert decode_tensor(encoded(dtype, shape, values)).numpy().tolist() == expected


def test_a_huge_declared_size_costs_nothing_until_it_is_read():
    tensor = decode_tensor(encoded("FLOAT", [10**6, 10**6], "float_val: 7"))
    assert tensor.size == 10**12
    assert next(tensor.chunks())[0] == 7


def test_varints_that_straddle_chunks(tmp_path):
    values = np.random.default_rng(0).integers(-(2**63), 2**63, 300_000) >> np.arange(300_000) % 64
    message = TensorProto.FromString(encoded("INT64", values.shape))
    message.int64_val.extend(values.tolist())
    (tmp_path / "tensor").write_bytes(data := message.SerializeToString())
    np.testing.assert_array_equal(decode_tensor(data, path=tmp_path / "tensor").numpy(), values)


@pytest.mark.parametrize(
    ("dtype", "shape", "values"),
    [("FLOAT", [2], "tensor_content: 'abcd'"), ("FLOAT", [-1], ""), ("VARIANT", [], ""), ("FLOAT", [2**62, 2**62], "")],
)
def test_refusals(dtype, shape, values):
    with pytest.raises(RegraftError):
        decode_tensor(encoded(dtype, shape, values))
