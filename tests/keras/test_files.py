"""Containers, names, the pairing of weights with layers, and the other commands."""

import json
import re
import shutil
import zipfile

import h5py
import numpy as np
import pytest

import regraft
from regraft import RegraftError
from regraft.batching.model_finder import search
from tests.keras.support import change_config, functional, layer, layers_of, unpack


def test_an_unzipped_archive_keeps_its_version(answer, tmp_path):
    found = answer("2.13/wrappers.keras")
    zipfile.ZipFile(found.paths[0]).extractall(tmp_path / "my model")
    found.check(regraft.load(tmp_path / "my model").run(found.inputs))
    assert regraft.inspect(tmp_path / "my model").facts["written by"] == "Keras 2.13.1"


def test_a_json_may_come_second_and_have_a_bom(answer, tmp_path):
    found = answer("3.16/nested.json")
    config, weights = found.paths
    (tmp_path / "NET.JSON").write_bytes(b"\xef\xbb\xbf" + config.read_bytes().replace(b", ", b",\r\n"))
    found.check(regraft.load(weights, tmp_path / "NET.JSON").run(found.inputs))


def test_a_json_may_have_been_dumped_as_a_string(answer):
    found = answer("1.2/old_branches.json")
    found.paths[1].write_text(json.dumps(found.paths[1].read_text()))
    found.check(regraft.load(*found.paths).run(found.inputs))


def test_a_json_with_other_names_takes_its_weights_in_order(answer):
    """A model that is built a second time has other automatic names."""
    found = answer("2.2/sequential.json")
    weights, config = found.paths
    config.write_text(re.sub(r'"(conv1d|dense)_\d+"', r'"\1_900"', config.read_text()))
    (y,) = regraft.load(config, weights).run(found.inputs).values()
    found.check({next(name for name in found.expected if name.startswith("dense")): y})


def test_nested_weights_whose_names_tell_no_layer_go_by_what_is_frozen(answer):
    found = answer("tf2/nested.h5")
    with h5py.File(found.paths[0], "r+") as file:
        group = next(group for name, group in file["model_weights"].items() if name.startswith("model"))
        old = list(group.attrs["weight_names"])
        for index, name in enumerate(old):
            group.move(name, f"Variable_{index}:0")
        group.attrs["weight_names"] = [f"Variable_{index}:0" for index in range(len(old))]
    found.check(regraft.load(*found.paths).run(found.inputs))


def test_long_lists_of_names_are_split(answer):
    found = answer("tf2/nested.h5")
    with h5py.File(found.paths[0], "r+") as file:
        attributes = file["model_weights"].attrs
        names = list(attributes.pop("layer_names"))
        attributes["layer_names0"], attributes["layer_names1"] = names[:3], names[3:]
    found.check(regraft.load(*found.paths).run(found.inputs))


def test_a_nested_model_s_optimiser_is_no_stray_layer(answer, tmp_path):
    found = answer("3.16/nested.json")
    with h5py.File(found.paths[1], "r+") as file:
        file["layers/functional/optimizer/vars/0"] = 7
    found.check(regraft.load(*found.paths).run(found.inputs))


def test_tensors_inside_a_nested_model_and_of_later_calls_have_names(tmp_path):
    inner = {
        "layers": [layer("in", "InputLayer", batch_input_shape=[None, 4]), layer("neg", "LeakyReLU", "in", alpha=-2)],
        "input_layers": [["in", 0, 0]],
        "output_layers": [["neg", 0, 0]],
    }
    twice = layer("block", "Model", "x", **inner)
    twice["inbound_nodes"].append([["scale", 0, 0, {}]])
    scale, last = layer("scale", "Subtract"), layer("y", "Add")
    scale["inbound_nodes"] = [[["x", 0, 0, {}], ["block", 1, 0, {}]]]
    last["inbound_nodes"] = [[["block", 1, 0, {}], ["block", 2, 0, {}]]]
    got = regraft.load(functional(tmp_path, twice, scale, last)).run(
        {"x": np.float32([[-1, 0, 1, 2]])}, outputs=["block", "block/neg", "block#2", "block#2/neg"]
    )
    assert [y.ravel().tolist() for y in got.values()] == [[2, 0, 1, 2]] * 2 + [[6, 0, 0, 0]] * 2


def test_a_cut_behind_an_embedding_still_needs_its_mask(answer):
    found = answer("tf2/attention.h5")
    model = regraft.load(*found.paths)
    table = next(name for name in found.expected if name.startswith("embedding"))
    readers = [name for name in found.expected if name.startswith("multi_head")]
    fed = {name: x for name, x in found.expected.items() if name.startswith("embedding")} | found.inputs
    del fed["words"]
    with pytest.raises(RegraftError, match="words"):
        model.run(fed, outputs=readers)
    masks = {f"{name}/mask": found.inputs["words"] != 0 for name in fed if name.startswith("embedding")}
    assert f"{table}/mask" in masks
    found.check(model.run(fed | masks, outputs=readers))


def test_a_damaged_config_costs_only_the_graph(answer):
    found = answer("tf2/nested.h5")
    names = list(regraft.load(*found.paths).weights)
    with h5py.File(found.paths[0], "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"][:200]
    model = regraft.load(*found.paths)
    assert list(model.weights) == names
    with pytest.raises(RegraftError, match="not valid JSON"):
        model.run(found.inputs)


def test_diff_names_a_setting_inside_a_nested_model(answer, tmp_path, cli):
    (path,) = answer("tf2/nested.h5").paths
    other = shutil.copy(path, tmp_path / "other.h5")
    cli("diff", path, other)
    change_config(
        other, lambda c: next(x for x in layers_of(c) if "epsilon" in x["config"])["config"].update(epsilon=0.5)
    )
    assert re.search(r"model\w*/batch_normalization.*epsilon", cli("diff", path, other, status=1).stdout, re.S)


def test_batch_finds_each_kind_of_model(tmp_path):
    for folder, case in {"pair": "2.2/sequential.json", "whole": "tf2/nested.h5", "zipped": "tf2/nested.keras"}.items():
        (tmp_path / "zoo" / folder).mkdir(parents=True)
        paths = unpack(case, tmp_path / "zoo" / folder).paths
    zipfile.ZipFile(paths[0]).extractall(tmp_path / "zoo" / "unzipped")
    (tmp_path / "zoo" / "lone").mkdir()
    shutil.copy(tmp_path / "zoo/pair/model.h5", tmp_path / "zoo/lone")

    found = search(tmp_path / "zoo", tmp_path.relative_to(tmp_path), True, tmp_path / "out")
    models = [
        [path.relative_to(tmp_path / "zoo").as_posix() for path in each.paths]
        for each in found
        if hasattr(each, "paths")
    ]
    assert models == [["pair/model.json", "pair/model.h5"], ["unzipped"], ["whole/model.h5"], ["zipped/model.keras"]]
    assert [each.reason for each in found if hasattr(each, "reason")] == ["weights with no graph"]
