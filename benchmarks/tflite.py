"""Convert MobileNetV2 from TFLite to ONNX beside tf2onnx, in float and in int8, and run both exports.

TensorFlow 2's converter makes the models, with random weights. A conversion is a whole process: the median of three for
regraft, and one run for tf2onnx. A forward pass is the median of 40 at batch 1, after 5 to warm up, each engine in a
process of its own with its default threads. Every result is held against the interpreter's.
"""

import compileall
import json
import sys
from pathlib import Path

import numpy as np

import regraft
from benchmarks import measure
from tools import oracles

HERE = Path(__file__).resolve().parent
FOLDER = measure.SCRATCH / "tflite"
KINDS = ("float", "int8")


def convert(kind):
    model, output = FOLDER / f"{kind}.tflite", ["--output", FOLDER / f"{kind}-tf2onnx.onnx"]
    ours = measure.process([*measure.REGRAFT, "convert", model, "-o", FOLDER / f"{kind}.onnx"])
    theirs = measure.process([oracles.python("modern"), "-m", "tf2onnx.convert", "--tflite", model, *output], 1)
    return [f"MobileNetV2 in {kind} to ONNX", ours, theirs, f"{theirs.cpu_seconds / ours.cpu_seconds:.1f}x in CPU time"]


def forward(python, engine, file):
    cost = measure.process([python, HERE / "peer_tensorflow.py", engine, FOLDER / file], 1)
    report = json.loads(cost.stdout.splitlines()[-1])
    return report["seconds"], np.array(report["result"]), (FOLDER / file).stat().st_size


def forward_passes(kind):
    runs = {
        "the interpreter": forward(oracles.python("modern"), "interpreter", f"{kind}.tflite"),
        "tf2onnx's graph in ONNX Runtime": forward(sys.executable, "onnxruntime", f"{kind}-tf2onnx.onnx"),
        "regraft's graph in ONNX Runtime": forward(sys.executable, "onnxruntime", f"{kind}.onnx"),
    }
    want = runs["the interpreter"][1]
    for name, (seconds, result, size) in runs.items():
        error = np.abs(result - want).max() / np.abs(want).max()
        yield [f"{kind}: {name}", f"{seconds * 1000:.1f} ms", f"{size / 2**20:.1f} MiB", f"{error:.0e}"]


def main():
    if not (FOLDER / "int8.tflite").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        oracles.run("modern", HERE / "make_tflite_models.py", FOLDER)
    compileall.compile_dir(Path(regraft.__file__).parent, quiet=1)  # as installing does, and as the peers are
    measure.table(["job", "regraft", "tf2onnx", "regraft is faster by"], map(convert, KINDS))
    print()
    rows = [row for kind in KINDS for row in forward_passes(kind)]
    measure.table(["MobileNetV2 forward, batch 1", "time", "file", "error against the interpreter"], rows)


if __name__ == "__main__":
    main()
