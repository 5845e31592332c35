"""Open Keras's files. The weights can always be read: a config that is missing or damaged only costs the graph."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from regraft.core.errors import RegraftError
from regraft.core.source import Probe, Selection, Source
from regraft.core.weights import Weights
from regraft.wire.hdf5 import KERAS_MEMBER, is_hdf5
from regraft.wire.shards import lone_shard_notes

ARCHIVE_FILES = ("config.json", "metadata.json", KERAS_MEMBER)

_HDF5_MAGIC = b"\x89HDF"
# The names of the root's attributes and groups, which HDF5 stores ahead of the data.
_MARKS = re.compile(rb"(keras_version|layer_names\d*|nb_layers|model_config|model_weights|\0layers|\0vars)\0")
_CONFIG_START = re.compile(rb'(\xef\xbb\xbf)?\s*"?\{\s*\\?"(class_name|module|config|keras_version|backend)\\?"\s*:')
_NO_CONFIG = (
    "this Keras file holds weights, but no graph",
    "name the model's JSON (from `model.to_json()`) beside it, or save the whole model with `model.save`",
)


def is_config(probe: Probe) -> bool:
    return bool(_CONFIG_START.match(probe.head)) and b'"class_name' in probe.head and b'"config' in probe.head


def matches(probe: Probe) -> bool:
    if is_config(probe):
        return True
    return is_hdf5(probe) and (_HDF5_MAGIC not in probe.head[:4100] or _is_marked(probe))


def _is_marked(probe: Probe) -> bool:
    return probe.head.startswith(b"PK") or _MARKS.search(probe.head) is not None


def read(path: Path, selection: Selection) -> Source:
    from regraft.formats.keras.reading.stored import stored_parts
    from regraft.wire.hdf5.weight_files import read_weights

    if is_config(Probe(path)):
        config = path.read_bytes()
        return replace(_with_graph(Source("keras", (path,), Weights()), config), join=partial(_joined, config))
    found = read_weights(path)
    source = Source("keras", found.files, found.weights, notes=lone_shard_notes(path), layer_names=found.layer_names)
    if not found.is_keras:
        return replace(source, format="hdf5")
    try:
        stored = stored_parts(found.weights, path)
        return _with_graph(source, stored.config) if stored.config else replace(source, no_network=_NO_CONFIG)
    except RegraftError as error:
        return replace(source, no_network=tuple(error.args))


def _joined(config: bytes, weights: Source) -> Source:
    return _with_graph(replace(weights, format="keras", no_network=()), config)


def _with_graph(source: Source, config: bytes) -> Source:
    from regraft.formats.keras.reading.config import read_network
    from regraft.formats.keras.reading.stored import stored_parts

    network = read_network(config, stored_parts(source.weights, source.files[0]), source.weights)
    facts = {"name": network.model.name, "written by": str(network.version)}
    return replace(source, network=network, facts=facts)
