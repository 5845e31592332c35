"""The files around an output: none is harmed, and none hides it. And a source that changes gives no mix."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import regraft
from regraft import RegraftError
from regraft.core import progress
from tests.weights.support import arrays, copied, write

THREE = {name: np.ones(2) for name in "abc"}


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("state", ['model_checkpoint_path: "model.ckpt-200"\n', "notes to self", None])
def test_a_training_folder_keeps_its_state_file_or_its_lack_of_one(state, tmp_path):
    copied("v2.ckpt", tmp_path)
    path = tmp_path / "checkpoint"
    if state:
        path.write_text(state)
    write(tmp_path / "small.ckpt", "tf-checkpoint", THREE)
    assert (path.read_text() if path.exists() else None) == state


def test_an_older_file_with_the_name_of_the_prefix_is_refused(tmp_path):
    older = write(tmp_path / "last.ckpt", "torch", {"old": np.ones(1)})
    with pytest.raises(RegraftError, match="would be loaded in place"):
        write(older, "tf-checkpoint", THREE)
    assert names_in(tmp_path) == ["last.ckpt"] and list(arrays(older)) == ["old"]


def test_a_checkpoint_leaves_no_older_data_file(tmp_path):
    write(copied("v2.ckpt", tmp_path), "tf-checkpoint", THREE)
    assert names_in(tmp_path) == ["checkpoint", "v2.ckpt.data-00000-of-00001", "v2.ckpt.index"]


@pytest.mark.parametrize(("before", "after"), [(None, 16), (16, 32), (16, None)])
def test_safetensors_leave_no_older_part(before, after, tmp_path):
    write(tmp_path / "used/m.safetensors", "safetensors", THREE, shard_size=before)
    for folder in ("used", "fresh"):
        write(tmp_path / folder / "m.safetensors", "safetensors", THREE, shard_size=after)
    assert names_in(tmp_path / "used") == names_in(tmp_path / "fresh")


@pytest.mark.parametrize("shard_size", [None, 16])
def test_shards_of_another_origin_are_neither_replaced_nor_left_to_hide_the_output(shard_size, tmp_path):
    shard = tmp_path / "m-00001-of-00003.safetensors"
    save_file({"precious": np.ones(1)}, shard)
    if shard_size is None:
        (tmp_path / "m.safetensors.index.json").write_text(json.dumps({"weight_map": {"precious": shard.name}}))
    before = names_in(tmp_path)
    with pytest.raises(RegraftError, match="regraft did not write"):
        write(tmp_path / "m.safetensors", "safetensors", THREE, shard_size=shard_size)
    assert names_in(tmp_path) == before and list(arrays(shard)) == ["precious"]


@pytest.mark.parametrize(
    "command",
    [
        pytest.param(lambda source, output: regraft.diff(source, source), id="diff"),
        pytest.param(lambda source, output: regraft.convert(source, output=output), id="convert"),
        pytest.param(lambda source, output: regraft.inflate(source, output=output, layout="pytorch"), id="inflate"),
    ],
)
def test_a_source_that_is_replaced_during_a_command_is_refused(command, tmp_path, monkeypatch):
    source, newer, task = tmp_path / "latest.safetensors", tmp_path / "next.safetensors", progress.task
    for value, path in enumerate((source, newer)):
        save_file({"conv.weight": np.full((4, 2, 3, 3), value, "f")}, path)

    def replacing_task(*args):
        if newer.exists():
            newer.replace(source)
        return task(*args)

    monkeypatch.setattr(progress, "task", replacing_task)
    with pytest.raises(RegraftError, match=r"latest\.safetensors: the file has changed"):
        command(source, tmp_path / "out.npz")
    assert names_in(tmp_path) == ["latest.safetensors"]


def test_a_shard_that_is_replaced_while_its_model_is_open_is_refused(tmp_path):
    weights = regraft.load(write(tmp_path / "m.safetensors", "safetensors", THREE, shard_size=16)).weights
    save_file({"c": np.zeros(2)}, tmp_path / "newer")
    (tmp_path / "newer").replace(tmp_path / "m-00003-of-00003.safetensors")
    with pytest.raises(RegraftError, match="has changed"):
        np.asarray(weights["c"])
