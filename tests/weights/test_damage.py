"""A damaged file is refused. Where the format has checksums, no flipped bit changes what is read."""

import json
import random
import struct

import numpy as np
import pytest

import regraft
from regraft import RegraftError
from tests.weights.support import arrays, copied, described, flip, listing, write

VALUES = {"a": np.arange(6.0).reshape(2, 3), "b/c": np.arange(3, dtype=np.int8), "d": np.float32(1)}
CHECKED = ["v1.ckpt", "v2.ckpt.index", "objects.ckpt.data-00000-of-00001", "zip.pt", "stored.npz", "deflated.npz"]
UNCHECKED = ["legacy.pt", "tar.pt", "pickled.pt", "model.safetensors", "dict.npy"]


def made(name, folder):
    if name.endswith(".npz"):
        return write(folder / name, "npz", VALUES, compress=name == "deflated.npz")
    if name.endswith(".npy"):
        return write(folder / name, "npy", VALUES)
    copied(name.partition(".ckpt")[0], folder)
    return folder / name


def outcome(path):
    try:
        return listing(path)
    except RegraftError as error:
        assert path.name.partition(".")[0] in str(error)
        return None


@pytest.mark.parametrize("name", CHECKED + UNCHECKED)
def test_flipped_bits(name, tmp_path):
    path, choose = made(name, tmp_path), random.Random(0)
    right, outcomes = listing(path), []
    for _ in range(60):
        place = choose.randrange(path.stat().st_size), choose.randrange(8)
        flip(path, *place)
        outcomes.append(outcome(path))
        flip(path, *place)
    assert None in outcomes
    assert name in UNCHECKED or all(found in (None, right) for found in outcomes)


@pytest.mark.parametrize("name", [*CHECKED, *UNCHECKED, "keras2.h5", "keras3.keras"])
def test_cut_files(name, tmp_path):
    path = made(name, tmp_path)
    whole = path.read_bytes().rstrip(b"\0") if name == "tar.pt" else path.read_bytes()
    for size in [1, 9, *random.Random(0).sample(range(len(whole)), 12), len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert outcome(path) is None, size


@pytest.mark.parametrize("to", ["tf-checkpoint", "torch", "npz"])
@pytest.mark.parametrize("count", [4, 300_000])
def test_a_flipped_bit_names_its_tensor_and_spares_the_others(to, count, tmp_path):
    path = write(tmp_path / "model", to, {"fine": np.zeros(2), "hit": np.full(count, np.pi)})
    file = tmp_path / "model.data-00000-of-00001" if to == "tf-checkpoint" else path
    flip(file, file.read_bytes().index(struct.pack("<d", np.pi)))
    weights = regraft.load(path).weights
    assert weights["fine"].numpy().tolist() == [0, 0]
    with pytest.raises(RegraftError, match=r"model.*hit.*checksum"):
        weights["hit"].numpy()


def test_a_flipped_bit_in_a_keras_archive(tmp_path):
    path = copied("keras3.keras", tmp_path)
    flip(path, path.read_bytes().index(arrays(path)["layers/dense/vars/0"].tobytes()))
    with pytest.raises(RegraftError, match="checksum"):
        arrays(path)


def entry(shape, start, end):
    return json.dumps({"dtype": "U8", "shape": shape, "data_offsets": [start, end]})


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (f'"w": {entry([10**12], 0, 10**12)}', "w: its values end at"),
        (f'"w": {entry([10**12], 0, 4)}', "w: the header gives 4 bytes"),
        (f'"w": {entry([-2, -2], 0, 4)}', "w: its shape"),
        (f'"v": {entry([4], 0, 4)}, "w": {entry([2], 2, 4)}', "w overlaps"),
        (f'"w": {entry([2], 0, 2)}, "w": {entry([2], 2, 4)}', "w twice"),
        (f'"w": {entry([2], 0, 2)}', "2 bytes follow"),
        (f'"__metadata__": ["alpha"], "w": {entry([4], 0, 4)}', "__metadata__ is not"),
        ('"w": ' + "[" * 100_000, "header is damaged"),
    ],
    ids=["too-long", "too-large", "negative", "overlap", "repeat", "leftover", "metadata", "nested"],
)
def test_safetensors_headers(header, message, tmp_path):
    text = f"{{{header}}}".encode()
    (tmp_path / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + bytes(4))
    with pytest.raises(RegraftError, match=message):
        regraft.load(tmp_path / "model.safetensors")


def test_an_npy_header_that_claims_more_than_the_file_holds(tmp_path):
    np.save(tmp_path / "a.npy", np.ones(1))
    (tmp_path / "a.npy").write_bytes(
        (tmp_path / "a.npy").read_bytes().replace(b"(1,), }" + b" " * 12, b"(1000000000000,), }")
    )
    with pytest.raises(RegraftError, match="only 8 are stored"):
        regraft.load(tmp_path / "a.npy")


def indexed(folder, shard, names=VALUES):
    folder.mkdir(exist_ok=True)
    index = folder / "model.index.json"
    index.write_text(json.dumps({"weight_map": dict.fromkeys(names, shard)}), encoding="utf-8-sig")
    return index


@pytest.mark.parametrize(("to", "shard"), [("safetensors", "one.safetensors"), ("torch", "one.bin")])
def test_a_folder_of_symbolic_links_opens(to, shard, tmp_path):
    index = indexed(tmp_path / "snapshot", shard)
    (index.parent / shard).symlink_to(write(tmp_path / "blobs" / "3f2a", to, VALUES))
    assert listing(index) == described(VALUES)


@pytest.mark.parametrize(
    "shard", ["../one.safetensors", "..\\one.safetensors", "{}/one.safetensors", "C:one.safetensors"]
)
def test_an_index_cannot_lead_out_of_its_folder(shard, tmp_path):
    write(tmp_path / "one.safetensors", "safetensors", VALUES)
    with pytest.raises(RegraftError, match="outside the model's folder"):
        regraft.load(indexed(tmp_path / "model", shard.format(tmp_path)))


@pytest.mark.parametrize(
    ("shard", "names", "message"),
    [
        ("two.safetensors", VALUES, "two.safetensors: this file is missing"),
        ("one.safetensors", [*VALUES, "e"], "e is not in one.safetensors"),
        ("one.safetensors", ["a"], "index does not list"),
    ],
)
def test_an_index_and_its_shards_must_agree(shard, names, message, tmp_path):
    write(tmp_path / "one.safetensors", "safetensors", VALUES)
    with pytest.raises(RegraftError, match=message):
        regraft.load(indexed(tmp_path, shard, names))


def test_a_tensor_that_is_in_two_shards_is_refused(tmp_path):
    write(tmp_path / "one.safetensors", "safetensors", {"a": np.zeros(2)})
    write(tmp_path / "two.safetensors", "safetensors", {"a": np.ones(2), "b": np.ones(2)})
    index = tmp_path / "model.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}))
    with pytest.raises(RegraftError, match=r"a in two\.safetensors"):
        regraft.load(index)
