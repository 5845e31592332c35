import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import regraft
from regraft import RegraftError

WEIGHTS = {name: np.full(100, index, np.float32) for index, name in enumerate(["a.weight", "b.weight", "c.weight"])}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "hub").mkdir()
    save_file(WEIGHTS, folder / "model.safetensors")
    files = {"config.json": '{"torch_dtype": "float32"}', "tokenizer.json": "{}", "merges.txt": "a b", "notes.md": ""}
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_a_folder_gets_the_config_and_the_tokenizer_and_keeps_no_stale_shard(hub, cli):
    out, companions = hub.with_name("out"), {"config.json", "tokenizer.json", "merges.txt"}
    cli("convert", "hub", "--shard-size", "400", "-o", "out/", "--verify")
    shards = {f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)}
    assert names(out) == {*companions, *shards, "model.safetensors.index.json"}
    cli("convert", "hub", "--dtype", "float16", "-o", "out/")
    assert names(out) == {*companions, "model.safetensors"}
    assert json.loads((out / "config.json").read_text()) == {"torch_dtype": "float16"}
    np.testing.assert_equal(load_file(out / "model.safetensors"), WEIGHTS)


def test_all_that_loaders_read_is_copied(hub):
    """Without `modules.json` and its folders, sentence-transformers falls back to mean pooling and gives no error."""
    wanted = ["modules.json", "1_Pooling/config.json", "additional_chat_templates/tools.jinja", "tekken.json", "net.py"]
    for name in [*wanted, "checkpoint-5/config.json"]:
        (hub / name).parent.mkdir(exist_ok=True)
        (hub / name).write_text(name)
    (hub / "config.json").write_text('{"auto_map": {"AutoModel": "net.Net"}}')
    regraft.convert(hub, output="out/")
    out = hub.with_name("out")
    assert [(out / name).read_text() for name in wanted] == wanted and "checkpoint-5" not in names(out)


def test_a_config_that_no_longer_fits_is_not_copied(hub):
    notes = regraft.convert(hub, rename="a.*=z.*", output="out/").notes
    assert names(hub.with_name("out")) == {"model.safetensors"} and "a.weight is gone" in notes[0]


def test_a_port_takes_the_files_of_its_target(hub):
    np.savez("other.npz", **WEIGHTS)
    regraft.convert("other.npz", like=hub, output="out/")
    assert "tokenizer.json" in names(hub.with_name("out"))


def test_another_model_s_tokenizer_is_never_mixed_in(hub):
    (out := hub.with_name("out")).mkdir()
    (out / "vocab.txt").write_text("other")
    with pytest.raises(RegraftError, match=r"vocab\.txt"):
        regraft.convert(hub, output="out/")
    assert names(out) == {"vocab.txt"}


def test_an_older_config_is_not_left_beside_weights_that_it_does_not_fit(hub):
    regraft.convert(hub, output="out/")
    with pytest.raises(RegraftError, match=r"config\.json"):
        regraft.convert(hub, drop="c.*", output="out/")
    assert list(load_file("out/model.safetensors")) == list(WEIGHTS)


def test_a_live_model_takes_no_config_from_the_current_folder(hub, monkeypatch):
    monkeypatch.chdir(hub)
    regraft.convert(WEIGHTS, output="../out/")
    assert names(hub.with_name("out")) == {"model.safetensors"}
