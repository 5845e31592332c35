import pytest

from tests.keras.support import unpack


@pytest.fixture
def answer(tmp_path):
    return lambda case: unpack(case, tmp_path)
