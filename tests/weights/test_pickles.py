"""The restricted unpickler, and the NumPy and StyleGAN files that go through it."""

import collections
import io
import pickle
import struct
import sys
import types

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import regraft
from regraft import RegraftError
from regraft.core.dtypes import dtype_named
from regraft.wire.unpickling import unpickle
from tests.weights.fixtures.real_listing import sample
from tests.weights.support import arrays, described, listing

PROTOCOLS = range(6)
ATOMS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
VALUES = st.recursive(
    ATOMS, lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(ATOMS, inner), max_leaves=12
)
ARRAYS = {
    "large": sample("float32", 40, 50),
    "fortran": np.asfortranarray(sample("int16", 30, 70, 2)),
    "permuted": sample("float64", 2, 3, 4).transpose(1, 2, 0),
    "big-endian": sample(">f4", 2, 3),
    "big-endian-complex": sample(">c8", 3),
    "empty": sample("float32", 0, 2),
    "flag": np.bool_(True),
    "step": np.int64(-7),
    "text": np.array([["é", ""], ["层层", "a"]]),
    "bytes": np.array([b"a", b"bc"]),
}


def dumped(tmp_path, value, protocol=4):
    path = tmp_path / "model.pkl"
    path.write_bytes(pickle.dumps(value, protocol))
    return path


@settings(max_examples=25)
@given(VALUES, st.sampled_from(PROTOCOLS))
def test_plain_values_come_back_as_python_gives_them(value, protocol):
    assert unpickle(io.BytesIO(pickle.dumps(value, protocol))) == value


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_arrays_in_every_protocol(protocol, tmp_path):
    values = {**ARRAYS, "half": sample(dtype_named("bfloat16"), 3)}
    assert listing(dumped(tmp_path, collections.OrderedDict(values), protocol)) == described(values)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_in_npz(save, tmp_path):
    save(tmp_path / "model.npz", **ARRAYS, nested={"w": np.ones(2)})
    assert listing(tmp_path / "model.npz") == described({**ARRAYS, "nested/w": np.ones(2)})


@pytest.mark.parametrize("name", ARRAYS)
@pytest.mark.parametrize("save", [np.save, lambda path, array: np.asarray(array).dump(path)])
def test_one_array_is_one_tensor(name, save, tmp_path):
    save(tmp_path / "one.npy", ARRAYS[name])
    assert listing(tmp_path / "one.npy") == described({"tensor": ARRAYS[name]})


def test_a_type_that_numpy_did_not_record_is_not_guessed(tmp_path):
    np.savez(tmp_path / "model.npz", w=np.ones(2, dtype_named("bfloat16")))
    with pytest.raises(RegraftError, match=r"w: .*bfloat16"):
        arrays(tmp_path / "model.npz")


def test_keys_and_positions_are_joined(tmp_path):
    w, ragged = np.ones(2), np.empty((1, 2), object)
    ragged[0, :] = np.ones(1), np.ones(3)
    np.save(tmp_path / "model.npy", {np.str_("conv"): [w, None, {3: w}], b"fc": (w,), "ragged": ragged, "rate": 0.1})
    assert list(arrays(tmp_path / "model.npy")) == ["conv/0", "conv/2/3", "fc/0", "ragged/0/0", "ragged/0/1"]


