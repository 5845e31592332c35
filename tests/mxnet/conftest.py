import pytest

from tests.mxnet import cases


@pytest.fixture(scope="session")
def answers(tmp_path_factory):
    """The folder of all cases. Tests leave it unchanged."""
    return cases.unpack(tmp_path_factory.mktemp("mxnet"))
