from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from regraft.compat.tensorpack import get_caffe_pb
from tests.caffe.fixtures.nets import NETS, prototxt


@dataclass
class Answer:
    """A net's files, and what real Caffe was given and gave."""

    files: tuple
    inputs: dict
    blobs: dict
    hdf5: bytes

    def check(self, got, names=None):
        for name in names or self.blobs:
            want = self.blobs[name]
            assert (got[name].shape, got[name].dtype) == (want.shape, want.dtype), name
            np.testing.assert_allclose(got[name], want, rtol=1e-4, atol=2e-5, err_msg=name)


@pytest.fixture
def answer(tmp_path):
    def of(name):
        with np.load(Path(__file__).parent / "fixtures" / "answers.npz") as archive:
            arrays = {key.removeprefix(f"{name}/"): archive[key] for key in archive if key.startswith(f"{name}/")}
        files = tmp_path / "net.prototxt", tmp_path / "net.caffemodel"
        files[0].write_text(prototxt(*NETS[name]))
        files[1].write_bytes(arrays["weights"])
        inputs, blobs = (
            {key.removeprefix(side): x for key, x in arrays.items() if key.startswith(side)} for side in ("in/", "out/")
        )
        return Answer(files, inputs, blobs, bytes(arrays.get("hdf5", b"")))

    return of


@pytest.fixture
def files(tmp_path):
    """Write a net, and a caffemodel with the blobs that are given for each layer's name."""

    def write(inputs, layers, **weights):
        stored = get_caffe_pb().NetParameter(layer=[{"name": "none"}])
        for name, blobs in weights.items():
            protos = [{"shape": {"dim": np.shape(blob)}, "data": np.ravel(blob).tolist()} for blob in blobs]
            stored.layer.add(name=name, blobs=protos)
        paths = tmp_path / "net.prototxt", tmp_path / "net.caffemodel"
        paths[0].write_text(prototxt(inputs, layers))
        paths[1].write_bytes(stored.SerializeToString())
        return paths

    return write
