"""`regraft demo`: the main job on a small network that was trained in Caffe."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from regraft.api.arguments import PathLike, path_of
from regraft.api.convert import convert
from regraft.api.entry_point import entry_point
from regraft.api.inspect import Inspection, inspect
from regraft.api.run import Score, run
from regraft.api.verify import Verdict, verify
from regraft.core.errors import RegraftError
from regraft.core.result import Result
from regraft.core.staging import staged
from regraft.core.summary import Summary

FOLDER = Path(__file__).parent.parent / "demo_model"
FILES = ("deploy.prototxt", "digits.caffemodel", "digit.png", "labels.txt")
PLANTED = "conv2/0"
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Demo(Result):
    """`errors` has, for each blob, the ONNX file's largest difference from Caffe's answer, over that answer's largest
    value. `fault` is the verdict on a copy whose kernel `planted` was transposed. `files` are those kept by `output`.
    """

    inspection: Inspection
    top: list[Score]
    errors: dict[str, float]
    planted: str
    fault: Verdict
    files: list[Path]

    def summary(self) -> Summary:
        found = self.fault.summary()
        lines = [f"the image is a {self.top[0].label}", f"with {self.planted} transposed, verify says:", *found.lines]
        return Summary(lines, found.header, found.rows)


@entry_point
def demo(*, output: PathLike | None = None) -> Demo:
    """Inspect, convert and run the embedded model, and find a planted fault. `output` is a folder to copy it to."""
    network, weights, image, labels = (FOLDER / name for name in FILES)
    with np.load(FOLDER / "answer.npz") as stored:
        answer = {name: stored[name] for name in stored if name != "data"}
    with tempfile.TemporaryDirectory() as scratch:
        converted = Path(scratch, "digits.onnx")
        convert(network, weights, output=converted)
        blobs = run(converted, input=image, fetch=answer).outputs
        errors = {name: float(np.abs(blobs[name] - want).max() / np.abs(want).max()) for name, want in answer.items()}
        if wrong := [name for name, error in errors.items() if not error <= TOLERANCE]:
            raise RegraftError(f"the demo's {wrong[0]} differs from Caffe's", "this installation gives wrong numbers")
        (ranking,) = run(converted, input=image, top=3, labels=labels).top
        _transpose_kernel(converted)
        fault = verify(network, weights, against=converted)
    files = [] if output is None else _copy_to(path_of(output))
    return Demo(inspect(network, weights), ranking.scores, errors, PLANTED, fault, files)


def _transpose_kernel(path: Path) -> None:
    """A slip that hand-written ports make, and that no shape betrays."""
    model = onnx.load(path)
    kernel = next(tensor for tensor in model.graph.initializer if tensor.name == PLANTED)
    kernel.raw_data = onnx.numpy_helper.to_array(kernel).swapaxes(2, 3).tobytes()
    onnx.save(model, path)


def _copy_to(folder: Path) -> list[Path]:
    for name in FILES:
        if (folder / name).exists() and (folder / name).read_bytes() != (FOLDER / name).read_bytes():
            raise RegraftError(f"{folder / name} exists, and is not the demo's", "choose another folder")
    with staged(folder / FILES[0]) as stage:
        for name in FILES:
            shutil.copyfile(FOLDER / name, stage.path(name))
    return stage.files
