"""Weights written into a copy of a Keras file. h5py reads them back, and real Keras loads them."""

import json
import shutil
import zipfile

import h5py
import numpy as np
import pytest

import regraft
from regraft import RegraftError
from regraft.core.dtypes import is_float
from tests.weights.support import FIXTURES, arrays
from tools import oracles

LOAD = """
import json, sys, keras
saved, weights = (keras.saving.load_model(path, compile=False) for path in sys.argv[1::2])
weights.load_weights(sys.argv[2])
print(json.dumps([sorted({float(x) for w in model.get_weights() for x in w.ravel()}) for model in (saved, weights)]))
"""


def sevens(tmp_path, like):
    values = {name: np.full_like(x, 7) for name, x in arrays(FIXTURES / like).items()}
    np.save(tmp_path / "new.npy", values)
    return tmp_path / "new.npy", values


@pytest.mark.parametrize(
    ("like", "output"),
    [
        ("keras3.weights.h5", "a.weights.h5"),
        ("keras3.keras", "a.keras"),
        ("keras3.keras", "a.weights.h5"),
        ("keras2.h5", "a.h5"),
    ],
)
@pytest.mark.parametrize("dtype", [None, "float16"])
def test_every_value_is_replaced(tmp_path, like, output, dtype):
    source, values = sevens(tmp_path, like)
    path = tmp_path / output
    regraft.convert(source, like=FIXTURES / like, output=path, dtype=dtype, verify=True)
    if output.endswith(".keras"):
        with zipfile.ZipFile(path) as archive, zipfile.ZipFile(FIXTURES / like) as original:
            assert sorted(archive.namelist()) == sorted(original.namelist())
            path = archive.extract("model.weights.h5", tmp_path)
    with h5py.File(path) as file:
        for name, array in values.items():
            want = array.astype(dtype) if dtype and is_float(array.dtype) else array
            assert file[name][()].tobytes() == want.tobytes()


@pytest.mark.parametrize("name", ["keras3.weights.h5", "keras3.keras", "keras2.h5"])
def test_a_keras_file_is_copied_as_one(tmp_path, name):
    regraft.convert(FIXTURES / name, output=tmp_path / name, verify=True)
    assert regraft.diff(FIXTURES / name, tmp_path / name).same


@pytest.mark.parametrize(
    ("like", "output", "words"),
    [
        (None, "a.weights.h5", "--like"),
        ("keras3.weights.h5", "a.keras", "own .keras file"),
        ("keras3.weights.h5", "a.h5", r"ends in \.weights\.h5"),
        ("keras2.h5", "a.weights.h5", "not in"),
    ],
)
def test_a_file_that_keras_would_not_load_is_refused(tmp_path, like, output, words):
    source, _ = sevens(tmp_path, like or "keras2.h5")
    with pytest.raises(RegraftError, match=words):
        regraft.convert(source, like=like and FIXTURES / like, output=tmp_path / output)
    assert not (tmp_path / output).exists()


@pytest.mark.conformance
def test_keras_loads_them(tmp_path):
    like, outputs = FIXTURES / "keras3.keras", [tmp_path / "a.keras", tmp_path / "a.weights.h5"]
    for output in outputs:
        regraft.convert(sevens(tmp_path, like.name)[0], like=like, output=output)
    (tmp_path / "load.py").write_text(LOAD)
    assert json.loads(oracles.run("modern", tmp_path / "load.py", *outputs, like).splitlines()[-1]) == [[7], [7]]


class KerasStandIn:
    """Has the two methods by which a Keras model is told, and saves what real Keras saved."""

    def get_weights(self):
        return []

    def save_weights(self, path):
        shutil.copy(FIXTURES / "keras3.weights.h5", path)


def test_a_live_keras_model_stands_for_the_file_that_it_saves(tmp_path):
    source, values = sevens(tmp_path, "keras3.weights.h5")
    regraft.convert(source, like=KerasStandIn(), output=tmp_path / "a.weights.h5")
    with h5py.File(tmp_path / "a.weights.h5") as file:
        assert all(file[name][()].tobytes() == array.tobytes() for name, array in values.items())
    for call in (regraft.run, lambda model: regraft.verify(model, against=source)):
        with pytest.raises(RegraftError, match=r"model\.save"):
            call(KerasStandIn())
