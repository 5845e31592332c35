"""A file that does not tell its version runs only where all that may have written it agree."""

import json
import zipfile

import h5py
import numpy as np
import pytest

import regraft
from regraft import RegraftError
from tests.keras.support import functional, layer

ONES = {"x": np.ones((1, 4), np.float32)}
SAVED_BY_ALL = ["product", "frozen", "started", "last", "every"]  # before 1.15, no interpolation was saved
IN_DOUBT = r"(?s)differs between versions.*keras_version"


def state_version(path, version):
    with h5py.File(path, "r+") as file:
        for group in (file, file["model_weights"]):
            del group.attrs["keras_version"]
            group.attrs.update({"keras_version": version} if version else {})


def test_tensorflow_1_13_is_told_from_1_14_only_by_the_user(answer):
    found = answer("tf1.13/changed.h5")
    with pytest.raises(RegraftError, match=r"(?s)last \(Bidirectional\).*TensorFlow 1\.13 to 1\.14.*2\.2\.4-tf1\.15"):
        regraft.load(*found.paths).run(found.inputs)
    state_version(found.paths[0], "2.2.4-tf1.13")
    found.check(regraft.load(*found.paths).run(found.inputs, outputs=SAVED_BY_ALL))


def test_tensorflow_1_14_is_told_from_the_later_ones_that_state_its_version(answer):
    found = answer("tf1.14/changed.h5")
    found.check(regraft.load(*found.paths).run(found.inputs, outputs=SAVED_BY_ALL))


@pytest.mark.parametrize("case", ["2.2/windows.h5", "2.2/nested.h5", "2.2-theano/windows.h5", "tf2/recurrent.h5"])
def test_keras_2_with_no_version_runs_where_all_versions_agree(answer, case):
    found = answer(case)
    state_version(found.paths[0], None)
    found.check(regraft.load(*found.paths).run(found.inputs, outputs=list(found.expected)))


@pytest.mark.parametrize("name", ["enlarged", "product", "frozen", "started", "every"])
def test_keras_2_with_no_version_is_refused_where_versions_differ(answer, name):
    found = answer("2.2.5/changed.h5")
    state_version(found.paths[0], None)
    with pytest.raises(RegraftError, match=IN_DOUBT):
        regraft.load(*found.paths).run(found.inputs, outputs=[name])


@pytest.mark.parametrize("entry", [layer("a", "Attention", "x"), layer("a", "Activation", "x", activation="gelu")])
def test_a_name_that_only_some_versions_have_may_be_the_users(tmp_path, entry):
    with pytest.raises(RegraftError, match=r"(?s)keras_version.*@keras_layer"):
        regraft.load(functional(tmp_path, entry, version="")).run(ONES)


def test_older_weights_do_not_change_the_version_of_a_json(tmp_path):
    """Keras 3 loads the weight files of Keras 2, and its hard sigmoid is x / 6 + 0.5."""
    gate = layer(
        "a",
        "Activation",
        "x",
        activation="hard_sigmoid",
        dtype={"class_name": "DTypePolicy", "config": {"name": "float32"}},
    )
    with h5py.File(tmp_path / "old.h5", "w") as file:
        file.attrs.update(keras_version="2.2.4", backend="tensorflow", layer_names=["a"])
        file.create_group("a").attrs["weight_names"] = np.array([], "S1")
    y = regraft.load(functional(tmp_path, gate, version=""), tmp_path / "old.h5").run(ONES)["a"]
    np.testing.assert_allclose(y, ONES["x"] / 6 + 0.5, rtol=1e-6)


def test_a_wrapped_layer_of_keras_1_takes_the_layout_of_the_model(tmp_path):
    def each_frame(name, source, kind, **config):
        return layer(name, "TimeDistributed", source, layer=layer(f"{name}_inner", kind, **config))

    enlarged = each_frame("enlarged", "x", "UpSampling2D", size=[2, 2])
    pooled = each_frame("pooled", "enlarged", "MaxPooling2D", pool_size=[1, 2], dim_ordering="th")
    x = np.arange(12, dtype=np.float32).reshape(1, 1, 2, 3, 2)
    y = regraft.load(functional(tmp_path, enlarged, pooled, shape=x.shape, version="1.2.2")).run(x)["pooled"]
    np.testing.assert_array_equal(y, x.repeat(2, axis=3))
    with pytest.raises(RegraftError, match="data_format"):
        regraft.load(functional(tmp_path, enlarged, shape=x.shape, version="1.2.2")).run(x)


def as_json(found, **stated):
    """The config and the weights of a `.keras`, as `to_json` and `save_weights` write them."""
    folder = found.paths[0].parent
    with zipfile.ZipFile(found.paths[0]) as archive:
        (folder / "net.json").write_text(json.dumps(json.loads(archive.read("config.json")) | stated))
        return folder / "net.json", archive.extract("model.weights.h5", folder)


@pytest.mark.parametrize("version", ["3.3", "3.16"])
def test_a_json_is_refused_where_its_masks_depend_on_a_version_that_it_does_not_state(answer, version):
    found = answer(f"{version}/mask_flow.keras")
    with pytest.raises(RegraftError, match=r"(?s)its mask differs between versions.*keras_version"):
        regraft.load(*as_json(found)).run(found.inputs)
    found.check(regraft.load(*as_json(found, keras_version=version)).run(found.inputs))


def test_a_json_with_no_version_runs_where_all_versions_agree(answer):
    found = answer("3.4/nested.keras")
    found.check(regraft.load(*as_json(found)).run(found.inputs))


def test_a_layer_that_changed_within_the_possible_versions_is_refused(tmp_path):
    dtype = {"class_name": "DTypePolicy", "config": {"name": "float32"}}
    path = functional(tmp_path, layer("a", "UnitNormalization", "x", axis=-1, dtype=dtype), version="")
    with pytest.raises(RegraftError, match=r"differs between versions, and the file is from Keras 3\.4 to 3\.16"):
        regraft.load(path).run(ONES)
