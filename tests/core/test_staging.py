import errno
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import regraft
from regraft import RegraftError
from regraft.core.staging import staged


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("fault", "seen"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left on device"), RegraftError)],
)
@pytest.mark.parametrize("name", ["out", "new/folders/out"])
def test_a_failure_leaves_everything_as_it_was(tmp_path, fault, seen, name):
    (tmp_path / "out").write_text("old")
    with pytest.raises(seen), staged(tmp_path / name) as stage:
        stage.path().write_text("half")
        raise fault
    assert tree(tmp_path) == {"out": "old"}


@pytest.mark.parametrize("failing", [1, 2, 3])
def test_several_files_are_replaced_together_or_not_at_all(tmp_path, monkeypatch, failing):
    (tmp_path / "a").write_text("old")
    replace, calls = Path.replace, []

    def interrupted(self, target):
        calls.append(target)
        if len(calls) == failing:
            raise KeyboardInterrupt
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt), staged(tmp_path / "a") as stage:
        stage.path("b").write_text("new")
        stage.path().write_text("new")
    assert tree(tmp_path) == {"a": "old"}


def test_an_input_is_never_replaced_under_any_name(tmp_path):
    (tmp_path / "input").write_text("precious")
    (tmp_path / "alias").hardlink_to(tmp_path / "input")
    with (
        pytest.raises(RegraftError, match="one of the inputs"),
        staged(tmp_path / "out", [tmp_path / "input"]) as stage,
    ):
        stage.path("alias")
    assert tree(tmp_path) == {"input": "precious", "alias": "precious"}


def test_a_replaced_file_keeps_its_mode(tmp_path):
    (tmp_path / "out").touch(0o600)
    with staged(tmp_path / "out") as stage:
        stage.path().write_text("new")
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o600


def test_a_neighbour_is_replaced_only_if_it_is_ours(tmp_path):
    (tmp_path / "side").write_text("someone's")
    with pytest.raises(RegraftError, match="did not write"), staged(tmp_path / "out") as stage:
        stage.path("side", ours=lambda path: path.read_text() == "ours")
    assert tree(tmp_path) == {"side": "someone's"}


def test_two_runs_never_write_one_output(tmp_path):
    with staged(tmp_path / "out") as first:
        first.path().write_text("first")
        with pytest.raises(RegraftError, match="another run"), staged(tmp_path / "out"):
            pass
    assert tree(tmp_path) == {"out": "first"}


KILLED = """
import os, pathlib, sys
from regraft.core.staging import staged
replace, calls = pathlib.Path.replace, []
pathlib.Path.replace = lambda *a: os._exit(1) if calls.append(a) or len(calls) == int(sys.argv[1]) else replace(*a)
with staged(pathlib.Path("a")) as stage:
    stage.path().write_text("new")
    stage.path("b").write_text("new")
"""


@pytest.mark.parametrize(("rename", "left"), [(2, "old"), (4, "new")])
def test_the_next_run_mends_what_a_killed_one_left(tmp_path, rename, left):
    for name in "ab":
        (tmp_path / name).write_text("old")
    assert subprocess.run([sys.executable, "-c", KILLED, str(rename)], cwd=tmp_path).returncode == 1
    with staged(tmp_path / "c") as stage:
        stage.path().write_text("next")
    assert tree(tmp_path) == {"a": left, "b": left, "c": "next"}


def test_a_source_that_is_replaced_while_open_is_refused(tmp_path):
    np.savez(tmp_path / "w.npz", a=np.zeros(3))
    model = regraft.load(tmp_path / "w.npz")
    np.savez(tmp_path / "newer.npz", a=np.ones(3))
    (tmp_path / "newer.npz").replace(tmp_path / "w.npz")
    with pytest.raises(RegraftError, match="changed"):
        model.save(tmp_path / "out.npz")
    assert not (tmp_path / "out.npz").exists()
