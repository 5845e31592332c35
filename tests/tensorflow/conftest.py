import zipfile
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    """A folder of the cases that real TensorFlow made: see fixtures/make_tf1_graphs.py and make_tf2_graphs.py."""
    root = tmp_path_factory.mktemp("tensorflow cases")
    for name in ("tf1.zip", "tf2.zip"):
        with zipfile.ZipFile(FIXTURES / name) as archive:
            archive.extractall(root)
    return root
