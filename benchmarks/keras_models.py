"""Convert Keras's ResNet50.h5 to ONNX beside tf2onnx, and run both exports.

The model is saved by tf-keras with random weights. A conversion is a whole process: the median of three for regraft,
and one run for tf2onnx. A forward pass is the median of 40 at batch 1 in ONNX Runtime, after 5 to warm up.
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
FOLDER = measure.SCRATCH / "keras"
MODEL = FOLDER / "ResNet50.h5"
# Without the softmax, which saturates on random weights and would hide an error.
SAVE = """
import sys, tf_keras
tf_keras.utils.set_random_seed(0)
tf_keras.applications.ResNet50(weights=None, classifier_activation=None).save(sys.argv[1])
"""
IN_KERAS_2 = ["env", "TF_USE_LEGACY_KERAS=1"]


def forward(file):
    cost = measure.process([sys.executable, HERE / "peer_tensorflow.py", "onnxruntime", file], 1)
    report = json.loads(cost.stdout.splitlines()[-1])
    return report["seconds"], np.array(report["result"])


def main():
    modern = oracles.python("modern")
    if not MODEL.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        measure.process([modern, "-c", SAVE, MODEL], 1)
    compileall.compile_dir(Path(regraft.__file__).parent, quiet=1)  # as installing does, and as the peer is
    exports = FOLDER / "regraft.onnx", FOLDER / "tf2onnx.onnx"
    ours = measure.process([*measure.REGRAFT, "convert", MODEL, "-o", exports[0]])
    theirs = measure.process(
        [*IN_KERAS_2, modern, "-m", "tf2onnx.convert", "--keras", MODEL, "--output", exports[1]], 1
    )
    faster, smaller = theirs.cpu_seconds / ours.cpu_seconds, theirs.mebibytes / ours.mebibytes
    gain = f"{faster:.1f}x faster in CPU time, in 1/{smaller:.0f} of the memory"
    (seconds, got), (peer_seconds, want) = map(forward, exports)
    agreement = f"within {np.abs(got - want).max() / np.abs(want).max():.0e} of it"
    rows = [
        ["ResNet50.h5 to ONNX", ours, theirs, gain],
        ["its forward pass", f"{seconds * 1000:.1f} ms", f"{peer_seconds * 1000:.1f} ms", agreement],
    ]
    measure.table(["job", "regraft", "tf2onnx", "regraft is"], rows)


if __name__ == "__main__":
    main()
