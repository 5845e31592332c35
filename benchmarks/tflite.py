"""Convert MobileNetV2 from TFLite to ONNX beside tf2onnx, in float and in int8, and run both exports.

TensorFlow 2's converter makes the models, with random weights. A conversion is a whole process: the median of three for
regraft, and one run for tf2onnx. A forward pass is the median of 40 at batch 1, after 5 to warm up, each engine in a
process of its own with its default threads. Every result is held against the interpreter's.
"""

from benchmarks import measure
from tools import oracles

FOLDER = measure.SCRATCH / "tflite"
KINDS = ("float", "int8")


def convert(kind):
    model, output = FOLDER / f"{kind}.tflite", ["--output", FOLDER / f"{kind}-tf2onnx.onnx"]
    ours = measure.convert(model, output=FOLDER / f"{kind}.onnx")
    theirs = measure.process([oracles.python("modern"), "-m", "tf2onnx.convert", "--tflite", model, *output], repeats=1)
    return [f"MobileNetV2 in {kind} to ONNX", ours, theirs, ours.beside(theirs)]


def forward_passes(kind):
    runs = {
        "the interpreter": measure.forward("interpreter", FOLDER / f"{kind}.tflite", oracles.python("modern")),
        "tf2onnx's graph in ONNX Runtime": measure.forward("onnxruntime", FOLDER / f"{kind}-tf2onnx.onnx"),
        "regraft's graph in ONNX Runtime": measure.forward("onnxruntime", FOLDER / f"{kind}.onnx"),
    }
    _, want = runs["the interpreter"]
    for name, (seconds, got) in runs.items():
        yield [f"{kind}: {name}", measure.milliseconds(seconds), measure.error(got, want)]


def main():
    if not (FOLDER / "int8.tflite").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        oracles.run("modern", measure.HERE / "make_tflite_models.py", FOLDER)
    measure.table(["job", "regraft", "tf2onnx", "regraft is"], map(convert, KINDS))
    print()
    rows = [row for kind in KINDS for row in forward_passes(kind)]
    measure.table(["MobileNetV2 forward, batch 1", "time", "error against the interpreter"], rows)


if __name__ == "__main__":
    main()
