import json
import zipfile

import h5py
import numpy as np
import pytest

import regraft
from regraft import RegraftError
from tests.weights.fixtures.real_listing import sample
from tests.weights.support import EXPECTED, FIXTURES, described, listing


@pytest.mark.parametrize(
    ("values", "options"),
    [
        pytest.param(sample(">i4", 2, 3), {}, id="big-endian"),
        pytest.param(sample("bool", 4), {}, id="bool"),
        pytest.param(sample("complex64"), {}, id="complex-scalar"),
        pytest.param(sample("float32", 3, 0), {}, id="empty"),
        pytest.param(np.array([b"a", b"bc"]), {}, id="fixed-strings"),
        pytest.param(np.array("é", object), {"dtype": h5py.string_dtype()}, id="free-string"),
        pytest.param(sample("float32", 2, 700, 500), {}, id="rows-larger-than-a-chunk"),
        pytest.param(sample("float32", 900, 500), {"chunks": (7, 64), "compression": "gzip"}, id="compressed"),
    ],
)
def test_datasets(values, options, tmp_path):
    with h5py.File(tmp_path / "model.h5", "w", userblock_size=512) as file:
        file.create_dataset("data/层/0", data=values, **options)
    assert listing(tmp_path / "model.h5") == described({"data/层/0": values})


def test_a_keras_archive_that_was_zipped_again(tmp_path):
    path = tmp_path / "model.keras"
    with zipfile.ZipFile(FIXTURES / "keras3.keras") as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert listing(path) == EXPECTED["keras3.keras"]


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda file: file.update(w=h5py.ExternalLink("../other.h5", "w")), "w is a link to another file"),
        (lambda file: file.create_dataset("w", (4,), "u1", external="../other"), "w: .* in another file"),
        (lambda file: file.create_dataset("w", (10**6, 10**6), "f4"), "w: it claims"),
        (lambda file: file.create_dataset("w", (10**6, 10**6), "f4", chunks=True), "w: it claims"),
    ],
)
def test_values_that_are_not_in_the_file_are_refused(add, message, tmp_path):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        add(file)
    with pytest.raises(RegraftError, match=message):
        regraft.load(tmp_path / "model.h5")


def test_keras_shards_are_one_model(tmp_path):
    files = [f"m_0000{number}.weights.h5" for number in range(2)]
    for number, name in enumerate(files):
        with h5py.File(tmp_path / name, "w") as file:
            file[f"layers/dense/vars/{number}"] = [number]
    (tmp_path / "m.weights.json").write_text(json.dumps({"weight_map": {"/layers/dense/vars": files}}))
    weights = regraft.load(tmp_path / "m.weights.json").weights
    assert {name: np.asarray(w).item() for name, w in weights.items()} == {f"layers/dense/vars/{n}": n for n in (0, 1)}
    assert "name m.weights.json" in regraft.inspect(tmp_path / files[0]).notes[0]


@pytest.mark.parametrize("to", ["torch", "tf-checkpoint", "npz"])
def test_weights_with_no_graph_are_named_once(tmp_path, cli, to):
    with h5py.File(tmp_path / "model.weights.h5", "w") as file:
        file["vars/0"] = [1.0]
    regraft.convert(tmp_path, output=tmp_path / "out/other", to=to)
    for path in (tmp_path, tmp_path / "out/other"):
        assert cli("run", path, status=2).stderr.splitlines()[0].count(str(tmp_path)) == 1


def test_a_link_is_another_name_of_its_tensor(tmp_path):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file["first/w"] = values = sample("float32", 3)
        file.update(soft=h5py.SoftLink("/first/w"), group=h5py.SoftLink("/first"), hard=file["first/w"])
        file["first/loop"] = h5py.SoftLink("/")
    assert listing(tmp_path / "model.h5") == described(dict.fromkeys(["first/w", "group/w", "hard", "soft"], values))


def test_a_broken_link_stops_a_copy(tmp_path):
    with h5py.File(tmp_path / "model.h5", "w") as file:
        file.update(w=[1.0], lost=h5py.SoftLink("/nowhere"))
    with pytest.raises(RegraftError, match="lost"):
        regraft.convert(tmp_path / "model.h5", output=tmp_path / "out.npz")


def test_attributes_are_tensors_or_are_compared(tmp_path):
    for name, activation in (("a.h5", "relu"), ("b.h5", "tanh")):
        with h5py.File(tmp_path / name, "w") as file:
            file.create_group("dense").attrs.update(mean=np.ones(2), activation=activation)
    result = regraft.diff(tmp_path / "a.h5", tmp_path / "b.h5")
    assert [pair.name for pair in (*result.tensors, *result.values)] == ["dense@mean", "dense@activation"]
