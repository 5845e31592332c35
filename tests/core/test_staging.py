import errno
from pathlib import Path

import pytest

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
