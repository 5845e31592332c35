import dataclasses
import importlib.util

import numpy as np
import pytest

import regraft
from regraft.compat.tensorpack import get_caffe_pb
from regraft.core.tensor import Tensor
from regraft.formats import npz
from regraft.formats.onnx import writing
from regraft.graph import export as exports
from regraft.graph.initialisers import initialiser, tensor_of
from tests.verify.networks import convolution, normal
from tools import oracles


@pytest.mark.parametrize("suffix", [".onnx", ".fb", ".safetensors", ".npz", ".npy", ".pt", ".ckpt"])
def test_each_format_is_read_back(cli, ports, tmp_path, suffix):
    model = ports / "caffenet.prototxt", ports / "caffenet.caffemodel"
    assert "verified" in cli("convert", *model, "-o", tmp_path / f"out{suffix}", "--verify").stderr


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("out.safetensors", {"shard_size": 1500, "dtype": "bfloat16"}),
        ("out.onnx", {"mean": "1,2,3", "bgr": True, "fetch": "r", "shape": "x=?,3,?,?"}),
    ],
)
def test_what_options_change_is_checked_as_changed(tmp_path, name, options):
    done = regraft.convert(
        convolution(tmp_path / "net.onnx", shape="N, 3, H, W"), output=tmp_path / name, verify=True, **options
    )
    assert done.notes[-1].startswith("verified")


def test_weights_from_a_faulty_writer_are_not_published(tmp_path, monkeypatch):
    def spoil(weights, stage):
        return npz.write(weights.replace({**weights, "second": weights["second"].map(np.negative)}), stage)

    writer = dataclasses.replace(npz.FORMAT.writer, write=spoil)
    monkeypatch.setattr(npz, "FORMAT", dataclasses.replace(npz.FORMAT, writer=writer))
    with pytest.raises(regraft.RegraftError, match="second has other values"):
        regraft.convert(convolution(tmp_path / "net.onnx"), output=tmp_path / "out.npz", verify=True)
    assert [path.name for path in tmp_path.iterdir()] == ["net.onnx"]


def spoil_when_written(monkeypatch, change):
    write = writing.write

    def spoil(export, stage):
        change(graph := export.graph({}))
        return write(exports.Export(lambda shapes: graph, export.unshaped, export.origin), stage)

    monkeypatch.setattr(writing, "write", spoil)


def change_when_written(monkeypatch, name, change):
    def replace(graph):
        weight = graph.model.graph.initializers[name]
        weight.const_value = initialiser(Tensor.of(change(tensor_of(weight).numpy()))).const_value

    spoil_when_written(monkeypatch, replace)


def test_a_graph_from_a_faulty_writer_is_not_published(tmp_path, monkeypatch):
    change_when_written(monkeypatch, "second", lambda kernel: kernel.swapaxes(2, 3).copy())
    with pytest.raises(regraft.RegraftError, match="height and width exchanged"):
        regraft.convert(convolution(tmp_path / "net.onnx"), output=tmp_path / "out.onnx", verify=True)
    assert [path.name for path in tmp_path.iterdir()] == ["net.onnx"]


def test_generated_source_cannot_be_checked_without_pytorch(cli, tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == "torch" else find(name, *rest))
    done = cli("convert", convolution(tmp_path / "net.onnx"), "-o", tmp_path / "net.py", "--verify", status=2)
    assert "PyTorch is not installed" in done.stderr


def test_the_measured_error_is_in_the_json(tmp_path, monkeypatch):
    source = convolution(tmp_path / "net.onnx", shape="N, 3, H, W")
    assert regraft.convert(source, output=tmp_path / "out.onnx").to_dict()["verified"] is None
    change_when_written(monkeypatch, "second", lambda kernel: kernel * np.float32(1 + 2e-6))
    verified = regraft.convert(source, output=tmp_path / "out.onnx", verify=True).to_dict()["verified"]
    assert 1e-6 < verified["error"] < 4e-6 and verified["tolerance"] == 1e-4
    assert all(any(words in told for told in verified["tried"]) for words in ("loud", "quiet", "(3, 3, 64, 64)", "81"))


@pytest.fixture
def stateful(tmp_path):
    """Caffe's LSTM keeps its state between calls, wherever `cont` is 1."""
    (tmp_path / "net.prototxt").write_text("""
        input: "x" input_shape { dim: 4 dim: 2 dim: 3 }
        input: "cont" input_shape { dim: 4 dim: 2 }
        layer { name: "lstm" type: "LSTM" bottom: "x" bottom: "cont" top: "h" recurrent_param { num_output: 5 } }
    """)
    blobs = [{"shape": {"dim": x}, "data": normal(*x, scale=0.4).ravel().tolist()} for x in [(20, 3), (20,), (20, 5)]]
    stored = get_caffe_pb().NetParameter(layer=[{"name": "lstm", "blobs": blobs}])
    (tmp_path / "net.caffemodel").write_bytes(stored.SerializeToString())
    return tmp_path / "net.prototxt", tmp_path / "net.caffemodel"


def test_state_is_verified_over_several_calls(stateful, tmp_path):
    done = regraft.convert(*stateful, output=tmp_path / "out.onnx", verify=True)
    assert done.state and "3 calls in a row" in done.verified.tried[-1]


def test_a_port_without_the_state_is_told_to_fetch_the_outputs(stateful):
    def first_call(x, cont):
        return regraft.load(*stateful).run({"x": x, "cont": cont})["h"]

    with pytest.raises(regraft.RegraftError, match=r"keeps state between calls.*\n.*add --fetch h\b"):
        regraft.verify(*stateful, against=first_call, shape=["x=4,2,3", "cont=4,2"])


@pytest.mark.conformance
def test_the_state_of_generated_source_is_seen_by_verify(stateful, tmp_path):
    regraft.convert(*stateful, output=tmp_path / "net.py")
    assert "agrees" in oracles.run("torch", "-m", "regraft", "verify", *stateful, "--against", tmp_path / "net.py")


def test_a_dynamic_first_axis_may_be_time(stateful, tmp_path):
    done = regraft.convert(*stateful, output=tmp_path / "out.onnx", shape=["x=?,2,3", "cont=?,2"], verify=True)
    assert any("x (3, 2, 3)" in told for told in done.verified.tried)


def test_state_that_is_handed_on_wrongly_is_not_published(stateful, tmp_path, monkeypatch):
    """The first call is right, since it starts from the defaults."""

    def exchange(graph):
        hidden, cell = graph.state
        graph.state[hidden], graph.state[cell] = graph.state[cell], graph.state[hidden]

    spoil_when_written(monkeypatch, exchange)
    with pytest.raises(regraft.RegraftError, match="state carried from call to call"):
        regraft.convert(*stateful, output=tmp_path / "out.onnx", verify=True)
    assert not (tmp_path / "out.onnx").exists()
