"""The models in fixtures/answers.zip, with what the interpreter gave for each."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ARCHIVE = zipfile.ZipFile(io.BytesIO(Path(__file__).with_name("fixtures").joinpath("answers.zip").read_bytes()))
NAMES = ARCHIVE.namelist()


@dataclass
class Case:
    """`calls` has the inputs and the results of each call."""

    model: bytes
    calls: list

    def saved(self, folder):
        (folder / "model.tflite").write_bytes(self.model)
        return folder / "model.tflite"


def case(name):
    arrays = dict(np.load(io.BytesIO(ARCHIVE.read(name))))

    def under(prefix):
        return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}

    return Case(arrays["model"].tobytes(), [(under(f"{call}/in/"), under(f"{call}/out/")) for call in (0, 1)])
