import inspect
import json
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pytest

import regraft
from regraft.api.opened_model import Loading
from regraft.batching.manifest import KEYS
from tests.models import W, dense


def statuses(result):
    return {entry.output.relative_to("out").as_posix(): entry.status for entry in result.models}


def manifest(zoo, **plugins):
    """One model for each plugin, which misbehaves as it is loaded."""
    dense(zoo / "m.onnx")
    for name, code in plugins.items():
        (zoo / f"{name}.py").write_text(code)
    tables = (f'[[model]]\npaths = "m.onnx"\noutput = "{name}.npz"\nplugin = "{name}.py"\n' for name in plugins)
    (zoo / "models.toml").write_text("\n".join(tables))
    return zoo / "models.toml"


def test_outputs_mirror_the_tree_and_a_second_run_redoes_only_what_changed(zoo):
    for name in ("a/b", "a/c.v2", "d e"):
        dense(zoo / f"{name}.onnx")
    first = regraft.batch(zoo, output="out", to="npz", jobs=2)
    assert statuses(first) == dict.fromkeys(["d e.npz", "a/b.npz", "a/c.v2.npz"], "converted")
    np.testing.assert_array_equal(np.load("out/a/b.npz")["w"], W)
    assert json.loads(first.report.read_text()) == first.to_dict()

    Path("out/d e.npz").unlink()
    (zoo / "a/b.onnx").write_bytes((zoo / "a/b.onnx").read_bytes() + b"\x32\x01x")
    second = regraft.batch(zoo, output="out", to="npz")
    assert statuses(second) == {"d e.npz": "converted", "a/b.npz": "converted", "a/c.v2.npz": "unchanged"}


def test_a_crash_a_hang_or_a_lack_of_memory_costs_that_model_alone(cli, zoo):
    path = manifest(
        zoo,
        crash="import os; os.abort()",
        hang="import time; time.sleep(600)",
        greedy="bytearray(3 << 30)",
        noisy="print('not JSON')",
    )
    done = cli("batch", path, "-o", "out", "--jobs", 2, "--timeout", 6, "--memory", "2GiB", "--json", status=2)
    crash, hang, greedy, noisy = (" ".join([m["status"], *m["message"]]) for m in json.loads(done.stdout)["models"])
    assert ("died" in crash, "stopped after 6 s" in hang, "MemoryError" in greedy) == (True, True, True)
    assert noisy == "converted"
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["batch-report.json", "noisy.npz"]


def test_a_killed_batch_goes_on_where_it_was(zoo):
    waiting = (
        "import pathlib, time\nif not pathlib.Path('seen').exists(): pathlib.Path('seen').touch(); time.sleep(600)"
    )
    path = manifest(zoo, first="", second=waiting)
    with subprocess.Popen([sys.executable, "-m", "regraft", "batch", path, "-o", "out"]) as process:
        while process.poll() is None and not (Path("seen").exists() and Path("out/.batch-journal").exists()):
            time.sleep(0.05)
        time.sleep(0.2)
        process.kill()
    Path("out/.regraft-leftover/new").mkdir(parents=True)
    assert statuses(regraft.batch(path, output="out")) == {"first.npz": "unchanged", "second.npz": "converted"}
    assert not Path("out/.regraft-leftover").exists()


def test_a_damaged_model_is_a_failure_and_not_a_skip(cli, zoo):
    (zoo / "lfs.pb").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in cli("batch", zoo, "-o", "out", "--to", "onnx", status=2).stdout


def test_a_manifest_gives_each_model_its_options(zoo):
    dense(zoo / "sub/m.onnx")
    text = 'version = 1\n[[model]]\npaths = ["sub/m.onnx"]\nshape = { x = [7, 3] }\nfetch = ["h"]\n'
    (zoo / "Models.TOML").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert statuses(regraft.batch(zoo / "Models.TOML", output="out", to="onnx")) == {"sub/m.onnx": "converted"}
    assert regraft.inspect("out/sub/m.onnx").graph.outputs["h"].shape == (7, 400)


def test_a_manifest_has_a_key_for_every_option_of_convert():
    options = {*inspect.signature(regraft.convert).parameters, *Loading.__annotations__}
    assert options - {"loading", "dry_run"} == KEYS.keys()


