import tarfile
from pathlib import Path

import pytest

ARCHIVE = Path(__file__).parent / "fixtures" / "ports.tar.xz"


@pytest.fixture(scope="session")
def ports(tmp_path_factory):
    """A folder of sources from real Keras and Caffe, and their ports from real PyTorch."""
    folder = tmp_path_factory.mktemp("ports")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def a(tmp_path):
    return tmp_path / "source.onnx"


@pytest.fixture
def b(tmp_path):
    return tmp_path / "port.onnx"
