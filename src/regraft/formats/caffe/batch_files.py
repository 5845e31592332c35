"""Pair the prototxts and the caffemodels that `batch` has found."""

import re
from collections.abc import Iterator
from pathlib import Path

from regraft.core.file_listing import STAND_IN, Group, Listed, Listing, Skipped
from regraft.core.file_pairing import paired
from regraft.core.source import Probe

_NO_MODELS = {".binaryproto": "a mean image", ".solverstate": "a solver's state"}


def find_models(listing: Listing) -> Iterator[Group | Skipped]:
    networks, stems = [], {}
    for file in listing.take(_is_of_caffe):
        if file.suffix in _NO_MODELS:
            yield Skipped(file.path, _NO_MODELS[file.suffix])
        elif (file.format == "caffe" or file.suffix == ".prototxt") and _has_layers(file.path):
            networks.append(file.path)
        elif file.suffix == ".prototxt":
            yield Skipped(file.path, STAND_IN if file.is_stand_in else "a prototxt with no layers")
        else:
            stems[file.path] = re.sub(r"(?i)\.caffemodel(\.h5)?$|\.\w+$", "", file.path.name)
    yield from paired(networks, stems, "prototxt", listing.writes_graphs, _deploy_first)


def _is_of_caffe(file: Listed) -> bool:
    named = file.suffix in (".prototxt", *_NO_MODELS) or ".caffemodel" in file.path.name.lower()
    return named or file.format == "caffe"


def _has_layers(path: Path) -> bool:
    """A solver's settings and a label map are prototxts too."""
    try:
        return re.search(rb"(?m)^[^#\n\0]*\blayers?\s*:?\s*[{<]", Probe(path).head) is not None
    except OSError:
        return False


def _deploy_first(network: Path) -> tuple[bool, bool]:
    declares_input = re.search(rb"""(?m)^[^#\n]*(\binput\s*:|["']Input["'])""", Probe(network).head) is not None
    return declares_input, "deploy" in network.name.lower()
