import numpy as np
import pytest

import regraft


@pytest.fixture
def saved(tmp_path):
    """Write arrays to a file that NumPy made."""

    def save(name, arrays):
        np.savez(tmp_path / name, **arrays)
        return tmp_path / name

    return save


@pytest.fixture
def port(tmp_path, saved):
    """Convert arrays, with a recipe given as text or by name, and return the new arrays."""

    def run(arrays, recipe=None, like=None, **options):
        if recipe and "=" in recipe:
            (tmp_path / "port.toml").write_text(recipe, encoding="utf-8")
            recipe = tmp_path / "port.toml"
        like = like and saved("like.npz", like)
        (tmp_path / "out.npz").unlink(missing_ok=True)
        run.result = regraft.convert(
            saved("in.npz", arrays), output=tmp_path / "out.npz", recipe=recipe, like=like, **options
        )
        return dict(np.load(tmp_path / "out.npz"))

    return run


@pytest.fixture
def refusal(port, tmp_path):
    """The message with which `port` refuses, having written nothing."""

    def run(*args, **options):
        with pytest.raises(regraft.RegraftError) as caught:
            port(*args, **options)
        assert {path.name for path in tmp_path.iterdir()} <= {"in.npz", "like.npz", "port.toml"}
        return str(caught.value)

    return run
