"""One network in every format that has a graph: h = relu(x), s = h + other, y = tanh(s). Both inputs are (1, 4).

To add a format, write one function and list it in `NETWORKS`. The function writes the files, with these changes:

    op       "unknown" puts an op called Strange in the place of relu, and "odd" gives relu a setting that it lacks.
    dynamic  leaves the inputs' second size dynamic.

It skips the test if its format cannot say that.
"""

import json
from dataclasses import dataclass, field

import numpy as np
import pytest

from regraft.formats.samediff.schema import CUSTOM, NUMBERED, Kind, op_hash
from regraft.formats.samediff.writing.program import OpCall, Var
from regraft.formats.samediff.writing.tables import lay_out
from regraft.wire.flatbuffer import Number
from tests.models import save_onnx
from tests.tensorflow.graphs import node, placeholder, write
from tests.tflite import models as lite
from tests.torch7 import support as lua


@dataclass
class Network:
    """`names` has the tensors that the format spells otherwise, and `alias` a second spelling of x, if it has one."""

    paths: list
    names: dict = field(default_factory=dict)
    alias: str | None = None

    def name(self, tensor):
        return self.names.get(tensor, tensor)

    def named(self, mapping):
        return {self.name(tensor): value for tensor, value in mapping.items()}


def onnx(folder, op="relu", dynamic=False):
    if op == "odd":
        pytest.skip("an ONNX file is not lowered, so its attributes reach ONNX Runtime as they are")
    first, kind = "Strange" if op == "unknown" else "Relu", "float[1, N]" if dynamic else "float[1, 4]"
    text = f"g ({kind} x, {kind} other) => ({kind} y) {{ h = {first}(x)\n s = Add(h, other)\n y = Tanh(s) }}"
    return Network([save_onnx(folder / "model.onnx", text)])


def caffe(folder, op="relu", dynamic=False):
    first = {"relu": '"ReLU"', "unknown": '"Strange"', "odd": '"ReLU" elu_param { alpha: 7 }'}[op]
    shape = "" if dynamic else "shape { dim: 1 dim: 4 }"
    path = folder / "net.prototxt"
    path.write_text(
        f"""
        layer {{ name: "in" type: "Input" top: "x" top: "other" input_param {{ {shape} }} }}
        layer {{ name: "h" type: {first} bottom: "x" top: "h" }}
        layer {{ name: "s" type: "Eltwise" bottom: "h" bottom: "other" top: "s" }}
        layer {{ name: "y" type: "TanH" bottom: "s" top: "y" }}
        """
    )
    return Network([path])


def darknet(folder, op="relu", dynamic=False):
    pytest.skip("a Darknet network has one input, and tests/darknet puts requests to it")


def tensorflow(folder, op="relu", dynamic=False):
    first = node("h", "Strange" if op == "unknown" else "Relu", "x", **{"alpha": "f: 7"} if op == "odd" else {})
    inputs = (placeholder(name, 1, -1 if dynamic else 4) for name in ("x", "other"))
    return Network(
        [write(folder, *inputs, first, node("s", "AddV2", "h", "other"), node("y", "Tanh", "s"))], alias="x:0"
    )


def samediff(folder, op="relu", dynamic=False):
    dtype = np.dtype(np.float32)
    x, other = (Var(name, Kind.PLACEHOLDER, dtype, (1, None if dynamic else 4)) for name in ("x", "other"))
    h, s, y = (Var(name, Kind.RESULT, dtype) for name in "hsy")
    first = ("Strange", CUSTOM, op_hash("Strange")) if op == "unknown" else ("relu", *NUMBERED["relu"])
    steps = [
        OpCall(*first, [x], [h], floats=[0], ints=[7] if op == "odd" else []),
        OpCall("add", CUSTOM, op_hash("add"), [h, other], [s]),
        OpCall("tanh", *NUMBERED["tanh"], [s], [y]),
    ]
    layout, _ = lay_out({"x": x, "other": other}, steps, {"y": y})
    (folder / "model.fb").write_bytes(b"".join(layout.chunks()))
    return Network([folder / "model.fb"], alias="x:0")


