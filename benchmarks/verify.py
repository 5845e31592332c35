"""Verify ports of a full-size ResNet-50, beside the least that any such tool must do.

The source is slim's ResNet-50 with random weights, frozen by TensorFlow 1.15. The port is tf2onnx's conversion, which
folds BatchNorm. The faulty ports have one of its kernels changed, in the first block or the last. The floor is one
process that loads both models and runs each once with every tensor fetched. Each figure is a whole process, the median
of three; one run for the fault with no known cause, where every experiment is tried.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnx

from benchmarks import measure
from tools import oracles

HERE = Path(__file__).resolve().parent
GRAPHS, FOLDER = measure.SCRATCH / "tensorflow", measure.SCRATCH / "verify"
SOURCE, PORT = GRAPHS / "resnet50.pb", GRAPHS / "resnet50-tf2onnx.onnx"

FLOOR = "import regraft, sys; [regraft.run(path, fill='random', all=True) for path in sys.argv[1:]]"
# Exit status 1 would count as a failure of the benchmark.
VERIFY = "import json, regraft, sys; print(json.dumps(regraft.verify(sys.argv[1], against=sys.argv[2]).to_dict()))"
FAULTS = {
    "an early fault": (0, lambda kernel: kernel.swapaxes(2, 3), "kernel-transposed"),
    "a late fault": (-1, lambda kernel: kernel.swapaxes(2, 3), "kernel-transposed"),
    "a fault of no known kind": (8, lambda kernel: np.roll(kernel, 1, axis=0), "unknown"),
}


def make_inputs():
    GRAPHS.mkdir(parents=True, exist_ok=True)
    FOLDER.mkdir(exist_ok=True)
    if not SOURCE.exists():
        oracles.run("tf1", HERE / "make_slim_graphs.py", GRAPHS)
    if not PORT.exists():
        names = ["--inputs", "input:0", "--outputs", "output:0", "--output", PORT]
        oracles.run("modern", "-m", "tf2onnx.convert", "--graphdef", SOURCE, *names)
    for name, (place, spoil, _) in FAULTS.items():
        if not (FOLDER / f"{name}.onnx").exists():
            model = onnx.load(PORT)
            stored = {tensor.name: tensor for tensor in model.graph.initializer}
            kernels = [stored[node.input[1]] for node in model.graph.node if node.op_type == "Conv"]
            kernel = [each for each in kernels if each.dims[2] == 3][place]
            kernel.CopyFrom(onnx.numpy_helper.from_array(spoil(onnx.numpy_helper.to_array(kernel)), kernel.name))
            onnx.save(model, FOLDER / f"{name}.onnx")


def main():
    make_inputs()
    floor = measure.process([sys.executable, "-c", FLOOR, SOURCE, PORT])
    rows = [["run both once, with every tensor", floor, "1.0", ""]]
    ports = [("a correct port", PORT, None)]
    ports += [(name, FOLDER / f"{name}.onnx", FAULTS[name][2]) for name in FAULTS]
    for told, port, kind in ports:
        cost = measure.process([sys.executable, "-c", VERIFY, SOURCE, port], 1 if kind == "unknown" else 3)
        verdict = json.loads(cost.stdout)
        assert (verdict["cause"] and verdict["cause"]["kind"]) == kind, verdict["cause"]
        found = f"{kind} at {verdict['first']['source']}" if kind else f"agrees, {len(verdict['layers'])} pairs"
        rows.append([f"verify {told}", cost, f"{cost.seconds / floor.seconds:.1f}", found])
    measure.table(["ResNet-50", "cost", "times the floor", "verdict"], rows)


if __name__ == "__main__":
    main()
