import pickle
import subprocess
import sys

import numpy as np
import pytest

import regraft
from regraft.compat import athos
from tests.tensorflow.graphs import constant, node, placeholder, write

VARIABLE = placeholder("x", 2, 2) + node("w", "VariableV2", dtype="type: DT_FLOAT") + node("y", "Mul", "x", "w")
INITIALISER = constant("w/initial_value", 0.1, 2) + node("w/Assign", "Assign", "w", "w/initial_value")
ATHOS = constant("three", 3, 2) + node("set", "Assign", "w", "three") + node("init_constvars", "NoOp", "^set")
ARRAY = np.asfortranarray([[1, 2], [3, 4]])


def model(folder, *nodes):
    return write(folder, VARIABLE, *nodes).rename(folder / "mpc_processed_net.pb")


@pytest.fixture
def array(tmp_path):
    np.save(tmp_path / "x.npy", ARRAY)
    return tmp_path / "x.npy"


def test_the_command_writes_beside_the_model(tmp_path, array):
    flags = ["--modelName", model(tmp_path, INITIALISER), "--inputTensorName", "x", "--outputTensorName", "y"]
    flags += ["--inputTensorNumpyArr", array, "--outputFileName", "out.txt"]
    subprocess.run([sys.executable, "-m", "regraft.compat.athos", *flags], check=True)
    assert (tmp_path / "out.txt").read_text() == "0.1\n0.2\n0.3\n0.4\n"


def test_init_constvars_comes_before_initialisers_and_a_dump_is_read(tmp_path):
    ARRAY.dump(tmp_path / "x.pkl")
    athos.compile(model(tmp_path, INITIALISER, ATHOS), "x", "y", tmp_path / "x.pkl", tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text() == "3.0\n6.0\n9.0\n12.0\n"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_fname": "net.pb"}, "preprocess it"),
        ({"model_fname": "mpc_processed_net.onnx"}, "preprocess it"),
        ({"input_t_name": "image"}, "no tensor image"),
        ({"output_t_name": "logits"}, "no tensor logits"),
        ({"input_np_arr": "gone.npy"}, "gone.npy: no such"),
    ],
)
def test_what_is_missing_is_named(change, words, tmp_path, array):
    names = {"input_t_name": "x", "output_t_name": "y", "output_fname": "out.txt"}
    with pytest.raises(regraft.RegraftError, match=words):
        athos.compile(**{"model_fname": model(tmp_path, ATHOS), "input_np_arr": array, **names, **change})
    assert not (tmp_path / "out.txt").exists()


def test_a_pickle_runs_no_code(tmp_path):
    class Touching:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    (tmp_path / "x.pkl").write_bytes(pickle.dumps(Touching()))
    with pytest.raises(regraft.RegraftError):
        athos.compile(model(tmp_path, ATHOS), "x", "y", tmp_path / "x.pkl", "out.txt")
    assert not (tmp_path / "touched").exists()
