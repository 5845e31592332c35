"""Convert frozen TensorFlow graphs to ONNX beside tf2onnx, plain and with --fold, and run ResNet-50 beside its peers.

The graphs are slim's ResNet-50 and a MobileNet v1, frozen by TensorFlow 1.15 with random weights. A conversion is a
whole process: the median of three for regraft, and one run for tf2onnx, which is given the names that it needs. A
forward pass is the median of 40 at batch 1 in float32, after 5 to warm up, each engine in a process of its own with its
default threads. Every engine's result is held against TensorFlow's.
"""

import onnx

from benchmarks import measure, slim_graphs
from benchmarks.slim_graphs import FOLDER
from tools import oracles


def convert(name):
    theirs = slim_graphs.run_tf2onnx(name)
    for ending, flags in (("", []), ("-folded", ["--fold"])):
        output = FOLDER / f"{name}{ending}.onnx"
        ours = measure.convert(slim_graphs.frozen(name), *flags, output=output)
        counts = f"{node_count(output)} against {node_count(slim_graphs.by_tf2onnx(name))}"
        yield [" ".join([f"frozen {name} to ONNX", *flags]), ours, theirs, ours.beside(theirs), counts]


def node_count(path):
    return sum(node.op_type != "Constant" for node in onnx.load(path).graph.node)


def forward_passes():
    graph, modern = slim_graphs.frozen("resnet50"), oracles.python("modern")
    runs = {
        "TensorFlow": measure.forward("tensorflow", graph, modern),
        "OpenVINO": measure.forward("openvino", graph, modern),
        "tf2onnx's graph in ONNX Runtime": measure.forward("onnxruntime", slim_graphs.by_tf2onnx("resnet50")),
        "regraft's graph in ONNX Runtime": measure.forward("onnxruntime", FOLDER / "resnet50.onnx"),
        "regraft's folded graph in ONNX Runtime": measure.forward("onnxruntime", FOLDER / "resnet50-folded.onnx"),
        "regraft's `Model.run`": measure.forward("regraft", graph),
    }
    _, want = runs["TensorFlow"]
    return [[name, measure.milliseconds(seconds), measure.error(got, want)] for name, (seconds, got) in runs.items()]


if __name__ == "__main__":
    measure.table(["job", "regraft", "tf2onnx", "regraft is", "nodes"], [*convert("resnet50"), *convert("mobilenet")])
    print()
    measure.table(["ResNet-50 forward, batch 1", "time", "error against TensorFlow"], forward_passes())
