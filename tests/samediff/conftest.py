import pytest

from tools.nd4j.driver import Nd4j


@pytest.fixture(scope="session")
def nd4j():
    with Nd4j() as jvm:
        yield jvm
