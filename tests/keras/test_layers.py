"""Every layer, container and version, against what the Keras that saved the model computed."""

import re

import numpy as np
import onnxruntime
import pytest

import regraft
from tests.keras.support import CASES, functional, layer


@pytest.mark.parametrize("case", [case for case in CASES if not re.search(r"custom|tf1\.1[34]", case)])
def test_every_tensor_is_keras_s(answer, case):
    found = answer(case)
    model = regraft.load(*found.paths)
    for call, (inputs, expected) in enumerate(found.calls):
        found.check(model.run(inputs, outputs=list(expected)), call)


@pytest.mark.parametrize("case", ["3.16/recurrent.keras", "tf2/masked.h5", "tf2/wrappers.h5"])
def test_the_export_keeps_its_sizes_dynamic(answer, tmp_path, case):
    found = answer(case)
    regraft.convert(*found.paths, output=tmp_path / "net.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    assert all(isinstance(x.shape[0], str) for x in session.get_inputs())
    found.check(dict(zip([y.name for y in session.get_outputs()], session.run(None, found.inputs), strict=True)))


def test_hard_sigmoid_gates_stay_one_op_and_reach_samediff(answer, tmp_path):
    found = answer("2.2/stateful.h5")
    shapes = {name: x.shape for name, x in found.inputs.items()}
    regraft.load(*found.paths).save(tmp_path / "net.onnx")
    assert "Loop" not in regraft.inspect(tmp_path / "net.onnx").graph.ops
    name = next(name for name in found.expected if name.startswith("bidirectional"))
    regraft.load(*found.paths).save(tmp_path / "net.fb", inputs=shapes, outputs=[name])
    found.check(regraft.load(tmp_path / "net.fb").run(found.inputs))


def test_state_is_named_and_can_be_reset(answer, tmp_path):
    found = answer("tf2/stateful.h5")
    state = regraft.convert(*found.paths, output=tmp_path / "net.onnx").to_dict()["state"]
    assert sorted(name.partition("/")[2] for name in state) == ["backward/h", "c", "forward/h", "h"]
    model = regraft.load(*found.paths)
    model.run(found.calls[1][0])
    model.reset()
    found.check(model.run(found.inputs))


def test_dropout_that_is_called_in_training_stays_random(tmp_path):
    path = functional(tmp_path, layer("drop", "Dropout", "x", call={"training": True}, rate=0.25), shape=[1, 4000])
    y = regraft.load(path).run({"x": np.full((1, 4000), 3, np.float32)})["drop"]
    assert set(y.ravel()) == {0, 4}
    assert abs((y == 0).mean() - 0.25) < 0.05
