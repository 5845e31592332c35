"""Ways to damage a file. Each takes its bytes and a `random.Random`.

Most keep the outer structure whole, with lengths and checksums mended, so that the damage reaches the code behind it.
"""

import io
import itertools
import json
import pickle
import pickletools
import re
import struct
import tempfile
import zipfile
from collections import defaultdict
from pathlib import Path

from regraft import RegraftError
from regraft.wire.crc32c import checksum
from regraft.wire.proto_scanner import BYTES, FIXED32, VARINT, encode_varint, fields
from regraft.wire.sorted_table import SortedTable, write_table

NUMBERS = [
    0,
    0,
    1,
    1,
    2,
    3,
    4,
    5,
    7,
    9,
    20,
    65,
    255,
    -1,
    -1,
    -2,
    -5,
    10**4,
    10**6,
    2**31 - 1,
    -(2**31),
    2**40,
    2**63 - 1,
]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e30, float("nan"), float("inf")]
NAMES = ["", "a:9", "^a", "a:-1", "a:²", "../a", "a\0b", "\x1b[2J", "{", "*", "a" * 300]
VALUES = [None, True, 0.5, "", "\ud800", b"\xff", (), [], {}, (1,), [[]], {1: 2}, 10**30]
LITERALS = ["[]", "{}", "[[1]]", "[-1]", '["a"]', "true", "null", "1.5", "nan", "1e99", r'"\ud800"', "9" * 30]

_TOKENS = [
    rb"-?\b\d+(?:\.\d+)?",
    rb"\"[^\"\n]*\"|'[^'\n]*'",
    rb"[A-Za-z_]\w+",
    rb"\[[^\[\]]*\]",
    rb"\{[^{}]*\}",
    rb".*\n",
]


def truncated(data, rng):
    return data[: rng.randrange(len(data) + 1)]


def raw(data, rng):
    at = rng.randrange(len(data) + 1)
    match rng.randrange(8):
        case 0:
            return data[:at] + data[at + rng.randrange(1, 9) :]
        case 1:
            return data[:at] + rng.randbytes(rng.randrange(1, 5)) + data[at:]
        case 2 | 3:
            return _overwritten(data, at, bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]))
        case 4:
            return _overwritten(data, at, rng.randbytes(1))
    return words(data, rng)


