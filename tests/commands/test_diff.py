import json
import math
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import regraft


def compare(folder, a, b, **options):
    np.savez(folder / "a.npz", **a)
    save_file(b, folder / "b.safetensors")
    return regraft.diff(folder / "a.npz", folder / "b.safetensors", **options)


@pytest.mark.parametrize(
    ("a", "b", "options", "status", "error"),
    [
        pytest.param([1.0, np.nan, np.inf], [1.0, np.nan, np.inf], {}, "equal", 0, id="nan-on-both-sides"),
        pytest.param([1.0, 2.0], [1.0, np.nan], {"tolerance": 9}, "values", math.inf, id="nan-on-one-side"),
        pytest.param([np.inf, 2.0], [np.inf, 4.0], {"tolerance": 0.5}, "values", 2, id="infinity-is-no-scale"),
        pytest.param([2**62], [2**62 + 1], {}, "values", 1, id="beyond-float64"),
        pytest.param(np.uint8([3]), np.uint8([5]), {}, "values", 2, id="unsigned"),
        pytest.param([8.0, 1.0], [8.0, 1.5], {"tolerance": 1 / 16}, "close", 0.5, id="relative-to-the-largest"),
        pytest.param([8.0, 1.0], [8.0, 1.5], {"tolerance": 1 / 17}, "values", 0.5, id="just-outside"),
        pytest.param([0.0], [0.5], {"atol": 0.5}, "close", 0.5, id="absolute"),
        pytest.param([1.0], np.float16([1]), {}, "dtype", 0, id="dtype"),
        pytest.param([1.0], np.float16([1]), {"tolerance": 1e-3}, "close", 0, id="dtype-with-tolerance"),
        pytest.param([[1.0, 2.0]], [[1.0], [2.0]], {}, "shape", None, id="shape"),
    ],
)
def test_one_tensor(tmp_path, a, b, options, status, error):
    result = compare(tmp_path, {"w": np.array(a)}, {"w": np.array(b)}, **options)
    assert (result.tensors[0].status, result.tensors[0].error) == (status, error)
    assert result.same == (status in ("equal", "close"))


def test_a_difference_in_the_last_chunk_of_tensors_of_unequal_widths(tmp_path):
    a = np.arange(700_000, dtype=np.float64)
    b = a.astype(np.float32)
    b[-1] += 3
    assert compare(tmp_path, {"w": a}, {"w": b}).largest_error == 3


def test_exit_status_and_names_on_one_side(cli, tmp_path):
    compare(tmp_path, {"w": np.ones(2), "left": np.ones(1)}, {"w": np.ones(2), "right": np.ones(1)})
    a, b = tmp_path / "a.npz", tmp_path / "b.safetensors"
    document = json.loads(cli("diff", a, b, "--json", status=1).stdout)
    assert (document["same"], document["only_in_a"], document["only_in_b"]) == (False, ["left"], ["right"])
    assert "2 on one side only" in cli("diff", a, b, status=1).stdout
    assert cli("diff", a, a).stdout == "same: 2 tensors, all equal\n"


def test_a_reader_that_has_gone_does_not_make_a_difference(tmp_path):
    np.savez(tmp_path / "w.npz", w=np.ones(2))
    command = [sys.executable, "-m", "regraft", "diff", tmp_path / "w.npz", tmp_path / "w.npz"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_what_was_not_compared_is_noted(tmp_path):
    np.save(tmp_path / "a.npy", {"w": np.ones(2), "epoch": None})
    np.savez(tmp_path / "b.npz", w=np.ones(2))
    result = regraft.diff(tmp_path / "a.npy", tmp_path / "b.npz")
    (note,) = result.notes
    assert result.same and "a.npy" in note and "epoch" in note
