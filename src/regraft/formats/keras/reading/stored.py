"""What a file holds beside its tensors: the config, the version that wrote it, and which weights each layer owns."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np

from regraft.core.errors import AGAIN, RegraftError
from regraft.core.source import Probe
from regraft.core.weights import Weights
from regraft.wire import zip_archive
from regraft.wire.hdf5.attributes import Attributes
from regraft.wire.hdf5.keras_metadata import CONFIG, KerasFiles
from regraft.wire.stored_tensors import read_all

_METADATA = "metadata.json"


@dataclass(frozen=True)
class Stored:
    """`groups` has the tensors of each layer of an `.h5`, in order. Keras 3's own layout has no such list."""

    config: bytes = b""
    version: str = ""
    backend: str = ""
    groups: Mapping[str, list[str]] | None = field(default=None, repr=False)
    vocabularies: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # by the path of each lookup layer


def stored_parts(weights: Weights, path: Path) -> Stored:
    for extras in weights.extras:
        if isinstance(extras, KerasFiles) and CONFIG in extras.files:
            lists = {
                found[1]: read_all(region)
                for name, region in extras.files.items()
                if (found := re.fullmatch(r"assets/(.*/)vocabulary\.txt", name))
            }
            return Stored(read_all(extras.files[CONFIG]), _archive_version(path), vocabularies=lists)
    for extras in weights.extras:
        if isinstance(extras, Attributes):
            with extras.container.opened() as file:
                return _in_hdf5(file)
    return Stored()


def _archive_version(path: Path) -> str:
    """`path` is the archive, or its folder, or the weights in that folder."""
    if Probe(path).head.startswith(b"PK"):
        member = zip_archive.members(path).get(_METADATA)
        content = b"{}" if member is None else read_all(member)
    else:
        file = (path if path.is_dir() else path.parent) / _METADATA
        content = file.read_bytes() if file.is_file() else b"{}"
    try:
        return str(json.loads(content).get("keras_version", ""))
    except (ValueError, AttributeError, RecursionError):
        raise RegraftError(f"its {_METADATA} is damaged", AGAIN) from None


def _in_hdf5(file: h5py.File) -> Stored:
    root = file["model_weights"] if isinstance(file.get("model_weights"), h5py.Group) else file
    attributes = {key: group.attrs[key] for group in (root, file) for key in group.attrs}
    config, version, backend = (_text(attributes.get(key, "")) for key in ("model_config", "keras_version", "backend"))
    return Stored(config.encode(errors="surrogateescape"), version, backend, _groups(root))


def _groups(root: h5py.Group) -> dict[str, list[str]] | None:
    prefix = f"{root.name}/".lstrip("/")
    if "nb_layers" in root.attrs:  # before Keras 1, layers and weights were only numbered
        layers = {f"layer_{index}": root[f"layer_{index}"] for index in range(int(root.attrs["nb_layers"]))}
        return {name: [f"{prefix}{name}/param_{i}" for i in range(len(group))] for name, group in layers.items()}
    if "layer_names" not in root.attrs and "layer_names0" not in root.attrs:
        return None
    return {
        layer: [f"{prefix}{layer}/{name}" for name in _names(root[layer], "weight_names")]
        for layer in _names(root, "layer_names")
    }


def _names(group: h5py.Group, key: str) -> list[str]:
    """A list that is too long for one attribute is split over `key0`, `key1` and so on."""
    keys = [key] if key in group.attrs else [f"{key}{index}" for index in range(len(group.attrs))]
    return [_text(name) for part in keys if part in group.attrs for name in np.ravel(group.attrs[part]).tolist()]


def _text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
