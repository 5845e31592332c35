"""The file formats, and how the paths that a user gives become one model.

Nothing outside a format's folder tests its name: it asks the format's record. Records are imported in turn until one
fits, so a job pays for few besides its own.
"""

import importlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from regraft.core import file_versions
from regraft.core.errors import AGAIN, RegraftError, nearest, one_of, some
from regraft.core.source import Probe, Selection, Source
from regraft.formats.record import Format, Graphs, Reader, WeightWriter, Writer
from regraft.wire.shards import refuse_pointer

# Formats with a magic number come before those that must be told by their structure.
FOLDERS = (
    "tf_checkpoint",
    "safetensors",
    "tflite",
    "npy",
    "npz",
    "keras",
    "hdf5",
    "pytorch",
    "stylegan",
    "pickled",
    "flax",
    "torch7",
    "mxnet",
    "samediff",
    "onnx",
    "tensorflow",
    "caffe",
    "darknet",
    "torch_source",
)


def records() -> Iterator[Format]:
    return (importlib.import_module(f"{__name__}.{folder}").FORMAT for folder in FOLDERS)


def readers() -> Iterator[tuple[Format, Reader]]:
    return ((record, record.reader) for record in records() if record.reader)


def writers() -> Iterator[tuple[str, Writer]]:
    return ((record.name, record.writer) for record in records() if record.writer)


def writer_names(kind: type[Writer] | None = None) -> list[str]:
    return sorted(name for name, writer in writers() if kind is None or isinstance(writer, kind))


def writer(to: str) -> Writer:
    found = next((writer for name, writer in writers() if name == to), None)
    if found is None:
        raise RegraftError(f"--to {to}: there is no such choice", one_of(writer_names()))
    return found


def weight_writer(to: str) -> WeightWriter:
    if not isinstance(found := writer(to), WeightWriter):
        raise RegraftError(f"this command writes weights, and {to} is a graph", one_of(writer_names(WeightWriter)))
    return found


def record_of(source: Source) -> Format:
    return next(record for record, reader in readers() if source.format in (record.name, *reader.variants))


def reader_of(source: Source) -> Reader:
    reader = record_of(source).reader
    assert reader is not None
    return reader


def graphs_of(source: Source) -> Graphs:
    """Refuses a model that has no graph."""
    graphs = record_of(source).graphs
    if source.network is None or graphs is None:
        summary, *lines = source.no_network or (f"this {source.format} file holds weights, but no graph",)
        raise RegraftError(f"{source.files[0]}: {summary}", *lines)
    return graphs


def identify(path: Path) -> Format | None:
    """The format that claims `path`. Refuses what only stands in for a model, such as a saved web page."""
    probe = Probe(path)
    _refuse_stand_in(probe)
    return next((record for record, reader in readers() if reader.matches(probe)), None)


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
    _refuse_unheeded(selection, (graphs or others)[0])
    if not graphs:
        return others[0]
    graph = graphs[0]
    if others:
        weights = others[0]
    elif graph.companion is not None:
        weights = _open(graph.companion, selection)
    else:
        return graph
    assert graph.join
    return replace(graph.join(weights), files=graph.files + weights.files, join=None, companion=None)


def _open(path: Path, selection: Selection) -> Source:
    file_versions.watch(file_versions.versions_of([path]))
    record = identify(path)
    if record is None or record.reader is None:
        raise _unknown(path)
    try:
        source = record.reader.read(path, selection)
    except RegraftError as error:
        raise (error if path.name in error.args[0] else error.within(path)) from None
    file_versions.watch(file_versions.versions_of(source.files))
    return source


def _refuse_unheeded(selection: Selection, source: Source) -> None:
    """With `--phase train`, a format that has no phases would give the results of inference."""
    reader = reader_of(source)
    for name, choice in vars(selection).items():
        if choice not in (None, ()) and name not in reader.selects:
            flag = f"--{name.removesuffix('s')}"
            raise RegraftError(f"{source.files[0]}: {flag} does not apply to {reader.title} files", "leave it out")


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
        return RegraftError(
            f"{path}: regraft does not open this kind of archive here", "unpack it, and name the files inside"
        )
    *titles, last = sorted({reader.title for _, reader in readers()}, key=str.casefold)
    return RegraftError(
        f"{path}: not a model or weight file that regraft knows, or a damaged one",
        f"it reads {', '.join(titles)} and {last} files",
    )
