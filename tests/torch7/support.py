"""The cases that Lua Torch made, and a writer of files for what it cannot make."""

import json
import struct
import zipfile
from functools import cache
from pathlib import Path

import numpy as np


@cache
def files():
    with zipfile.ZipFile(Path(__file__).parent / "fixtures" / "cases.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


CASES = sorted(name.removesuffix(".json") for name in files() if name.endswith(".json"))


def saved(folder, name):
    (folder / f"{name}.t7").write_bytes(files()[f"{name}.t7"])
    return folder / f"{name}.t7"


def arrays(name, side):
    listed = json.loads(files()[f"{name}.json"]).items()
    return {key: np.array(values, np.float32).reshape(shape) for key, (shape, values) in listed if key.startswith(side)}


def assert_close(got, want):
    assert list(got) == list(want)
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-4, atol=1e-5, strict=True, err_msg=name)


class Object(dict):
    def __init__(self, kind, *modules, **fields):
        super().__init__(fields | ({"modules": list(modules)} if modules else {}))
        self.kind = kind


def write(path, root):
    """As File.lua writes it. A list is a table from 1, and `len` stands for a Lua function."""
    parts, indices = [], {}

    def put(code, *values):
        parts.append(struct.pack(f"<{code}", *values))

    def text(string):
        put(f"i{len(string)}s", len(string), string.encode())

    def begin(kind, value, name=None):
        is_new = id(value) not in indices
        put("ii", kind, indices.setdefault(id(value), (len(indices) + 1, value))[0])
        if is_new and name:
            text("V 1")
            text(name)
        return is_new

    def tensor(array):
        put(f"i{2 * array.ndim}qq", array.ndim, *array.shape, *(step // 4 for step in array.strides), 1)
        begin(4, object(), "torch.CudaStorage")
        put(f"q{array.size}f", array.size, *array.flat)

    pending = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, bool):
            put("ii", 5, value)
        elif isinstance(value, int | float):
            put("id", 1, value)
        elif isinstance(value, str):
            put("i", 2)
            text(value)
        elif isinstance(value, np.ndarray):
            begin(4, value, "torch.CudaTensor") and tensor(np.ascontiguousarray(value, np.float32))
        elif value is len:
            put("ii4s", 6, 4, b"code")
            pending.append([])
        elif isinstance(value, Object):
            pending += [dict(value)] if begin(4, value, value.kind) else []
        elif begin(3, value):
            put("i", len(value))
            pairs = value.items() if isinstance(value, dict) else enumerate(value, 1)
            pending += [each for pair in pairs for each in pair][::-1]
    path.write_bytes(b"".join(parts))
    return path