@pytest.mark.parametrize("source", ['{ b = "b.npz" }', '["b=b.npz"]'])
def test_a_model_is_redone_when_another_source_changes(zoo, source):
    (zoo / "models.toml").write_text(f'[[model]]\npaths = "a.npz"\nrecipe = "average"\nsource = {source}')
    np.savez(zoo / "a.npz", w=[1.0])
    for value in (3.0, 5.0):
        np.savez(zoo / "b.npz", w=[value])
        regraft.batch(zoo / "models.toml", output="out", to="npz")
        assert np.load("out/a.npz")["w"] == (1 + value) / 2


def test_an_output_means_what_it_means_to_convert(zoo):
    regraft.convert({"w": W}, output=zoo / "hub/model.safetensors")
    regraft.convert({"w": W}, output=zoo / "lightning.ckpt", to="torch")
    text = '[[model]]\npaths = "hub"\noutput = "copy/"\n[[model]]\npaths = "lightning.ckpt"\noutput = "copy.ckpt"'
    (zoo / "models.toml").write_text(text)
    for config in ("{}", '{"edited": true}'):
        (zoo / "hub/config.json").write_text(config)
        assert not regraft.batch(zoo / "models.toml", output="out", to="onnx").failed
        assert Path("out/copy/config.json").read_text() == config
    assert zipfile.is_zipfile("out/copy.ckpt")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[[model]]\npaths = "m.onnx"\noutputs = ["y"]', "did you mean fetch"),
        ('[[model]]\npaths = "m.onnx"\noutput = "../m.npz"', "inside the output folder"),
        (
            '[[model]]\npaths = "m.onnx"\noutput = "a.npz"\n[[model]]\npaths = "n.onnx"\noutput = "A.npz"',
            "written over",
        ),
        ('[[model]]\npaths = "m.onnx"', "no format"),
        ("[[model]]\npaths = 3", "model 1: paths cannot be 3"),
        ('[[model]]\npaths = "m.onnx"\nset = { day = 2020-01-01 }', "set cannot be"),
        ("version = 2", "version 1"),
        ("[[model]", "not TOML"),
    ],
)
def test_a_bad_manifest_is_refused_before_any_work(zoo, text, said):
    (zoo / "models.toml").write_text(text)
    with pytest.raises(regraft.RegraftError, match=said):
        regraft.batch(zoo / "models.toml", output="out")
    assert not Path("out").exists()


def test_outputs_cannot_land_among_the_inputs(zoo):
    dense(zoo / "m.onnx")
    with pytest.raises(regraft.RegraftError, match="a folder of its own"):
        regraft.batch(zoo, output=zoo, to="onnx")


@pytest.mark.conformance
def test_a_cluster_finishes_when_one_of_its_two_workers_is_killed(zoo):
    slow = "import os, pathlib, time\npathlib.Path(f'worker-{os.getppid()}').touch()\ntime.sleep(0.5)"
    path = manifest(zoo, **{f"m{index}": slow for index in range(12)})
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    dask = [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    local += ["--scheduler-file", "scheduler.json"]
    processes = [subprocess.Popen([*dask, "scheduler", "--port", "0", *local], **quiet)]
    processes += [subprocess.Popen([*dask, "worker", "--nthreads", "1", "--no-nanny", *local], **quiet) for _ in "ab"]
    try:
        from distributed import Client

        with Client(scheduler_file="scheduler.json", timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        command = [sys.executable, "-m", "regraft", "batch", path, "-o", "out", "--scheduler", address, "--json"]
        batch = subprocess.Popen(command, stdout=subprocess.PIPE)
        processes.append(batch)
        while batch.poll() is None and not Path(f"worker-{processes[1].pid}").exists():
            time.sleep(0.05)
        assert batch.poll() is None
        processes[1].kill()
        report = json.loads(batch.communicate(timeout=240)[0])
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert (batch.returncode, report["converted"]) == (0, 12)
    for index in range(12):
        np.testing.assert_array_equal(np.load(f"out/m{index}.npz")["w"], W)


def test_a_folder_that_has_a_newer_checkpoint_is_redone(zoo):
    (zoo / "models.toml").write_text('[[model]]\npaths = "train"\noutput = "last.npz"')
    for step in (1, 2):
        np.savez("w.npz", step=step)
        regraft.convert("w.npz", output=zoo / f"train/model-{step}.ckpt")
        (zoo / "train/checkpoint").write_text(f'model_checkpoint_path: "model-{step}.ckpt"')
        regraft.batch(zoo / "models.toml", output="out")
        assert np.load("out/last.npz")["step"] == step
