"""Recipes that read more than one model: the `compute` step, `average` and `lora-merge`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import regraft

RNG = np.random.default_rng(0)
W, UP, DOWN = (RNG.standard_normal(shape, np.float32) for shape in [(4, 3), (4, 2), (2, 3)])


def rule(sources, compute):
    return f"[[rule]]\nfrom = {json.dumps(sources)}\nto = 'y'\ncompute = {compute}\n"


@pytest.mark.parametrize(
    ("sources", "compute", "want"),
    [
        (["up", "down"], "'a @ b'", UP @ DOWN),
        (["w", "up", "down"], "{ formula = 'a + s * b @ c', s = '3 / 2' }", W + 1.5 * UP @ DOWN),
        (["w", "up"], "'a.T @ b - 1'", W.T @ UP - 1),
        (["w"], "'a / norm(a, -1)'", W / np.linalg.norm(W, axis=1, keepdims=True)),
        (["w"], "'-exp(a) * sqrt(abs(a)) ** 3 / norm(a)'", -np.exp(W) * np.abs(W) ** 1.5 / np.linalg.norm(W)),
    ],
)
def test_a_formula(port, sources, compute, want):
    got = port({"w": W, "up": UP, "down": DOWN}, "unused = 'drop'\n" + rule(sources, compute))
    np.testing.assert_allclose(got["y"], want, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("compute", "words"),
    [
        ("'a + b'", "do not broadcast"),
        ("'a @ b'", "no matrix product"),
        ("'a * 2'", "must use each of its 2 tensors"),
        ("'a.T @ b * s'", "s is neither"),
        ("'a.T @ b / 0'", "y: the formula turns finite values into infinity"),
        ("'a.sum() + b'", "is not allowed"),
        ("'a +'", "not a formula"),
    ],
)
def test_a_formula_that_cannot_be_right_is_refused(refusal, compute, words):
    assert words in refusal({"w": W, "up": UP}, rule(["w", "up"], compute))


DIFFERENCE = "sources = ['base']\n[[rule]]\nfrom = ['*', 'base:*']\nto = '*'\ncompute = 'a - b'"


def test_a_named_source(port, saved):
    got = port({"w": W, "up": UP}, DIFFERENCE, source={"base": saved("b.npz", {"up": 3 * UP, "w": W / 2})})
    np.testing.assert_allclose(got["w"], W / 2, rtol=1e-6)
    np.testing.assert_allclose(got["up"], -2 * UP, rtol=1e-6)


def test_every_source_is_accounted_for_and_none_is_replaced(port, saved, tmp_path):
    base = saved("b.npz", {"w": W, "up": UP})
    with pytest.raises(regraft.RegraftError, match="base:up"):
        port({"w": W}, DIFFERENCE, source={"base": base})
    with pytest.raises(regraft.RegraftError, match="add --source base=PATH"):
        port({"w": W}, DIFFERENCE)
    with pytest.raises(regraft.RegraftError, match="no source called other"):
        port({"w": W}, DIFFERENCE, source={"base": base, "other": base})
    with pytest.raises(regraft.RegraftError, match="input"):
        regraft.convert(saved("a.npz", {"w": W, "up": UP}), recipe="average", source={"b": base}, output=base)


@pytest.mark.parametrize(("weights", "factor"), [("", 3), ("2,1,1", 2.5), ((0, 1, 1), 4)])
def test_average(port, saved, weights, factor):
    models = [{"w": k * W, "steps": np.int64(k), "ids": np.arange(3), "slot": UP} for k in (1, 2, 6)]
    others = {name: saved(f"{name}.npz", model) for name, model in zip("bc", models[1:], strict=True)}
    got = port(models[0], "average", source=others, set={"weights": weights}, drop="slot")
    np.testing.assert_allclose(got.pop("w"), factor * W, rtol=1e-6, strict=True)
    np.testing.assert_equal(got, {"steps": 1, "ids": [0, 1, 2]})


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"w": W}, "lacks"),
        ({"w": UP, "ids": np.arange(3)}, "differ in shape"),
        ({"w": W, "ids": np.arange(3), "more": W}, "b:more"),
        ({"w": W, "ids": np.ones(3, int)}, "ids: it holds no floats"),
    ],
)
def test_models_that_differ_have_no_average(port, saved, other, words):
    with pytest.raises(regraft.RegraftError, match=words):
        port({"w": W, "ids": np.arange(3)}, "average", source={"b": saved("b.npz", other)})


@pytest.fixture
def adapters(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "fixtures/lora.zip", tmp_path)
    return tmp_path


def merge(folder, **options):
    output, source = folder / "out.safetensors", {"adapter": folder / "adapter"}
    regraft.convert(folder / "model.safetensors", recipe="lora-merge", source=source, output=output, **options)
    return load_file(output)


@pytest.mark.parametrize(
    "case", ["plain", "patterns", "rslora", "dora", "lora-bias", "trained-biases-and-head", "gpt2", "gpt2-dora"]
)
def test_a_merge_is_that_of_peft(adapters, case):
    got, want = merge(adapters / case), load_file(adapters / case / "merged.safetensors")
    assert got.keys() == want.keys()
    for name in want:
        np.testing.assert_allclose(got[name], want[name], rtol=1e-5, atol=1e-5, err_msg=name, strict=True)


def test_half_the_strength_is_half_way(adapters):
    base, full = (load_file(adapters / "plain" / f"{name}.safetensors") for name in ("model", "merged"))
    for name, got in merge(adapters / "plain", set="strength=0.5").items():
        np.testing.assert_allclose(got, (base[name] + full[name]) / 2, atol=1e-5)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"r": 4}, "rank 4"),
        ({"init_lora_weights": "pissa"}, "changes the base model"),
        ({"layer_replication": [[0, 1]]}, "layer_replication"),
        ({"peft_type": "IA3"}, "not LORA"),
        ({"fan_in_fan_out": True}, "both ways round"),
    ],
)
def test_an_adapter_that_would_be_merged_wrongly_is_refused(adapters, setting, words):
    path = adapters / "plain/adapter/adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | setting), encoding="utf-8-sig")
    with pytest.raises(regraft.RegraftError, match=words):
        merge(adapters / "plain")


def test_an_embedding_that_the_head_shares_is_refused(adapters):
    (adapters / "plain/config.json").write_text('{"architectures": ["TinyForCausalLM"], "vocab_size": 5}')
    with pytest.raises(regraft.RegraftError, match="head shares this table"):
        merge(adapters / "plain")


def test_a_shared_embedding_that_the_adapter_saved_whole_is_refused(adapters):
    """PEFT trains a copy of the table, and the head goes on reading the old one. Loading would tie them again."""
    (adapters / "rslora/config.json").write_text('{"architectures": ["TinyForCausalLM"], "vocab_size": 5}')
    path = adapters / "rslora/adapter/adapter_model.safetensors"
    save_file(load_file(path) | {"base_model.model.tokens.weight": np.ones((5, 5), np.float32)}, path)
    with pytest.raises(regraft.RegraftError, match="trained only one of the two"):
        merge(adapters / "rslora")
