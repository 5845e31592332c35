"""Convert Keras's ResNet50.h5 to ONNX beside tf2onnx, and run both exports.

The model is saved by tf-keras with random weights. A conversion is a whole process: the median of three for regraft,
and one run for tf2onnx. A forward pass is the median of 40 at batch 1 in ONNX Runtime, after 5 to warm up.
"""

from benchmarks import measure
from tools import oracles

FOLDER = measure.SCRATCH / "keras"
MODEL = FOLDER / "ResNet50.h5"
# Without the softmax, which saturates on random weights and would hide an error.
SAVE = """
import sys, tf_keras
tf_keras.utils.set_random_seed(0)
tf_keras.applications.ResNet50(weights=None, classifier_activation=None).save(sys.argv[1])
"""
IN_KERAS_2 = ["env", "TF_USE_LEGACY_KERAS=1"]


def main():
    modern = oracles.python("modern")
    if not MODEL.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        measure.process([modern, "-c", SAVE, MODEL], 1)
    exports = FOLDER / "regraft.onnx", FOLDER / "tf2onnx.onnx"
    ours = measure.convert(MODEL, output=exports[0])
    tf2onnx = [*IN_KERAS_2, modern, "-m", "tf2onnx.convert", "--keras", MODEL, "--output", exports[1]]
    theirs = measure.process(tf2onnx, repeats=1)
    (seconds, got), (peer_seconds, want) = (measure.forward("onnxruntime", export) for export in exports)
    times = map(measure.milliseconds, (seconds, peer_seconds))
    rows = [
        ["ResNet50.h5 to ONNX", ours, theirs, ours.beside(theirs)],
        ["its forward pass", *times, f"within {measure.error(got, want)} of it"],
    ]
    measure.table(["job", "regraft", "tf2onnx", "regraft is"], rows)


if __name__ == "__main__":
    main()
