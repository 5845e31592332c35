"""One small file for each kind of fault that fuzzing or probing has found."""

import io
import json
import pickle
import struct
import zipfile

import numpy as np
import pytest

import regraft
from regraft import RegraftError
from regraft.wire.pickling import Persistent, pickled
from regraft.wire.unpickling import Call, Global
from tests.fuzzing.targets import TARGETS
from tests.models import save_onnx


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return file.getvalue()


def written(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def expanded(folder, shape):
    """What `torch.save({"w": torch.ones(1).expand(shape)})` writes."""
    storage = Persistent(("storage", Global("torch", "FloatStorage"), "0", "cpu", 1))
    view = Call(Global("torch._utils", "_rebuild_tensor_v2"), (storage, 0, shape, (0,) * len(shape), False, {}))
    members = {"a/data.pkl": b"".join(pickled({"w": view}, 2)), "a/data/0": struct.pack("<f", 1)}
    return written(folder / "a.pt", zipped(members))


def test_a_view_cannot_turn_four_bytes_into_terabytes(tmp_path):
    assert regraft.load(expanded(tmp_path, (2, 3))).weights["w"].numpy().tolist() == [[1] * 3] * 2
    with pytest.raises(RegraftError, match=r"a.pt: w: it repeats 4 B .*\(1000000, 1000000\)"):
        regraft.inspect(expanded(tmp_path, (10**6, 10**6)), stats=True)


def test_a_zip_member_with_no_name(tmp_path):
    with pytest.raises(RegraftError, match="directory is damaged"):
        regraft.load(written(tmp_path / "a.npz", zipped({"a.npy": b"", "": b""})))


def test_half_a_surrogate_pair_in_a_pickled_name(tmp_path):
    (seed,) = TARGETS["stylegan"]()
    path = written(tmp_path / "a.pkl", seed.data.replace(b"X\x03\0\0\0a/w", pickle.UNICODE + b"\\ud800\n"))
    regraft.convert(path, output=tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as arrays:
        assert "D/\\ud800" in arrays


def test_half_a_surrogate_pair_in_metadata(tmp_path):
    header = json.dumps({"__metadata__": {"\ud800": "\udc00"}}).encode()
    path = written(tmp_path / "a.safetensors", struct.pack("<Q", len(header)) + header)
    assert regraft.inspect(path).facts == {"metadata \\ud800": "\\udc00"}


def function(name, body):
    return f'\n<domain: "d", opset_import: ["" : 18, "d" : 1]>\n{name} (a) => (b) {{ {body} }}'


DOUBLING = "".join(function(f"f{i}", f"m = d.f{i + 1}(a)\n b = d.f{i + 1}(m)") for i in range(40))


@pytest.mark.parametrize(
    ("body", "functions", "message"),
    [
        pytest.param("y = Add(x, q)", "", "reads q, which nothing gives", id="missing-input"),
        pytest.param("z = Relu(x)", "", "nothing gives the output y", id="missing-output"),
        pytest.param("a = Add(x, y)\n y = Relu(a)", "", "cycle", id="cycle"),
        pytest.param("y = d.f(x)", function("f", "b = d.f(a)"), "f calls itself", id="recursion"),
        pytest.param("y = d.f0(x)", DOUBLING, "more than 500,000 nodes", id="calls-that-double"),
    ],
)
def test_onnx_graphs_that_do_not_hold_together(body, functions, message, tmp_path):
    path = save_onnx(tmp_path / "a.onnx", f"g (float[1] x) => (float[1] y) {{ {body} }}{functions}")
    with pytest.raises(RegraftError, match=message):
        regraft.convert(path, output=tmp_path / "b.onnx")


def test_onnx_nodes_may_come_in_any_order(tmp_path):
    path = save_onnx(tmp_path / "a.onnx", "g (float[1] x) => (float[1] y) { y = Neg(a)\n a = Relu(x) }")
    regraft.convert(path, output=tmp_path / "a.fb")
    assert regraft.load(tmp_path / "a.fb").run({"x": np.float32([2])})["y"].tolist() == [-2]


def test_an_onnx_name_that_is_not_text(tmp_path):
    path = save_onnx(tmp_path / "a.onnx", "g (float[1] x) => (float[1] y) { QQ = Relu(x)\n y = Neg(QQ) }")
    with pytest.raises(RegraftError, match="is not UTF-8"):
        regraft.convert(written(path, path.read_bytes().replace(b"QQ", b"\xff\xfe")), output=tmp_path / "b.onnx")


def test_samediff_is_not_given_a_table_of_billions(tmp_path):
    bounds = {"start": 0, "stop": 2 * 10**9, "step": 1}
    path = save_onnx(tmp_path / "a.onnx", "g () => (int64[N] y) { y = Range(start, stop, step) }", bounds)
    with pytest.raises(RegraftError, match="an axis longer than"):
        regraft.convert(path, output=tmp_path / "a.fb")
