import importlib.util

import numpy as np
import pytest

import regraft
from regraft import emit, formats
from regraft.core.tensor import Tensor
from regraft.graph.initialisers import initialiser, tensor_of
from tests.verify.networks import convolution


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
    writer, write = formats.writer("npz"), formats.writer("npz").write

    def spoil(weights, stage):
        return write(weights.replace({**weights, "second": weights["second"].map(np.negative)}), stage)

    monkeypatch.setattr(writer, "write", spoil)
    with pytest.raises(regraft.RegraftError, match="second has other values"):
        regraft.convert(convolution(tmp_path / "net.onnx"), output=tmp_path / "out.npz", verify=True)
    assert [path.name for path in tmp_path.iterdir()] == ["net.onnx"]


def test_a_graph_from_a_faulty_writer_is_not_published(tmp_path, monkeypatch):
    writer, write = emit.writer("onnx"), emit.writer("onnx").write

    def spoil(export, stage):
        graph = export.graph({})
        kernel = graph.model.graph.initializers["second"]
        kernel.const_value = initialiser(Tensor.of(tensor_of(kernel).numpy().swapaxes(2, 3).copy())).const_value
        return write(emit.Export(lambda shapes: graph, export.unshaped, export.origin), stage)

    monkeypatch.setattr(writer, "write", spoil)
    with pytest.raises(regraft.RegraftError, match="height and width exchanged"):
        regraft.convert(convolution(tmp_path / "net.onnx"), output=tmp_path / "out.onnx", verify=True)
    assert [path.name for path in tmp_path.iterdir()] == ["net.onnx"]


def test_generated_source_cannot_be_checked_without_pytorch(cli, tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == "torch" else find(name, *rest))
    done = cli("convert", convolution(tmp_path / "net.onnx"), "-o", tmp_path / "net.py", "--verify", status=2)
    assert "PyTorch is not installed" in done.stderr
