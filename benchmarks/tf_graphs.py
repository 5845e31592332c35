"""Convert frozen TensorFlow graphs to ONNX beside tf2onnx, plain and with --fold, and run ResNet-50 beside its peers.

The graphs are slim's ResNet-50 and a MobileNet v1, frozen by TensorFlow 1.15 with random weights. A conversion is a
whole process: the median of three for regraft, and one run for tf2onnx, which is given the names that it needs. A
forward pass is the median of 40 at batch 1 in float32, after 5 to warm up, each engine in a process of its own with its
default threads. Every engine's result is held against TensorFlow's.
"""

import compileall
import json
import sys
from pathlib import Path

import numpy as np
import onnx

import regraft
from benchmarks import measure
from tools import oracles

HERE = Path(__file__).resolve().parent
FOLDER = measure.SCRATCH / "tensorflow"


def convert(name):
    graph = FOLDER / f"{name}.pb"
    names = ["--inputs", "input:0", "--outputs", "output:0", "--output", FOLDER / f"{name}-tf2onnx.onnx"]
    theirs = measure.process([oracles.python("modern"), "-m", "tf2onnx.convert", "--graphdef", graph, *names], 1)
    for ending, flags in (("", []), ("-folded", ["--fold"])):
        target = FOLDER / f"{name}{ending}.onnx"
        ours = measure.process([*measure.REGRAFT, "convert", graph, "-o", target, *flags])
        gain = (
            f"{theirs.seconds / ours.seconds:.1f}x faster, in 1/{theirs.mebibytes / ours.mebibytes:.0f} of the memory"
        )
        counts = f"{node_count(target)} against {node_count(names[-1])}"
        yield [" ".join([f"frozen {name} to ONNX", *flags]), ours, theirs, gain, counts]


def node_count(path):
    return sum(node.op_type != "Constant" for node in onnx.load(path).graph.node)


def forward(python, engine, file):
    cost = measure.process([python, HERE / "peer_tensorflow.py", engine, FOLDER / file], 1)
    report = json.loads(cost.stdout.splitlines()[-1])
    return report["seconds"], np.array(report["result"])


def main():
    if not (FOLDER / "mobilenet.pb").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        oracles.run("tf1", HERE / "make_slim_graphs.py", FOLDER)
    compileall.compile_dir(Path(regraft.__file__).parent, quiet=1)  # as installing does, and as the peers are
    measure.table(["job", "regraft", "tf2onnx", "regraft is", "nodes"], [*convert("resnet50"), *convert("mobilenet")])
    print()
    modern = oracles.python("modern")
    runs = {
        "TensorFlow": forward(modern, "tensorflow", "resnet50.pb"),
        "OpenVINO": forward(modern, "openvino", "resnet50.pb"),
        "tf2onnx's graph in ONNX Runtime": forward(sys.executable, "onnxruntime", "resnet50-tf2onnx.onnx"),
        "regraft's graph in ONNX Runtime": forward(sys.executable, "onnxruntime", "resnet50.onnx"),
        "regraft's folded graph in ONNX Runtime": forward(sys.executable, "onnxruntime", "resnet50-folded.onnx"),
        "regraft's `Model.run`": forward(sys.executable, "regraft", "resnet50.pb"),
    }
    want = runs["TensorFlow"][1]
    rows = [
        [name, f"{seconds * 1000:.1f} ms", f"{np.abs(result - want).max() / np.abs(want).max():.0e}"]
        for name, (seconds, result) in runs.items()
    ]
    measure.table(["ResNet-50 forward, batch 1", "time", "error against TensorFlow"], rows)


if __name__ == "__main__":
    main()
