"""PyTorch's distributed checkpoints, and Flax's msgpack."""

import shutil
import zipfile

import ml_dtypes
import msgpack
import numpy as np
import pytest

import regraft
from regraft import RegraftError
from tests.weights.support import FIXTURES, arrays, flip

TABLE = np.arange(15, dtype=np.float32).reshape(3, 5)
STATE = {
    "model.fc.rows": TABLE,
    "model.fc.columns": -TABLE.astype(np.float16),
    "model.one_row": TABLE[:1],
    "model.count": np.array(3),
}


def assert_holds(path, want):
    got = arrays(path)
    assert got.keys() == want.keys()
    for name, array in want.items():
        np.testing.assert_array_equal(got[name], array, strict=True)


@pytest.fixture
def checkpoint(tmp_path):
    shutil.unpack_archive(FIXTURES / "distributed.zip", tmp_path)
    return tmp_path / "step-7"


@pytest.mark.parametrize("part", ["", ".metadata", "__1_0.distcp"])
def test_a_distributed_checkpoint_comes_back_whole(checkpoint, part):
    assert_holds(checkpoint / part, STATE)


def test_a_copy_of_a_distributed_checkpoint_keeps_its_plain_values(checkpoint, tmp_path):
    notes = regraft.convert(checkpoint, output=tmp_path / "copy.pt", verify=True).notes
    assert "groups" in notes[0] and "step" in notes[0]
    assert regraft.diff(checkpoint, tmp_path / "copy.pt").same


def test_a_copy_of_a_distributed_checkpoint_holds_tensors_and_no_numpy_arrays(checkpoint, tmp_path):
    regraft.convert(checkpoint, output=tmp_path / "copy.pt")
    with zipfile.ZipFile(tmp_path / "copy.pt") as copy:
        pickle = copy.read("archive/data.pkl")
    assert b"_rebuild_tensor_v2" in pickle and b"numpy" not in pickle


def test_batch_takes_a_distributed_checkpoint_for_one_model(checkpoint, tmp_path):
    assert regraft.batch(tmp_path, output=tmp_path / "out", to="npz").converted == 1
    assert_holds(tmp_path / "out/step-7.npz", STATE)


def test_a_shard_that_is_missing_cut_or_damaged_is_refused(checkpoint):
    shard = checkpoint / "__1_0.distcp"
    flip(shard, shard.read_bytes().index(TABLE[2].tobytes()))
    with pytest.raises(RegraftError, match="checksum"):
        arrays(checkpoint)
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(RegraftError, match="truncated"):
        regraft.load(checkpoint)
    shard.unlink()
    with pytest.raises(RegraftError, match="missing"):
        regraft.load(checkpoint)


def flax_bytes(tree):
    """By the definition in flax.serialization."""

    def pack(x):
        kind, array = (1 if isinstance(x, np.ndarray) else 3), np.asarray(x)
        return msgpack.ExtType(kind, msgpack.packb((array.shape, array.dtype.name, array.tobytes())))

    return msgpack.packb(tree, default=pack)


def test_flax(tmp_path):
    half, large = TABLE.astype(ml_dtypes.bfloat16), np.arange(20_000, dtype=np.int32)
    chunks = {"0": TABLE.ravel()[:8], "1": TABLE.ravel()[8:]}
    chunked = {"__msgpack_chunked_array__": True, "shape": {"0": 3, "1": 5}, "chunks": chunks}
    many = {str(index): np.float32(index) for index in range(20)}
    plain = {"step": 70_000, "rate": -0.5, "name": "x" * 40, "none": None, "sizes": [-1, -200]}
    tree = {"params": {"Dense_0": {"kernel": half, "bias": large}, "table": chunked}, "many": many, **plain}
    (tmp_path / "checkpoint_5").write_bytes(flax_bytes(tree))
    want = {"params/Dense_0/kernel": half, "params/Dense_0/bias": large, "params/table": TABLE}
    assert_holds(tmp_path / "checkpoint_5", want | {f"many/{key}": np.asarray(x) for key, x in many.items()})
    regraft.convert(tmp_path / "checkpoint_5", output=tmp_path / "copy.npy")
    assert np.load(tmp_path / "copy.npy", allow_pickle=True).item().items() >= plain.items()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (flax_bytes({"w": TABLE})[:-1], "truncated"),
        (flax_bytes({"w": TABLE}) + b"\0", "more bytes"),
        (flax_bytes({"w": TABLE}).replace(b"\x92\x03\x05", b"\x92\x03\x04"), "damaged"),
        (flax_bytes({"w": "PLACEHOLDER://w", "step": np.int32(1)}), "Orbax"),
    ],
    ids=["cut", "longer", "wrong-shape", "orbax"],
)
def test_a_flax_file_that_is_not_whole_is_refused(tmp_path, content, words):
    (tmp_path / "model.msgpack").write_bytes(content)
    with pytest.raises(RegraftError, match=words):
        regraft.load(tmp_path / "model.msgpack")
