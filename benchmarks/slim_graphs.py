"""The frozen ResNet-50 and MobileNet v1 that several benchmarks share, and tf2onnx's conversions of them."""

from benchmarks import measure
from tools import oracles

FOLDER = measure.SCRATCH / "tensorflow"


def frozen(name):
    """`name` is resnet50 or mobilenet. TensorFlow 1.15 makes both, the first time that one is needed."""
    path = FOLDER / f"{name}.pb"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        oracles.run("tf1", measure.HERE / "make_slim_graphs.py", FOLDER)
    return path


def by_tf2onnx(name):
    return FOLDER / f"{name}-tf2onnx.onnx"


def run_tf2onnx(name):
    """Write `by_tf2onnx(name)`, and return what that cost."""
    flags = ["--graphdef", frozen(name), "--inputs", "input:0", "--outputs", "output:0", "--output", by_tf2onnx(name)]
    return measure.process([oracles.python("modern"), "-m", "tf2onnx.convert", *flags], repeats=1)
