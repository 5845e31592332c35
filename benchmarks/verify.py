"""Verify ports of a full-size ResNet-50, beside the least that any such tool must do.

The source is slim's ResNet-50 with random weights, frozen by TensorFlow 1.15. The port is tf2onnx's conversion, which
folds BatchNorm. The faulty ports have some of its kernels changed. The floor is one process that loads both models and
runs each once with every tensor fetched. Each figure is a whole process, the median of `--repeats` runs.

The aims: a correct port takes at most 3 times the floor, each fault adds at most 2 times the floor, and sixteen rows of
input need at most 2.5 times the memory of one.
"""

import argparse
import json
import sys

import numpy as np
import onnx

from benchmarks import measure, slim_graphs

FOLDER = measure.SCRATCH / "verify"
SOURCE, PORT = slim_graphs.FOLDER / "resnet50.pb", slim_graphs.by_tf2onnx("resnet50")

FLOOR = "import regraft, sys; [regraft.run(path, fill='random', all=True) for path in sys.argv[1:]]"
# The command's exit status 1 would count as a failure of the benchmark.
VERIFY = """
import json, regraft, sys
print(json.dumps(regraft.verify(sys.argv[1], against=sys.argv[2], input=sys.argv[3:] or None).to_dict()))
"""
MISTAKES = {
    "kernel-transposed": lambda kernel: kernel.swapaxes(2, 3),
    "unknown": lambda kernel: np.roll(kernel, 1, axis=0),
}
PORTS = {  # the place of each wrong kernel among the sixteen of 3 by 3, and its mistake
    "a correct port": {},
    "an early fault": {0: "kernel-transposed"},
    "a late fault": {15: "kernel-transposed"},
    "a fault of no known kind": {8: "unknown"},
    "three faults": {1: "kernel-transposed", 6: "unknown", 12: "kernel-transposed"},
}


def make_inputs():
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not (SOURCE.exists() and PORT.exists()):
        slim_graphs.run_tf2onnx("resnet50")
    for name, mistakes in PORTS.items():
        if not (FOLDER / f"{name}.onnx").exists():
            onnx.save(spoilt(onnx.load(PORT), mistakes), FOLDER / f"{name}.onnx")
    for rows in (1, 16):
        np.save(FOLDER / f"{rows}.npy", np.random.default_rng(0).standard_normal((rows, 224, 224, 3), np.float32))


def spoilt(model, mistakes):
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    kernels = [stored[node.input[1]] for node in model.graph.node if node.op_type == "Conv"]
    for place, kind in mistakes.items():
        kernel = [each for each in kernels if each.dims[2] == 3][place]
        kernel.CopyFrom(onnx.numpy_helper.from_array(MISTAKES[kind](onnx.numpy_helper.to_array(kernel)), kernel.name))
    return model


def verify(name, repeats, *given):
    """The cost, once the verdict is known to be right."""
    cost = measure.process([sys.executable, "-c", VERIFY, SOURCE, FOLDER / f"{name}.onnx", *given], repeats)
    kinds = [fault["cause"]["kind"] for fault in json.loads(cost.stdout)["faults"]]
    assert kinds == list(PORTS[name].values()), (name, kinds)
    return cost


def time_rows(repeats):
    floor = measure.process([sys.executable, "-c", FLOOR, SOURCE, PORT], repeats)
    yield ["run both once, with every tensor", floor, "1.0", "1.0", ""]
    for name, mistakes in PORTS.items():
        cost = verify(name, repeats)
        times = cost.seconds / floor.seconds, cost.cpu_seconds / floor.cpu_seconds
        yield [f"verify {name}", cost, *(f"{each:.1f}" for each in times), 3 + 2 * len(mistakes)]


def memory_rows():
    for name in ("a correct port", "a late fault"):
        one, sixteen = (verify(name, 1, FOLDER / f"{rows}.npy") for rows in (1, 16))
        yield [name, one, sixteen, f"{sixteen.mebibytes / one.mebibytes:.1f}", 2.5]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    make_inputs()
    measure.table(["ResNet-50", "cost", "times the floor", "in CPU time", "aim"], time_rows(repeats))
    print()
    measure.table(["ResNet-50", "1 row", "16 rows", "times the memory", "aim"], memory_rows())


if __name__ == "__main__":
    main()
