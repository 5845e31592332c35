"""State, init ops, assertions and lookup tables, against several calls in real TensorFlow."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import regraft
from tests.tensorflow.graphs import constant, node, op_counts, paths_in, placeholder, write
from tools import oracles

FIXTURES = Path(__file__).parent / "fixtures"
ARCHIVES = [FIXTURES / "tf1_effects.zip", FIXTURES / "tf2_effects.zip"]


def names_in(archive):
    with zipfile.ZipFile(archive) as opened:
        return sorted({name.partition("/")[0] for name in opened.namelist() if "/inputs-" in name})


NAMES = [name for archive in ARCHIVES for name in names_in(archive)]


@pytest.fixture(scope="module")
def effects(tmp_path_factory):
    root = tmp_path_factory.mktemp("effects")
    for archive in ARCHIVES:
        shutil.unpack_archive(archive, root)
    return root


def calls_of(folder):
    """Each call's inputs, and TensorFlow's answers, or None where it stopped."""
    for inputs in sorted(folder.glob("inputs-*.npz")):
        expected = inputs.with_name(inputs.name.replace("inputs", "expected"))
        yield dict(np.load(inputs)), dict(np.load(expected)) if expected.exists() else None


def fetches_of(folder):
    return list(np.load(folder / "expected-0.npz"))


def assert_answers(got, expected):
    for name, want in expected.items():
        if want.dtype.kind == "S":
            words = [word.encode() if isinstance(word, str) else word for word in got[name].flat]
            assert (got[name].shape, words) == (want.shape, list(want.flat))
        else:
            np.testing.assert_allclose(got[name], want, 1e-4, 1e-5, err_msg=name, strict=True)


def assert_calls(model, folder):
    for inputs, expected in calls_of(folder):
        if expected is None:
            with pytest.raises(regraft.RegraftError):
                model.run(inputs, fetches_of(folder))
        else:
            assert_answers(model.run(inputs, fetches_of(folder)), expected)


@pytest.mark.parametrize("name", NAMES)
def test_every_call_is_as_in_tensorflow_and_again_after_a_reset(name, effects):
    model = regraft.load(*paths_in(effects / name))
    assert_calls(model, effects / name)
    model.reset()
    assert_calls(model, effects / name)


@pytest.mark.parametrize("name", NAMES)
def test_every_call_of_the_exported_graph_is_as_in_tensorflow(name, effects, cli, tmp_path):
    fetches, path = fetches_of(effects / name), tmp_path / "model.onnx"
    done = cli("convert", *paths_in(effects / name), *(f"--fetch={y}" for y in fetches), "-o", path, "--json")
    state, kept = json.loads(done.stdout).get("state") or {}, {}
    onnx.checker.check_model(path, full_check=True)
    assert [entry.domain for entry in onnx.load(path).opset_import] == [""]
    session = onnxruntime.InferenceSession(path)
    for inputs, expected in calls_of(effects / name):
        if expected is None:
            with pytest.raises(Exception, match="stops the run"):
                session.run(fetches, inputs | kept)
        else:
            results = session.run([*fetches, *state.values()], inputs | kept)
            assert_answers(dict(zip(fetches, results, strict=False)), expected)
            kept = dict(zip(state, results[len(fetches) :], strict=True))


def test_a_call_that_only_reads_sees_what_earlier_calls_left(effects):
    folder = effects / "updates_in_branches_and_loops_ref"
    model, (inputs, expected) = regraft.load(*paths_in(folder)), next(calls_of(folder))
    model.run(inputs, "y0")
    np.testing.assert_allclose(model.run(outputs="v/read")["v/read"] * inputs["x"], expected["y1"], 1e-4)


def test_state_can_be_fed(effects):
    model = regraft.load(*paths_in(effects / "counter_with_a_limit_ref"))
    assert model.run({"x": [1, 2], "count": -5}, "y0")["y0"].tolist() == [-5, -10]
    assert model.run({"x": [1, 2]}, "y0")["y0"].tolist() == [-4, -8]


def test_updates_in_a_branch_that_is_pinned_away_are_no_state(effects, cli, tmp_path):
    paths = paths_in(effects / "batch_norm_that_updates_in_place")
    done = cli("convert", *paths, "--fetch=y0", "--pin=training=false", "-o", tmp_path / "model.onnx", "--json")
    assert not json.loads(done.stdout).get("state")


def test_a_failed_assertion_gives_its_message(effects):
    with pytest.raises(regraft.RegraftError, match="scale the image"):
        regraft.load(*paths_in(effects / "assertion_on_values")).run({"x": [255]}, "y0")


@pytest.mark.parametrize("name", ["assertion_on_values", "checks_behind_control_edges"])
@pytest.mark.parametrize("route", [["fb"], ["onnx", "fb"], ["fb", "onnx"], ["onnx", "onnx"]], ids="-".join)
def test_an_assertion_survives_each_further_conversion(name, route, effects, tmp_path):
    model = regraft.load(*paths_in(effects / name))
    for step, suffix in enumerate(route):
        model.save(tmp_path / f"{step}.{suffix}", outputs=fetches_of(effects / name))
        model = regraft.load(tmp_path / f"{step}.{suffix}")
    assert_calls(model, effects / name)


def test_a_check_acts_though_only_the_shape_of_its_result_is_read(tmp_path):
    nodes = placeholder("x", 2), node("check", "CheckNumerics", "x", message='s: "logits"'), node("y", "Shape", "check")
    model = regraft.load(write(tmp_path, *nodes))
    assert model.run({"x": [1, 2]}, "y")["y"].tolist() == [2]
    with pytest.raises(regraft.RegraftError, match="logits"):
        model.run({"x": [1, np.nan]}, "y")


def test_a_frozen_variable_that_the_graph_updates_is_state(tmp_path):
    model = regraft.load(write(tmp_path, placeholder("x"), constant("v", 10), node("y", "AssignAdd", "v", "x")))
    assert [model.run({"x": 2}, "y")["y"] for _ in range(2)] == [12, 14]


def test_assertions_that_the_shapes_settle_leave_no_node(effects, tmp_path):
    model = regraft.load(*paths_in(effects / "assertion_on_shapes"))
    model.save(tmp_path / "model.onnx", {"x": (2, 3)}, "y0")
    assert op_counts(onnx.load(tmp_path / "model.onnx").graph) == {"Mul": 1}


def test_a_cut_goes_past_the_assertions_on_earlier_inputs(effects):
    model = regraft.load(*paths_in(effects / "assertions_in_functions"))
    assert model.run({"mul": [-1, -2]})["y0"].tolist() == [-1, -2]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("refused_race_ref", "whether it uses v before or after Assign"),
        ("refused_race_resource", "whether it uses v before or after AssignVariableOp"),
        ("refused_optimiser", "ApplyGradientDescent"),
        ("refused_random_init", "the init op gives it a value from random_normal"),
        ("refused_hash_buckets", "out-of-vocabulary buckets"),
        ("refused_insert", "changes a lookup table"),
        ("refused_file_that_is_no_asset", "not among a SavedModel's assets"),
        ("refused_array_outside_its_flow", "without its flow"),
    ],
)
def test_an_effect_that_cannot_be_had_is_refused(name, words, effects, cli, tmp_path):
    message = cli("convert", *paths_in(effects / name), "--fetch=y0", "-o", tmp_path / "out.onnx", status=2).stderr
    assert words in " ".join(message.split())


def test_the_run_command_reads_and_writes_strings(effects, cli, tmp_path):
    folder = effects / "vocabulary_in_an_asset"
    cli("run", folder / "model", "--input", folder / "inputs-0.npz", "-o", tmp_path / "out.npz")
    assert_answers(np.load(tmp_path / "out.npz"), next(calls_of(folder))[1])


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "is missing"), ("1\n\n2\n", "line 2 is empty"), ("1\nx\n", "table's type"), ("1\n1\n", "two different")],
)
def test_a_damaged_asset_is_refused(content, words, effects, cli, tmp_path):
    model = shutil.copytree(effects / "tables_from_an_asset_and_a_checkpoint/model", tmp_path / "model")
    (model / "assets/ids.txt").unlink()
    if content is not None:
        (model / "assets/ids.txt").write_text(content)
    assert words in " ".join(cli("convert", model, "-o", tmp_path / "out.onnx", status=2).stderr.split())


@pytest.mark.conformance
@pytest.mark.parametrize(("oracle", "version"), [("tf1", 1), ("modern", 2)])
def test_freshly_made_effects(oracle, version, tmp_path):
    archive = tmp_path / "cases.zip"
    oracles.run(oracle, FIXTURES / f"make_tf{version}_effects.py", archive)
    assert names_in(archive) == names_in(ARCHIVES[version - 1])
    shutil.unpack_archive(archive, tmp_path)
    for name in names_in(archive):
        assert_calls(regraft.load(*paths_in(tmp_path / name)), tmp_path / name)
