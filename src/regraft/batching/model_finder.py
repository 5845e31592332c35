"""Find the models in a tree of folders.

This goes by names and by the first bytes of each file, and parses nothing: a damaged model must fail in its own
process, and not here.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath

from regraft import formats
from regraft.batching.jobs import Found, Skipped
from regraft.batching.pairing import doubt_between, is_network, pair_caffe
from regraft.core.errors import RegraftError
from regraft.wire.shards import index_of

_WITH_GRAPH = ("caffe", "onnx", "samediff", "tensorflow")
# A file with such a name is tried even if it is not recognised, so that its failure is reported.
_GRAPH_SUFFIXES = (".caffemodel", ".fb", ".onnx", ".pb")
_WEIGHT_SUFFIXES = (".ckpt", ".h5", ".keras", ".npy", ".npz", ".pt", ".pth", ".safetensors")
_SHARED_SUFFIXES = (".bin", ".pkl")  # much else has these, so they count only on a stand-in
_STAND_IN = "empty, a web page or a Git LFS pointer"
_SAVED_MODEL = ("saved_model.pb", "saved_model.pbtxt")
_SAVED_MODEL_PARTS = ("variables", "assets", "fingerprint.pb", "keras_metadata.pb", "tfhub_module.pb")
_CHECKPOINT_PART = re.compile(r"(.+?)(\.index|\.meta|\.data-\d{5}-of-\d{5}|-\d{5}-of-\d{5})", re.IGNORECASE)


class Finder:
    """`graphs` says whether the batch writes graphs, in which case files of weights alone are of no use."""

    def __init__(self, graphs: bool, leave_out: Path) -> None:
        self.graphs, self.leave_out = graphs, leave_out.resolve()
        self.models: list[Found] = []
        self.skipped: list[Skipped] = []

    def search(self, root: Path, place: PurePath) -> None:
        """`place` is where `root` is mirrored in the output tree."""
        self._root, self._place = root, place
        self._networks: list[Path] = []
        self._caffe_weights: list[Path] = []
        for folder, files in self._folders():
            if _has_saved_model(files):
                self._add(folder, (folder,), stem=folder.resolve().name)
                files = [path for path in files if path.name.lower() not in _SAVED_MODEL + _SAVED_MODEL_PARTS]
            self._sort(files)
        self._pair()

    def take(self, files: list[Path]) -> None:
        """Files that the user named one by one. They go to the top of the output tree."""
        self._root, self._place, self._networks, self._caffe_weights = Path(), PurePath(), [], []
        start = len(self.models)
        self._sort(files)
        self._pair()
        flat = [
            replace(m, name=PurePath(m.name.name), full_name=PurePath(m.full_name.name)) for m in self.models[start:]
        ]
        self.models[start:] = flat

    def _folders(self) -> Iterator[tuple[Path, list[Path]]]:
        def unreadable(error: OSError) -> None:
            folder = Path(error.filename)
            self._add(folder, (folder,), problem=f"the folder cannot be read: {error.strerror}")

        seen = {self.leave_out}
        for top, folders, names in os.walk(self._root, onerror=unreadable, followlinks=True):
            folder = Path(top)
            if folder.resolve() in seen:  # the outputs, or a link that leads back
                folders.clear()
                continue
            seen.add(folder.resolve())
            files = [folder / name for name in sorted(names) if not name.startswith(".")]
            own = _SAVED_MODEL_PARTS if _has_saved_model(files) else ()
            folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in own)
            yield folder, files

    def _sort(self, files: list[Path]) -> None:
        checkpoints: dict[Path, list[Path]] = {}
        texts = []
        for path in files:
            part, kind = _CHECKPOINT_PART.fullmatch(path.name), _kind(path)
            is_state_file = path.name == "checkpoint" and kind == "tf_checkpoint"
            if is_state_file or ((index := index_of(path)) and index in files):
                continue
            if kind == "tf_checkpoint" or (part and (kind == "tensorflow" or part[2].lower() != ".meta")):
                checkpoints.setdefault(path.with_name(part[1]) if part else path, []).append(path)
            elif kind == "tensorflow" and path.suffix.lower() == ".pbtxt":
                texts.append(path)
            else:
                self._file(path, kind)
        for prefix, parts in checkpoints.items():
            self._checkpoint(prefix, parts, texts)
        for path in texts:
            if not checkpoints:
                self._add(path, (path,))
            elif not any(path in model.paths for model in self.models[-len(checkpoints) :]):
                self.skipped.append(Skipped(path, "the checkpoints beside it are converted without it"))

    def _file(self, path: Path, kind: str | None) -> None:
        suffix = path.suffix.lower()
        if suffix == ".binaryproto":
            self.skipped.append(Skipped(path, "a mean image"))
        elif suffix == ".solverstate":
            self.skipped.append(Skipped(path, "a solver's state"))
        elif (kind == "caffe" or suffix == ".prototxt") and is_network(path):
            self._networks.append(path)
        elif suffix == ".prototxt":
            self.skipped.append(Skipped(path, _STAND_IN if kind == _STAND_IN else "a prototxt with no layers"))
        elif kind == "caffe" or ".caffemodel" in path.name.lower():
            self._caffe_weights.append(path)
        elif kind in _WITH_GRAPH or suffix in _GRAPH_SUFFIXES:
            self._add(path, (path,))
        elif kind in (None, _STAND_IN) and suffix not in _WEIGHT_SUFFIXES + (_SHARED_SUFFIXES if kind else ()):
            self.skipped.append(Skipped(path, "not a model"))
        elif self.graphs:
            self.skipped.append(Skipped(path, "weights with no graph"))
        else:
            self._add(path, (path,), stem=Path(path.name.removesuffix(".index.json")).stem)

    def _checkpoint(self, prefix: Path, parts: list[Path], texts: list[Path]) -> None:
        metas = [path for path in parts if path.suffix.lower() == ".meta"]
        data = [path for path in parts if path not in metas][-1:]
        graph = (metas or texts) if self.graphs or not data else []
        stem = re.sub(r"(?i)\.ckpt$", "", prefix.name)
        if self.graphs and not graph:
            self.skipped.append(Skipped(prefix, "a checkpoint with no .meta file to give its graph"))
        elif len(graph) > 1:
            self._add(prefix, (prefix,), stem, doubt_between(graph))
        else:
            self._add(prefix, (*graph, *data), stem)

    def _pair(self) -> None:
        pairs, reasons = pair_caffe(self._networks, self._caffe_weights)
        for weights in self._caffe_weights:
            stem = re.sub(r"(?i)\.caffemodel(\.h5)?$|\.\w+$", "", weights.name)
            if weights in pairs:
                self._add(weights, (pairs[weights], weights), stem)
            elif self.graphs:
                self._add(weights, (weights,), stem, reasons[weights])
            else:
                self._add(weights, (weights,), stem)
        used = set(pairs.values())
        self.skipped += [Skipped(path, "no weights were paired with it") for path in self._networks if path not in used]

    def _add(self, path: Path, paths: tuple[Path, ...], stem: str | None = None, problem: str = "") -> None:
        inside = path != self._root and path.is_relative_to(self._root)
        folder = self._place / path.parent.relative_to(self._root) if inside else self._place.parent
        names = folder / (stem or path.stem), folder / (path.name or stem or "model")
        self.models.append(Found(paths, *names, problem=problem))


def _has_saved_model(files: list[Path]) -> bool:
    return any(path.name.lower() in _SAVED_MODEL for path in files)


def _kind(path: Path) -> str | None:
    try:
        return formats.identify(path) if path.is_file() else None
    except RegraftError:
        return _STAND_IN
    except OSError:
        return None
