"""The file formats, and how the paths that a user gives become one model.

A reader is a module with `matches(probe) -> bool` and `read(path, selection) -> Source`. `matches` is cheap, goes by
content where content can tell, and also claims a damaged file of its kind, so that `read` can say what is wrong.
Readers are imported in turn until one matches, so each leaves its heavy imports to `read`.

A writer of weights is a module with `write(weights, stage, **options) -> notes` and `holds(dtype) -> bool`.
"""

import importlib
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from regraft.core import file_versions
from regraft.core.errors import AGAIN, RegraftError, nearest, some
from regraft.core.source import Probe, Selection, Source
from regraft.wire.shards import refuse_pointer

# Formats with a magic number come before those that must be told by their structure.
READERS = (
    "tf_checkpoint",
    "safetensors",
    "npy",
    "npz",
    "hdf5",
    "pytorch",
    "stylegan",
    "pickled",
    "samediff",
    "onnx",
    "tensorflow",
    "caffe",
)

WRITERS = {
    "safetensors": "safetensors",
    "npz": "npz",
    "npy": "npy",
    "torch": "pytorch",
    "tf-checkpoint": "tf_checkpoint",
}


def writer(name: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{WRITERS[name]}")


def _reader(name: str) -> ModuleType:
    has_graph = name in ("samediff", "onnx", "tensorflow", "caffe")
    return importlib.import_module(f"{__name__}.{name}.reading" if has_graph else f"{__name__}.{name}")


def identify(path: Path) -> str | None:
    """The reader that claims `path`. Refuses what only stands in for a model, such as a saved web page."""
    probe = Probe(path)
    _refuse_stand_in(probe)
    for name in READERS:
        if _reader(name).matches(probe):
            return name
    return None


def open_model(paths: Sequence[Path], selection: Selection) -> Source:
    """Read headers only. `paths` are one file, or a graph and its weights in either order."""
    if not paths:
        raise RegraftError("no model was given")
    # A shell pattern such as model.ckpt.* names one checkpoint several times.
    parts = list({frozenset(part.files): part for part in (_open(path, selection) for path in paths)}.values())
    graphs = [part for part in parts if part.join]
    others = [part for part in parts if not part.join]
    if len(graphs) > 1 or len(others) > 1:
        raise RegraftError(
            "these files are not one model",
            *some(f"{part.files[0]} is {part.format}" for part in parts),
            "give one file, or a graph and its weights; `regraft batch` converts many models",
        )
    if not graphs:
        return others[0]
    graph = graphs[0]
    if not others and graph.companion is None:
        return graph
    assert graph.join
    weights = others[0] if others else _open(graph.companion or Path(), selection)
    return replace(graph.join(weights), files=graph.files + weights.files, join=None, companion=None)


def _open(path: Path, selection: Selection) -> Source:
    file_versions.watch(file_versions.versions_of([path]))
    name = identify(path)
    if name is None:
        raise _unknown(path)
    try:
        source: Source = _reader(name).read(path, selection)
    except RegraftError as error:
        raise (error if path.name in error.args[0] else error.within(path)) from None
    file_versions.watch(file_versions.versions_of(source.files))
    return source


def _refuse_stand_in(probe: Probe) -> None:
    path = probe.path
    if path.is_file() and not probe.head:
        raise RegraftError(f"{path}: the file is empty", AGAIN)
    refuse_pointer(probe)
    if re.match(rb"(\xef\xbb\xbf)?\s*(<!--.*?-->\s*)?<(!doctype|html|head|\?xml)", probe.head, re.I | re.S):
        raise RegraftError(
            f"{path}: this is a web page (HTML), not a model",
            "the download saved the page around the file: use its raw or direct link",
        )


def _unknown(path: Path) -> RegraftError:
    if path.is_dir():
        return RegraftError(
            f"{path}: this folder is not a checkpoint, a SavedModel or a sharded model",
            "name the model's files, or convert all the models in it with `regraft batch`",
        )
    if not path.exists():
        beside = (other.name for other in path.parent.iterdir()) if path.parent.is_dir() else ()
        return RegraftError(f"{path}: no such file", nearest(path.name, beside))
    if Probe(path).head.startswith((b"PK\x03\x04", b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"7z\xbc\xaf", b"Rar!")):
        return RegraftError(f"{path}: this is an archive, not a model", "unpack it, and name the files inside")
    return RegraftError(
        f"{path}: not a model or weight file that regraft knows, or a damaged one",
        "it reads Caffe, TensorFlow, SameDiff, ONNX, PyTorch, Keras, safetensors, NumPy and StyleGAN files",
    )
