import shutil
from pathlib import Path

import pytest

import regraft

DEMO = Path(regraft.__file__).parent / "demo_model"


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "zoo").mkdir()
    return Path("zoo")


@pytest.fixture
def caffe():
    """Copy the demo's network or its weights to each of the paths, as the extension says."""

    def place(*paths):
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(DEMO / ("deploy.prototxt" if path.suffix.lower() == ".prototxt" else "digits.caffemodel"), path)

    return place
