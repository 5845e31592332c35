"""A weight's origin must say how to get from the source's tensor to the one that an op reads, and back."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from regraft.api.opened_model import open_model
from regraft.core.tensor import Tensor
from regraft.core.transforms import Flip, Invertible, Reorder, Reshape, Slice, Transpose, inverse
from regraft.graph.builder import Builder
from regraft.graph.known_values import KnownValues
from regraft.graph.origins import weight_origin
from regraft.graph.passes.replay import replay
from tests.caffe.fixtures.nets import NETS, prototxt
from tests.tensorflow.graphs import paths_in

TESTS = Path(__file__).parents[1]
W = np.arange(48, dtype=np.float32).reshape(2, 3, 8)
FAR = 1 << 40


def applied(steps, array):
    tensor = Tensor.of(array)
    for step in steps:
        tensor = step.apply(tensor)
    return tensor.numpy()


@pytest.mark.parametrize(
    ("build", "steps", "want"),
    [
        (lambda g, w: g.transpose(w, [2, 0, 1]), [Transpose((2, 0, 1))], W.transpose(2, 0, 1)),
        (lambda g, w: g.op("Transpose", g.op("Flatten", w)), [Reshape((2, 24)), Transpose((1, 0))], W.reshape(2, 24).T),
        (lambda g, w: g.op("Slice", w, [-1], [-FAR], [-2], [-1]), [Flip((1,))], W[:, ::-1]),
        (lambda g, w: g.op("Slice", w, [1, 1], [FAR, -1]), [Slice(0, 1, 2), Slice(1, 1, 2)], W[1:, 1:-1]),
        (lambda g, w: g.op("Slice", w, [5], [2], [2], [-1]), [Slice(2, 3, 6), Flip((2,))], W[..., 5:2:-1]),
        (lambda g, w: g.ops("Split", 2, w, [3, 5], axis=-1)[1], [Slice(2, 3, 8)], W[..., 3:]),
        (lambda g, w: g.op("Gather", w, -1, axis=1), [Slice(1, 2, 3), Reshape((2, 8))], W[:, -1]),
        (
            lambda g, w: g.transpose(g.op("Gather", w, [0, 1, 6, 7, 2, 3, 4, 5], axis=2), [0, 2, 1]),
            [Reorder((0, 3, 1, 2), 2), Transpose((0, 2, 1))],
            W[..., [0, 1, 6, 7, 2, 3, 4, 5]].transpose(0, 2, 1),
        ),
    ],
    ids=["transpose", "reshape", "flip", "slice", "slice-backwards", "split", "one-index", "gates"],
)
def test_steps_are_recorded_and_outlast_a_replay(build, steps, want):
    g = Builder()
    graph = replay(g.finish({"y": build(g, g.weight(Tensor.of(W), "w"))}))
    origin = weight_origin(graph.model.graph.outputs[0])
    assert (origin.name, origin.shape, list(origin.steps)) == ("w", W.shape, steps)
    np.testing.assert_array_equal(applied(origin.steps, W), want, strict=True)


@pytest.mark.parametrize(
    "build",
    [
        lambda g, w: g.op("Mul", w, 2),
        lambda g, w: g.op("Gather", w, [0, 0, 1], axis=1),
        lambda g, w: g.op("Gather", w, g.input("index", np.dtype(np.int64), (2,))),
        lambda g, w: g.op("Slice", w, [0], [8], [2], [2]),
        lambda g, w: g.transpose(g.constant(W), [2, 1, 0]),
    ],
    ids=["arithmetic", "repeats", "fed-indices", "strides", "constant"],
)
def test_nothing_else_passes_for_a_weight(build):
    g = Builder()
    assert weight_origin(build(g, g.weight(Tensor.of(W), "w"))) is None


def checked_steps(paths):
    """The steps of every weight that the model reads, once each has been tried on the tensor in the file."""
    opened = open_model(paths)
    main, stored, known, found = opened.build({}).model.graph, opened.source.weights, KnownValues(), []
    for node in main:
        known.learn(node)
    for value in (x for node in main for x in node.inputs if x is not None):
        if (origin := weight_origin(value)) is None or origin.name not in stored:  # Caffe's fillers are not stored
            continue
        source, read = stored[origin.name].numpy(), known.known(value)
        assert origin.shape == source.shape
        np.testing.assert_array_equal(applied(origin.steps, source), read, origin.name, strict=True)
        if all(isinstance(step, Invertible) for step in origin.steps):
            np.testing.assert_allclose(applied(inverse(origin.steps, origin.shape), read), source, 1e-6, strict=True)
        found.append(origin.steps)
    return found


@pytest.mark.parametrize(("name", "kind"), [("normalisation", "scale"), ("arithmetic", "reshape")])
def test_caffe_weights(name, kind, tmp_path):
    paths = tmp_path / "net.prototxt", tmp_path / "net.caffemodel"
    paths[0].write_text(prototxt(*NETS[name]))
    with np.load(TESTS / "caffe" / "fixtures" / "answers.npz") as archive:
        paths[1].write_bytes(archive[f"{name}/weights"])
    assert kind in {step.step for steps in checked_steps(paths) for step in steps}


@pytest.mark.parametrize("name", ["bias_padding_and_dilation", "dilation_at_open_sizes", "served", "trained"])
def test_tensorflow_weights(name, tmp_path):
    with zipfile.ZipFile(TESTS / "tensorflow" / "fixtures" / "tf1.zip") as archive:
        archive.extractall(tmp_path, [entry for entry in archive.namelist() if entry.startswith(f"{name}/")])
    assert (Transpose((3, 2, 0, 1)),) in checked_steps(paths_in(tmp_path / name))  # from HWIO to OIHW
