"""Pointing at a TensorFlow checkpoint, and the parts of the format that the fixtures do not have."""

import struct

import cramjam
import numpy as np
import pytest

import regraft
from regraft import RegraftError
from regraft.wire import sorted_table
from regraft.wire.crc32c import checksum
from regraft.wire.proto_scanner import encode_varint
from tests.weights.support import EXPECTED, FIXTURES, arrays, copied, flip, listing, opened, write


@pytest.mark.parametrize(
    ("name", "pointer"),
    [
        ("v2.ckpt", "v2.ckpt.index"),
        ("v2.ckpt", "v2.ckpt.data-00001-of-00002"),
        ("v2.ckpt", "."),
        ("v1.ckpt", "."),
        ("v1-shards.ckpt", "v1-shards.ckpt-?????-of-00002"),
        ("v1-shards.ckpt", "v1-shards.ckpt-00001-of-00002"),
        ("v1-shards.ckpt", "."),
    ],
)
def test_any_of_its_files_will_do(name, pointer, tmp_path):
    folder = copied(name, tmp_path / "run [lr=0.1]").parent
    assert listing(folder / pointer) == EXPECTED[name]


@pytest.mark.parametrize(
    "state",
    [
        b'model_checkpoint_path: "v2.ckpt"\nall_model_checkpoint_paths: "v1.ckpt"\n',
        b'all_model_checkpoint_paths: "v1.ckpt"\nmodel_checkpoint_path: "/home/user/train/v2.ckpt"',
        b'model_checkpoint_path: "C:\\\\train\\\\v2.ckpt"\r\n',
        b"\xef\xbb\xbfmodel_checkpoint_path : './train/\\1662.ckpt'\n",
    ],
)
@pytest.mark.parametrize("pointer", [".", "checkpoint"])
def test_the_state_file_decides(state, pointer, tmp_path):
    copied("v1.ckpt", tmp_path)
    copied("v2.ckpt", tmp_path)
    (tmp_path / "checkpoint").write_bytes(state)
    assert listing(tmp_path / pointer) == EXPECTED["v2.ckpt"]


def test_several_checkpoints_with_no_state_file_are_listed(tmp_path):
    copied("v1-shards.ckpt", tmp_path)
    copied("v2.ckpt", tmp_path)
    with pytest.raises(RegraftError, match=r"(?s)2 checkpoints.*v1-shards\.ckpt\n.*v2\.ckpt\n"):
        regraft.load(tmp_path)


def test_the_state_file_cannot_lead_out_of_its_folder(tmp_path):
    copied("v2.ckpt", tmp_path)
    inner = copied("v1.ckpt", tmp_path / "inner").parent
    (inner / "checkpoint").write_text('model_checkpoint_path: "../v2.ckpt"')
    with pytest.raises(RegraftError, match=r"(?s)not in this folder.*v1\.ckpt"):
        regraft.load(inner)


@pytest.mark.parametrize(
    ("name", "lost"),
    [
        ("v2.ckpt", "v2.ckpt.index"),
        ("v2.ckpt", "v2.ckpt.data-00001-of-00002"),
        ("v1-shards.ckpt", "v1-shards.ckpt-00000-of-00002"),
    ],
)
def test_a_missing_file_is_named(name, lost, tmp_path):
    prefix = copied(name, tmp_path)
    (tmp_path / lost).unlink()
    with pytest.raises(RegraftError, match=f"{lost}: this file is missing"):
        regraft.load(prefix)


def test_a_graph_beside_the_checkpoint_is_pointed_out(tmp_path, cli):
    prefix = copied("v2.ckpt", tmp_path)
    (tmp_path / "v2.ckpt.meta").touch()
    assert "v2.ckpt.meta" in cli("run", prefix, "--fill", "ones", status=2).stderr


def test_a_written_state_file_is_found_again(tmp_path):
    write(tmp_path / 'mod\u00e8le "1".ckpt', "tf-checkpoint", {"a": np.ones(1)})
    assert list(arrays(tmp_path / "checkpoint")) == ["a"]


def test_the_state_file_of_the_input_is_kept(tmp_path):
    write(tmp_path / "model.ckpt", "tf-checkpoint", {"a": np.ones(1), "b": np.ones(1)})
    done = regraft.convert(tmp_path, output=tmp_path / "small.ckpt", drop="b")
    assert any("no state file" in note for note in done.notes)
    assert list(arrays(tmp_path)) == ["a", "b"]


def snappy_table(path, records):
    """LevelDB's table with one data block, and every block compressed."""

    def block(records):
        rows = b"".join(b"\0" + encode_varint(len(k)) + encode_varint(len(v)) + k + v for k, v in records)
        body = bytes(cramjam.snappy.compress_raw(rows + struct.pack("<II", 0, 1))) + b"\1"
        handle = encode_varint(len(content)) + encode_varint(len(body) - 1)
        content.extend(body + struct.pack("<I", checksum([body])))
        return handle

    content = bytearray()
    data = block(records)
    handles = block([]) + block([(b"\xff", data)])
    path.write_bytes(content + handles.ljust(40, b"\0") + sorted_table.MAGIC)


@pytest.mark.parametrize(("name", "file"), [("v1.ckpt", "v1.ckpt"), ("v2.ckpt", "v2.ckpt.index")])
def test_snappy_blocks(name, file, tmp_path):
    prefix = copied(name, tmp_path)
    snappy_table(tmp_path / file, list(sorted_table.SortedTable(FIXTURES / file)))
    assert listing(prefix) == EXPECTED[name]


def test_a_large_v1_block_is_read_from_the_file_and_checked(tmp_path, monkeypatch):
    monkeypatch.setattr(sorted_table, "_LEFT_IN_FILE_FROM", 100)
    path = copied("v1.ckpt", tmp_path)
    weights = opened(path)
    assert listing(path) == EXPECTED["v1.ckpt"]
    flip(path, path.stat().st_size // 2)
    with pytest.raises(RegraftError, match=r"long: .*checksum"):
        weights["long"].numpy()


def rewritten(tmp_path, change):
    prefix = copied("v2.ckpt", tmp_path)
    records = change(dict(sorted_table.SortedTable(FIXTURES / "v2.ckpt.index")))
    with (tmp_path / "v2.ckpt.index").open("wb") as file:
        sorted_table.write_table(file, sorted(records.items()))
    return prefix


def test_a_missing_slice_is_refused(tmp_path):
    prefix = rewritten(tmp_path, lambda records: {k: v for k, v in records.items() if k != sorted(records)[1]})
    with pytest.raises(RegraftError, match="columns: its slices do not make up"):
        regraft.load(prefix)


def test_a_shape_that_claims_more_than_is_stored_is_refused(tmp_path):
    terabytes = b"\x08\x01\x12\x09\x12\x07\x08" + encode_varint(1 << 40) + b"\x28\x04"
    with pytest.raises(RegraftError, match=r"huge: .* cannot take 4 bytes"):
        regraft.load(rewritten(tmp_path, lambda records: records | {b"huge": terabytes}))


def test_a_big_endian_checkpoint(tmp_path):
    prefix = rewritten(tmp_path, lambda records: records | {b"": records[b""] + b"\x10\x01"})
    stored = arrays(FIXTURES / "v2.ckpt")["int32"]
    assert arrays(prefix)["int32"].tolist() == stored.view(">i4").tolist()
