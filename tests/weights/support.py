import json
import shutil

import numpy as np

import regraft
from regraft import formats
from regraft.core.source import Selection
from regraft.core.staging import staged
from regraft.core.tensor import Tensor
from regraft.core.weights import Weights
from regraft.formats.record import WeightWriter
from tests.weights.fixtures.real_listing import HERE as FIXTURES, describe

# What the real frameworks read from each fixture.
EXPECTED = {name: listed for file in FIXTURES.glob("*.json") for name, listed in json.loads(file.read_text()).items()}
WRITERS = [name for name in formats.writer_names(WeightWriter) if name != "keras"]  # that one needs a target


def arrays(path):
    return {name: np.asarray(tensor) for name, tensor in regraft.load(path).weights.items()}


def opened(path):
    """The weights with their nesting, ties and extras, which the public `load` does not show."""
    return formats.open_model([path], Selection()).weights


def described(values):
    return {name: describe(array) for name, array in values.items()}


def listing(path):
    return described(arrays(path))


def write(path, to, values, nesting=None, **options):
    weights = Weights({name: Tensor.of(array) for name, array in values.items()}, nesting=nesting)
    with staged(path) as stage:
        formats.writer(to).write(weights, stage, **options)
    return path


def copied(name, folder):
    """A fixture, with all of its files."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in FIXTURES.glob(f"{name}*"):
        shutil.copyfile(file, folder / file.name)
    return folder / name


def flip(path, offset, bit=0):
    data = bytearray(path.read_bytes())
    data[offset] ^= 1 << bit
    path.write_bytes(data)
