import numpy as np
import pytest

from regraft import RegraftError
from regraft.core import tensor as module
from regraft.core.statistics import statistics
from regraft.core.tensor import Tensor

VALUES = np.arange(2 * 3 * 50, dtype=np.float32).reshape(2, 3, 50)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(module, "CHUNK_BYTES", 64)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1), (1, 0, 2)])
def test_chunks_are_small_and_in_c_order(axes):
    chunks = list(Tensor.of(VALUES).transpose(axes).chunks())
    assert max(chunk.nbytes for chunk in chunks) <= 64
    np.testing.assert_array_equal(np.concatenate(chunks), VALUES.transpose(axes).ravel())


def test_big_endian_values_in_a_file_come_out_native(tmp_path):
    (tmp_path / "raw").write_bytes(b"head" + VALUES.astype(">f4").tobytes())
    array = np.asarray(Tensor.in_file(tmp_path / "raw", 4, VALUES.shape, np.dtype(">f4")))
    np.testing.assert_array_equal(array, VALUES, strict=True)


@pytest.mark.parametrize(("size", "said"), [(100, "truncated"), (None, "No such file")])
def test_a_file_that_changed_since_it_was_opened_is_refused(tmp_path, size, said):
    if size:
        (tmp_path / "raw").write_bytes(bytes(size))
    with pytest.raises(RegraftError, match=said):
        Tensor.in_file(tmp_path / "raw", 0, VALUES.shape, VALUES.dtype).numpy()


def test_statistics_survive_a_large_offset_and_count_what_is_not_finite():
    finite = 1e9 + VALUES.ravel().astype(np.float64) ** 0.5
    found = statistics(Tensor.of(np.concatenate([[np.nan, np.inf], finite, [-np.inf]])))
    assert (found.nans, found.infinities, found.min, found.max) == (1, 2, finite.min(), finite.max())
    assert (found.mean, found.std) == pytest.approx((finite.mean(), finite.std()), rel=1e-7)
