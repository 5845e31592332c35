"""Files that the real frameworks wrote, against what those frameworks read from them."""

import subprocess
import sys

import pytest

import regraft
from regraft import RegraftError
from tests.weights.support import EXPECTED, FIXTURES, arrays, copied, listing, opened


@pytest.mark.parametrize("name", sorted(EXPECTED))
def test_reads_what_the_framework_reads(name):
    assert listing(FIXTURES / name) == EXPECTED[name]


@pytest.mark.parametrize("name", sorted(name for name in EXPECTED if (FIXTURES / name).is_file()))
def test_the_format_is_told_by_content(name, tmp_path):
    misnamed = copied(name, tmp_path).rename(tmp_path / "my model.ONNX")
    assert listing(misnamed) == EXPECTED[name]


def test_what_is_left_out_is_noted():
    assert "epoch, args (Namespace), best (NumPy)" in regraft.inspect(FIXTURES / "zip.pt").notes[0]
    assert "(variant)" in regraft.inspect(FIXTURES / "objects.ckpt").notes[0]


def test_a_module_nests_as_one_state_dict():
    nesting = opened(FIXTURES / "module.pt").nesting
    assert nesting["model.body.1.running_mean"] == ("model", "body.1.running_mean")


@pytest.mark.parametrize(("name", "shape"), [("sparse", (3, 3)), ("meta", (2, 3)), ("quantised", (4,))])
def test_a_tensor_without_plain_values_is_listed_and_refused(name, shape):
    tensor = regraft.load(FIXTURES / "unreadable.pt").weights[name]
    assert tensor.shape == shape
    with pytest.raises(RegraftError, match=f"unreadable.pt: {name}: .*{name}"):
        tensor.numpy()


def test_dropping_such_tensors_lets_the_rest_through(tmp_path):
    regraft.convert(FIXTURES / "unreadable.pt", output=tmp_path / "out.npz", drop=["sparse", "meta", "quantised"])
    assert arrays(tmp_path / "out.npz")["plain"].tolist() == [1, 1]


def test_a_file_saved_without_checksums_is_read_with_a_note():
    assert arrays(FIXTURES / "no-checksums.pt")["tensor"].tolist() == [0, 1, 2, 3, 4]
    assert "without checksums" in regraft.inspect(FIXTURES / "no-checksums.pt").notes[0]


def test_keras_weights_alone_name_the_route_to_their_graph(cli):
    assert "model.to_json()" in cli("run", FIXTURES / "keras3.weights.h5", "--fill", "ones", status=2).stderr


def test_a_job_on_weights_imports_nothing_heavy(tmp_path):
    script = "import sys, regraft; regraft.convert(sys.argv[1], output=sys.argv[2]); print(*sys.modules)"
    command = [sys.executable, "-c", script, FIXTURES / "v2.ckpt", tmp_path / "out.npy"]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert not imported & {"onnx", "onnx_ir", "onnxruntime", "h5py", "google.protobuf", "cramjam"}
