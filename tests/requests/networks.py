"""One network in every format that has a graph: h = relu(x), s = h + other, y = tanh(s). Both inputs are (1, 4).

Each function writes the files, and returns their paths. A format that spells the tensors otherwise gives `names`.
"""

from dataclasses import dataclass, field

import regraft
from tests.models import save_onnx
from tests.tensorflow.graphs import node, placeholder, write


@dataclass
class Network:
    paths: list
    names: dict = field(default_factory=dict)

    def name(self, tensor):
        return self.names.get(tensor, tensor)

    def named(self, mapping):
        return {self.name(tensor): value for tensor, value in mapping.items()}


def onnx(folder):
    text = "g (float[1, 4] x, float[1, 4] other) => (float[1, 4] y) { h = Relu(x)\n s = Add(h, other)\n y = Tanh(s) }"
    return Network([save_onnx(folder / "model.onnx", text)])


def caffe(folder):
    path = folder / "net.prototxt"
    path.write_text(
        """
        layer { name: "in" type: "Input" top: "x" top: "other" input_param { shape { dim: 1 dim: 4 } } }
        layer { name: "h" type: "ReLU" bottom: "x" top: "h" }
        layer { name: "s" type: "Eltwise" bottom: "h" bottom: "other" top: "s" }
        layer { name: "y" type: "TanH" bottom: "s" top: "y" }
        """
    )
    return Network([path])


def tensorflow(folder):
    layers = node("h", "Relu", "x"), node("s", "AddV2", "h", "other"), node("y", "Tanh", "s")
    return Network([write(folder, placeholder("x", 1, 4), placeholder("other", 1, 4), *layers)])


def samediff(folder):
    regraft.convert(*onnx(folder).paths, output=folder / "model.fb", shape={"x": (1, 4), "other": (1, 4)})
    return Network([folder / "model.fb"])


NETWORKS = {"caffe": caffe, "onnx": onnx, "samediff": samediff, "tensorflow": tensorflow}