def words(data, rng):
    """An aligned number becomes an awkward one. Nothing moves, so offsets stay right."""
    width = rng.choice([1, 2, 4, 4, 8])
    number = rng.choice(NUMBERS) % 256**width
    return _overwritten(data, rng.randrange(len(data) // width + 1) * width, number.to_bytes(width, "little"))


def text(data, rng):
    """A number, a string, a word, a list, a block or a line is replaced by another."""
    pattern = rng.choice([_TOKENS[0], *_TOKENS])
    found = list(re.finditer(pattern, data))
    if not found or rng.random() < 0.05:
        return raw(data, rng)
    old, other = rng.choice(found), rng.choice(found)[0]
    if pattern == _TOKENS[0]:
        options = [*map(str, NUMBERS), rng.choice(LITERALS), str(rng.choice(FLOATS))]
        new = rng.choice(options).encode()
    else:
        name, literal = f'"{rng.choice(NAMES)}"'.encode(), rng.choice(LITERALS).encode()
        new = rng.choice([other, other, other, b"", old[0] * 2, name if pattern == _TOKENS[1] else literal])
    return data[: old.start()] + new + data[old.end() :]


def json_tree(data, rng):
    """Valid JSON still, with one value replaced or left out."""
    try:
        root, places = json.loads(data), []
    except ValueError:  # The guided fuzzer also mutates its own earlier results.
        return text(data, rng)
    pending = [root] if isinstance(root, dict | list) else []
    while pending:
        holder = pending.pop()
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        places += [(holder, key) for key in keys if "initializer" not in str(key)]
        pending += [
            holder[key] for key in keys if isinstance(holder[key], dict | list) and "initializer" not in str(key)
        ]
    if not places:
        return text(data, rng)
    (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
    if rng.random() < 0.2:
        del holder[key]
    else:
        copy = json.loads(json.dumps(other[other_key]))
        holder[key] = rng.choice([copy, rng.choice(NUMBERS), rng.choice(NAMES), rng.choice([None, [], {}, True, 0.5])])
    return json.dumps(root).encode()


def message(data, rng):
    """One field of a protocol buffer, at any depth, is changed, lost, doubled, or takes the value of one like it."""
    alike = defaultdict(list)
    for way in _ways(data, 0, len(data), ()):
        alike[tuple(field.number for field in way)].append(way)
    if not alike or rng.random() < 0.05:
        return raw(data, rng)
    groups = list(alike.values())
    (group,) = rng.choices(groups, [len(group) ** 0.5 for group in groups])
    *outer, field = rng.choice(group)
    other = rng.choice(group)[-1]
    whole, borrowed = data[field.head : field.end], data[other.head : other.end]
    changed = _field(field.number, field.kind, _payload(data[field.start : field.end], field.kind, rng))
    strange = _field(rng.randrange(1, 12), *rng.choice([(VARINT, b"\x01"), (BYTES, b""), (BYTES, b"\x08\x02")]))
    new = rng.choice([b"", whole + borrowed, whole + strange, borrowed, borrowed, changed, changed, changed])
    for parent in reversed(outer):
        new = _field(parent.number, BYTES, data[parent.start : field.head] + new + data[field.end : parent.end])
        field = parent
    return data[: field.head] + new + data[field.end :]


def opcodes(data, rng):
    """One step of a pickle is lost, or is replaced by another step or by a value of another type."""
    starts, file = [], io.BytesIO(data)
    file.seek(max(0, data.find(pickle.PROTO)))
    try:
        while True:  # PyTorch's old files are several pickles in a row
            starts += [at for _, _, at in pickletools.genops(file)]
    except (ValueError, OverflowError, MemoryError):
        steps = list(itertools.pairwise(starts))
    if not steps or rng.random() < 0.1:
        return raw(data, rng)
    (start, end), other = rng.choice(steps), data[slice(*rng.choice(steps))]
    value = pickletools.optimize(pickle.dumps(rng.choice(rng.choice([NUMBERS, VALUES])), 3))[2:-1]
    old = data[start:end]
    return (
        data[:start] + rng.choice([b"", other, value, old + pickle.POP + value, old + pickle.POP + value]) + data[end:]
    )


def npy(data, rng):
    end = 10 + int.from_bytes(data[8:10], "little")
    if b"|O" in data[:end] and rng.random() < 0.8:
        return data[:end] + opcodes(data[end:], rng)
    return _headed(data, 8, 2, rng)


def safetensors(data, rng):
    return _headed(data, 0, 8, rng)


def zipped(data, rng):
    """One member is damaged beneath its checksum."""
    if rng.random() < 0.25:
        return raw(data, rng)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {info.filename: archive.read(info) for info in archive.infolist()}
        name = rng.choice([*members, *[name for name in members if name.endswith((".pkl", ".h5"))] * 20])
    except Exception:  # an earlier change broke the archive, in any of zipfile's many ways
        return raw(data, rng)
    members[name] = {".pkl": opcodes, ".npy": npy}.get(Path(name).suffix, raw)(members[name], rng)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
    return file.getvalue()


def table(data, rng):
    """A record of a checkpoint's table, or the bytes of one of its blocks, beneath the block's checksum."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "table").write_bytes(data)
        try:
            opened = SortedTable(Path(folder, "table"))
            records, (start, size) = list(opened), rng.choice(opened._handles)
            at = rng.randrange(len(records))
        except (RegraftError, IndexError, ValueError):
            return raw(data, rng)
    if rng.random() < 0.2:
        block = words(data[start : start + size + 1], rng)
        return _overwritten(data, start, block + struct.pack("<I", checksum([block])))
    key, value = records[at]
    records[at] = (raw(key, rng), value) if rng.random() < 0.15 else (key, message(value, rng))
    file = io.BytesIO()
    write_table(file, records)
    return file.getvalue()


def _overwritten(data, at, new):
    return (data[:at] + new + data[at + len(new) :])[: len(data)]


def _headed(data, at, width, rng):
    """A header of text, behind its length."""
    if rng.random() < 0.1:
        return raw(data, rng)
    end = at + width + int.from_bytes(data[at : at + width], "little")
    header = text(data[at + width : end], rng)
    return data[:at] + (len(header) % 256**width).to_bytes(width, "little") + header + data[end:]


def _ways(data, start, end, outer):
    """For each field, those that enclose it and then itself. Whatever parses is taken for a message."""
    try:
        found = list(fields(data, start, end))
    except RegraftError:
        return
    for field in found:
        yield (*outer, field)
        if field.kind == BYTES and len(outer) < 12:
            yield from _ways(data, field.start, field.end, (*outer, field))


def _payload(old, kind, rng):
    number = encode_varint(rng.choice(NUMBERS) % 2**64)
    if kind == VARINT:
        return number
    if kind != BYTES:
        return struct.pack("<f" if kind == FIXED32 else "<d", rng.choice(FLOATS))
    at = rng.randrange(len(old) + 1)
    return rng.choice([words(old, rng), old[:at] + number + old[at + 1 :], old[:at], rng.choice(NAMES).encode()])


def _field(number, kind, payload):
    return encode_varint(number << 3 | kind) + (encode_varint(len(payload)) if kind == BYTES else b"") + payload
