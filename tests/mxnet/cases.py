"""What real MXNet wrote and computed, and small symbols made here."""

import json
import zipfile
from pathlib import Path

import numpy as np

import regraft

ARCHIVE = Path(__file__).parent / "fixtures" / "answers.zip"


def stored_files():
    with zipfile.ZipFile(ARCHIVE) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


with zipfile.ZipFile(ARCHIVE) as listing:
    NAMES = [name.partition("/")[0] for name in listing.namelist() if name.endswith("expected.npz")]


def unpack(folder):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(folder)
    return folder


def files(folder):
    return folder / "net-symbol.json", folder / "net-0000.params"


def open_case(folder):
    """The model, its inputs, and every tensor that MXNet computed."""
    return regraft.load(*files(folder)), dict(np.load(folder / "inputs.npz")), dict(np.load(folder / "expected.npz"))


def differing(got, expected):
    def agrees(a, b):
        return (a.shape, a.dtype) == (b.shape, b.dtype) and np.allclose(a, b, rtol=1e-4, atol=2e-5, equal_nan=True)

    return [name for name, want in expected.items() if not agrees(got[name], want)]


def write_symbol(path, *layers, heads=None):
    """Each layer is (name, op, inputs, settings). Any other name is a variable, and the last layer is the output."""
    nodes, places = [], {}
    for name, op, inputs, settings in layers:
        for variable in (x for x in inputs if x not in places):
            places[variable] = len(nodes)
            nodes.append({"op": "null", "name": variable, "inputs": []})
        attrs = {key: str(value) for key, value in settings.items()}
        nodes.append({"op": op, "name": name, "attrs": attrs, "inputs": [[places[x], 0, 0] for x in inputs]})
        places[name] = len(nodes) - 1
    path.write_text(json.dumps({"nodes": nodes, "heads": [[places[x], 0, 0] for x in heads or [layers[-1][0]]]}))
    return path