@pytest.mark.parametrize("values", [[0.0, 2.0], [1.0, -1.0], [0.5] * 2000], ids=["ascii", "eight-bit", "left-in-file"])
def test_python_2_keeps_bytes_and_keys_in_str(values, tmp_path):
    data = struct.pack(f"<{len(values)}f", *values)
    (tmp_path / "old.pkl").write_bytes(
        b"\x80\x02}U\x05caf\xc3\xa9cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        + (b"(K\x01M" + struct.pack("<H", len(values)) + b"\x85cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R")
        + b"(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89"
        + (b"T" + struct.pack("<I", len(data)) + data + b"tbs.")
    )
    assert arrays(tmp_path / "old.pkl")["café"].tolist() == values


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_nothing_that_the_file_names_is_called(protocol, tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    path = dumped(tmp_path, {"w": np.ones(1), "hook": Marker()}, protocol)
    assert "hook (open)" in regraft.inspect(path).notes[0]
    assert not (tmp_path / "marker").exists()


def test_a_container_that_holds_itself_is_read_once(tmp_path):
    tree = {"w": np.ones(1)}
    tree["self"] = tree
    assert list(arrays(dumped(tmp_path, tree))) == ["w"]


def repeated(wrap, times):
    value = np.ones(1)
    for _ in range(times):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    ("value", "message"),
    [
        pytest.param({"a/b": np.ones(1), "a": {"b": np.ones(1)}}, "both be named a/b", id="collision"),
        pytest.param(repeated(lambda inner: [inner], 101), "nested more than 100", id="depth"),
        pytest.param(repeated(lambda inner: [inner] * 9, 12), "shared containers repeat", id="sharing"),
        pytest.param({"w" * 10_001: np.ones(1)}, "longer than 10,000", id="long-name"),
        pytest.param({"rate": 0.1}, "holds no tensors", id="no-tensors"),
    ],
)
def test_refusals(value, message, tmp_path):
    with pytest.raises(RegraftError, match=message):
        regraft.load(dumped(tmp_path, value))


def test_a_string_longer_than_the_file_is_refused_before_it_is_allocated():
    with pytest.raises(RegraftError, match="truncated"):
        unpickle(io.BytesIO(pickle.BINBYTES8 + struct.pack("<Q", 1 << 50) + b"abc."))


@pytest.fixture
def made(monkeypatch):
    """Makes a StyleGAN network with one variable."""
    network = type("Network", (), {"__module__": "dnnlib.tflib.network"})
    for name in ("dnnlib", "dnnlib.tflib", "dnnlib.tflib.network"):
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(Network=network))

    def made(name, value, **components):
        net = network()
        net.__dict__.update(version=4, name=name, components=components, variables=[("a/w", np.float32(value))])
        return net

    return made


def test_stylegan_networks_get_the_scopes_of_loading(tmp_path, made):
    nets = made("G", 1, mapping=made("G_mapping", 2)), made("D", 3), made("Gs", 4, mapping=made("G_mapping", 5))
    expected = {"G/a/w": 1, "G_mapping/a/w": 2, "D/a/w": 3, "Gs/a/w": 4, "G_mapping_1/a/w": 5}
    assert arrays(dumped(tmp_path, nets)) == expected


def test_no_array_of_a_stylegan_pickle_is_passed_over(tmp_path, made):
    inside_an_object = made("G", 1), types.SimpleNamespace(best=made("D", 2))
    assert arrays(dumped(tmp_path, inside_an_object)) == {"G/a/w": 1, "D/a/w": 2}
    with pytest.raises(RegraftError, match="an array lies beside the networks"):
        arrays(dumped(tmp_path, (made("G", 1), types.SimpleNamespace(latents=np.ones(2)))))
    twice = made("G", 1)
    twice.variables.append(("a/w", np.float32(2)))
    with pytest.raises(RegraftError, match="both be named G/a/w"):
        arrays(dumped(tmp_path, twice))


def test_tensors_inside_an_object_are_named_by_its_attributes(tmp_path):
    options = types.SimpleNamespace(rate=np.float64(0.1))
    np.save(tmp_path / "w.npy", {"options": options, "ema": types.SimpleNamespace(shadow=[np.ones(2)])})
    assert list(arrays(tmp_path / "w.npy")) == ["ema/shadow/0"]


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_successive_pickles_are_a_list(protocol, tmp_path):
    values = [np.ones(1), {"w": np.zeros(2)}, np.arange(3)]
    (tmp_path / "model.pkl").write_bytes(b"".join(pickle.dumps(value, protocol) for value in values) + b"\n")
    assert listing(tmp_path / "model.pkl") == described({"0": values[0], "1/w": values[1]["w"], "2": values[2]})


@pytest.mark.parametrize("save", [np.save, lambda file, value: np.savez(file, **value)], ids=["npy", "npz"])
def test_files_that_were_saved_one_after_another_are_refused(save, tmp_path):
    parts = [io.BytesIO(), io.BytesIO()]
    for part in parts:
        save(part, {"w": np.ones(2)})
    (tmp_path / "model").write_bytes(b"".join(part.getvalue() for part in parts))
    with pytest.raises(RegraftError, match="several"):
        regraft.load(tmp_path / "model")


def test_an_array_of_a_kind_that_is_not_read_stops_a_copy(tmp_path):
    path = dumped(tmp_path, {"w": np.ones(2), "masked": np.ma.ones(2)})
    with pytest.raises(RegraftError, match="masked"):
        regraft.convert(path, output=tmp_path / "out.npz")