def keras(folder, op="relu", dynamic=False):
    def layer(name, kind, *inputs, **config):
        calls = [[[x, 0, 0, {}] for x in inputs]] if inputs else []
        return {"name": name, "class_name": kind, "config": {"name": name, **config}, "inbound_nodes": calls}

    layers = [
        *(layer(name, "InputLayer", batch_input_shape=[1, None if dynamic else 4]) for name in ("x", "other")),
        layer("h", "Strange" if op == "unknown" else "ReLU", "x", **{"alpha": 7} if op == "odd" else {}),
        layer("s", "Add", "h", "other"),
        layer("y", "Activation", "s", activation="tanh"),
    ]
    config = {"layers": layers, "input_layers": [["x", 0, 0], ["other", 0, 0]], "output_layers": [["y", 0, 0]]}
    (folder / "model.json").write_text(json.dumps({"class_name": "Model", "config": config, "keras_version": "2.2.4"}))
    return Network([folder / "model.json"], alias="x:0")


def mxnet(folder, op="relu", dynamic=False):
    declared = {"__shape__": "(1, 0)" if dynamic else "(1, 4)"}
    settings = {"act_type": "relu"} | ({"alpha": "7"} if op == "odd" else {})
    first = {"op": "Strange" if op == "unknown" else "Activation", "attrs": settings}
    nodes = [
        *({"op": "null", "name": name, "attrs": declared, "inputs": []} for name in ("x", "other")),
        {"name": "h", "inputs": [[0, 0]], **first},
        {"op": "elemwise_add", "name": "s", "inputs": [[2, 0], [1, 0]]},
        {"op": "tanh", "name": "y", "inputs": [[3, 0]]},
    ]
    (folder / "net-symbol.json").write_text(json.dumps({"nodes": nodes, "heads": [[4, 0]]}))
    return Network([folder / "net-symbol.json"], {name: f"{name}_output" for name in "hsy"})


def tflite(folder, op="relu", dynamic=False):
    tensors = [lite.tensor(name, [1, -1 if dynamic else 4]) for name in ("serving_x:0", "other", "h", "s", "y")]
    setting = {0: Number("i", 7)} if op == "odd" else None
    first = lite.operator("Strange" if op == "unknown" else lite.RELU, [0], [2], setting)
    operators = [first, lite.operator(lite.ADD, [2, 1], [3]), lite.operator(lite.TANH, [3], [4])]
    served = lite.signature("serving_default", {"x": 0, "other": 1}, {"y": 4})
    path = lite.write(folder / "model.tflite", (tensors, [0, 1], [4], operators), signatures=[served])
    return Network([path], alias="serving_x:0")


def torch7(folder, op="relu", dynamic=False):
    if op == "odd":
        pytest.skip("a Lua module keeps any field that a script gives it, and none of those changes its result")
    saved = np.zeros((1, 4))  # a gradient that was saved tells an input's shape
    first = lua.Object("Strange" if op == "unknown" else "nn.ReLU", gradInput=[] if dynamic else saved)
    total = lua.Object("nn.CAddTable", gradInput=[] if dynamic else [saved, saved])
    pair = lua.Object("nn.ParallelTable", first, lua.Object("nn.Identity"))
    path = lua.write(folder / "net.t7", lua.Object("nn.Sequential", pair, total, lua.Object("nn.Tanh")))
    return Network([path], {"x": "input:1", "other": "input:2", "h": "1.1", "s": "2", "y": "output"})


NETWORKS = {
    "caffe": caffe,
    "darknet": darknet,
    "keras": keras,
    "mxnet": mxnet,
    "onnx": onnx,
    "samediff": samediff,
    "tensorflow": tensorflow,
    "tflite": tflite,
    "torch7": torch7,
}
