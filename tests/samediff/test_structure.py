"""The tables themselves: older layouts, odd arrays, and files that are damaged or of another kind."""

import struct
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, strategies as st

import regraft
from regraft.formats.samediff.schema import op_hash
from regraft.wire.flatbuffer import FileLayout, Number, Numbers, Payload
from tests.samediff.helpers import onnx_file, unpack


def constant(pair, name, info, data, dtype):
    """Slots are spelt as numbers here, from ND4J's schema."""
    array = {0: Numbers("q", info), 1: Payload(len(data), lambda: [data]), 2: Number("b", dtype), 3: Number("b", 1)}
    return {0: pair, 1: name, 2: Number("b", dtype), 4: array, 5: Number("i", -1), 6: Number("b", 1)}


def stored(path, info, data, dtype=5, changes=None, nodes=()):
    """A file of one constant, `w`."""
    variable = constant({0: Number("i", 1)}, "w", info, data, dtype)
    path.write_bytes(b"".join(FileLayout({1: [variable | (changes or {})], 2: list(nodes), 5: []}).chunks()))
    return path


@pytest.mark.parametrize(
    ("name", "number"),
    [("add", -5176033361941572836), ("conv2d", 7325441780195652299), ("matmul", -273014250715117663)],
)
def test_op_hashes_are_those_in_real_files(name, number):
    assert op_hash(name) == number


@pytest.mark.parametrize(
    ("info", "data", "dtype", "want"),
    [
        pytest.param(
            [2, 2, 3, 1, 2, 1 << 17, 1, 102], struct.pack(">6i", *range(6)), 9, [[0, 2, 4], [1, 3, 5]], id="fortran"
        ),
        pytest.param([0, 8192, 1, 99], struct.pack(">f", 1.5), 5, 1.5, id="scalar"),
        pytest.param([0, 131080, 1, 99], b"", 9, [], id="empty"),
        pytest.param([1, 3, 1, 1 << 19, 1, 99], bytes([0, 1, 2]), 1, [False, True, False], id="only-1-is-true"),
        pytest.param([1, 2, 1, 1 << 20, 1, 99], struct.pack("<3q", 0, 1, 3) + b"abc", 50, [b"a", b"bc"], id="strings"),
        pytest.param(
            [1, 2, 1, 1 << 20, 1, 99], struct.pack(">4q", 2, 0, 1, 3) + b"abc", 50, [b"a", b"bc"], id="early-strings"
        ),
    ],
)
def test_arrays(info, data, dtype, want, tmp_path):
    assert np.asarray(regraft.load(stored(tmp_path / "w.fb", info, data, dtype)).weights["w"]).tolist() == want


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        pytest.param({"info": [1, 1 << 35, 1, 8192, 1, 99]}, "has only 8 bytes", id="larger-than-its-bytes"),
        pytest.param({"info": [3, 2]}, "no valid shape", id="short-shape"),
        pytest.param({"info": [1, 2, 9, 8192, 1, 99]}, "strides", id="strides-outside"),
        pytest.param({"dtype": 77}, "not one of ND4J's types", id="unknown-type"),
        pytest.param({"changes": {5: None, 6: None}}, "before ND4J 1.0.0-beta4", id="early-layout"),
        pytest.param({"nodes": [{1: "op", 6: [{0: Number("i", 9)}]}]}, "not in the file", id="missing-input"),
    ],
)
def test_refuses(arguments, words, tmp_path):
    path = stored(tmp_path / "w.fb", **{"info": [1, 2, 1, 8192, 1, 99], "data": bytes(8)} | arguments)
    with pytest.raises(regraft.RegraftError, match=f"(?s)w.fb.*{words}"):
        regraft.load(path)


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
@pytest.mark.parametrize("name", ["cut.fb", "cut.bin"])
def test_a_cut_file_is_called_truncated(cli, share, name, tmp_path):
    whole = unpack("importer-cnn", tmp_path)[0].read_bytes()
    (tmp_path / name).write_bytes(whole[: int(len(whole) * share)])
    assert "truncated" in cli("inspect", tmp_path / name, status=2).stderr


def test_content_tells_the_format_and_not_the_name(tmp_path):
    assert regraft.load(unpack("api-conv2d", tmp_path)[0].rename(tmp_path / "a model.onnx")).format == "samediff"
    other = onnx_file(tmp_path, "g (float[2] x) => (float[2] y) { y = Relu(x) }")
    assert regraft.load(other.rename(tmp_path / "onnx.fb")).format == "onnx"
    assert regraft.load(unpack("frozen-cnn", tmp_path)[0].rename(tmp_path / "frozen.fb")).format != "samediff"


@given(st.data())
def test_a_changed_byte_gives_a_result_or_a_refusal(tmp_path, data):
    path, _, _ = unpack("api-while", tmp_path)
    changed = bytearray(path.read_bytes())
    changed[data.draw(st.integers(0, len(changed) - 1))] = data.draw(st.integers(0, 255))
    path.write_bytes(changed)
    with suppress(regraft.RegraftError):
        assert regraft.inspect(path).to_dict()["format"] == "samediff"


def integers_plus_float(path, number):
    """As the importer of 2019 wrote `w + 1` for int64."""
    ids = [{0: Number("i", n)} for n in (1, 2, 3)]
    variables = [
        {0: ids[0], 1: "w", 2: Number("b", 10), 3: Numbers("q", [2]), 5: Number("i", -1), 6: Number("b", 3)},
        constant(ids[1], "y", [0, 1 << 14, 1, 99], struct.pack(">d", number), 6),
        {0: ids[2], 1: "sum", 2: Number("b", 10), 5: Number("i", -1), 6: Number("b", 2)},
    ]
    add = {0: Number("i", 3), 1: "sum", 2: Number("b", 21), 3: Number("q", op_hash("add")), 6: ids[:2], 16: "add"}
    path.write_bytes(b"".join(FileLayout({1: variables, 2: [add], 5: []}).chunks()))
    return regraft.load(path)


def test_a_whole_float_can_be_added_to_integers(tmp_path):
    w = np.int64([2**60, -3])
    got = integers_plus_float(tmp_path / "whole.fb", 1.0).run({"w": w})["sum"]
    np.testing.assert_array_equal(got, w + 1, strict=True)
    with pytest.raises(regraft.RegraftError, match="may have a fraction"):
        integers_plus_float(tmp_path / "half.fb", 0.5).run({"w": w})


def updater_state(value):
    array = constant(None, "", [0, 8192, 1, 99], struct.pack(">f", value), 5)[4]
    return {8: [{0: "w", 1: ["V"], 2: [array]}]}


@pytest.mark.parametrize(
    ("root", "variable", "part"),
    [
        (updater_state(2), {}, "V of w"),
        ({7: '{"l2": 0.1}'}, {}, "settings"),
        ({}, {6: Number("b", 0)}, "kind of w"),
        ({}, {7: ["branch"]}, "control of w"),
    ],
)
def test_diff_sees_what_belongs_to_no_op(root, variable, part, tmp_path):
    def saved(name, root, variable):
        w = constant({0: Number("i", 1)}, "w", [0, 8192, 1, 99], bytes(4), 5) | variable
        (tmp_path / name).write_bytes(b"".join(FileLayout({1: [w], 2: [], 5: []} | updater_state(1) | root).chunks()))
        return tmp_path / name

    difference = regraft.diff(saved("a.fb", {}, {}), saved("b.fb", root, variable))
    assert [pair.part for pair in difference.layers] == [part]
