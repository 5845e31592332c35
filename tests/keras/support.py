"""The models that real versions of Keras saved, each with its answers."""

import functools
import io
import json
import tarfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from tests.keras.fixtures import models

FIXTURES = Path(__file__).parent / "fixtures"
CASES = [f"{version}/{name}.{container}" for version in models.CASES for name, container in models.cases(version)]


@functools.cache
def _archive(version):
    with tarfile.open(FIXTURES / f"{version}.tar.xz") as archive:
        return {entry.name: archive.extractfile(entry).read() for entry in archive}


def files_of(case):
    version, _, folder = case.partition("/")
    return {Path(name).name: data for name, data in _archive(version).items() if name.startswith(f"{folder}/")}


@dataclass
class Answer:
    """A model's files, and for each call what Keras was given and what it gave."""

    paths: list
    calls: list

    @property
    def inputs(self):
        return self.calls[0][0]

    @property
    def expected(self):
        return self.calls[0][1]

    def check(self, got, call=0):
        assert got
        for name, values in got.items():
            want = self.calls[call][1][name]
            assert (values.shape, values.dtype) == (want.shape, want.dtype), name
            tolerance = 3e-3 if any(x.dtype == np.float16 for x in self.expected.values()) else 1e-4
            np.testing.assert_allclose(values, want, rtol=tolerance, atol=tolerance / 4, err_msg=name)


def unpack(case, folder):
    files = files_of(case)
    paths = [folder / name for name in sorted(files) if name.startswith("model")]
    for path in paths:
        path.write_bytes(files[path.name])
    calls = [
        [dict(np.load(io.BytesIO(files[f"{side}{call}.npz"]))) for side in ("inputs", "expected")]
        for call in range(1 + ("inputs1.npz" in files))
    ]
    return Answer(paths, calls)


def change_config(path, change):
    """`change` edits the parsed config of an `.h5`, a `.keras` or a JSON."""

    def changed(text):
        config = json.loads(text)
        change(config)
        return json.dumps(config)

    if path.suffix == ".json":
        path.write_text(changed(path.read_text()))
    elif path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            file.attrs["model_config"] = changed(file.attrs["model_config"])
    else:
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in (members | {"config.json": changed(members["config.json"])}).items():
                archive.writestr(name, data)


def layers_of(config):
    """Every layer's entry, also in nested models."""
    for entry in config["config"].get("layers", ()):
        yield entry
        yield from layers_of(entry)


def layer(name, kind, *inputs, call=None, **config):
    calls = [[[x, 0, 0, call or {}] for x in inputs]] if inputs else []
    return {
        "name": name,
        "class_name": kind,
        "config": {"name": name, "trainable": True, **config},
        "inbound_nodes": calls,
    }


def functional(folder, *layers, shape=(None, 4), version="2.15.0"):
    """The JSON of a model with the input x, whose output is its last layer."""
    listed = [layer("x", "InputLayer", batch_input_shape=shape), *layers]
    config = {"layers": listed, "input_layers": [["x", 0, 0]], "output_layers": [[layers[-1]["name"], 0, 0]]}
    (folder / "net.json").write_text(json.dumps({"class_name": "Model", "config": config, "keras_version": version}))
    return folder / "net.json"
