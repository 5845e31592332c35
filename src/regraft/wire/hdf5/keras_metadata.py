"""What Keras 3 keeps beside its weights: the layers' names, the model's settings, and assets such as vocabularies.

It files weights by class and order: `layers/dense_1/vars/0` is the kernel of the model's second Dense, whatever that is
called. Later versions put the name on the group `vars`. A `.keras` archive also has it in `config.json`.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import h5py

from regraft.core.extras import Extras, Sections, brief, digest
from regraft.wire.stored_tensors import Region, read_all

CONFIG = "config.json"
OF_KERAS_2_13 = "_layer_checkpoint_dependencies"  # in place of `layers`; it counts each layer with weights twice
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])")
_ADDRESS = "shared_object_id"  # where an object lay in the memory of the process that saved it


def layer_names(file: h5py.File, tensors: Iterable[str], config: bytes = b"") -> dict[str, str]:
    """From each layer's path in the open HDF5 file to its name, as in `{"layers/dense_1": "head"}`."""
    layers = {name.rpartition("/vars/")[0] for name in tensors} - {""}
    scopes = {layer[: end.start()] for layer in layers for end in re.finditer("/|$", layer)}
    listing = OF_KERAS_2_13 if OF_KERAS_2_13 in scopes else "layers"
    names = {path: name for path, name in _configured(_parsed(config), listing, "") if path in scopes}
    for path in sorted(scopes):
        group = file.get(f"{path}/vars")
        if group is not None and isinstance(name := group.attrs.get("name"), str):
            names[path] = name
    return names


def snake_case(class_name: str) -> str:
    """The word under which layers of a class are filed."""
    return _WORD_START.sub("_", class_name).lower()


def _parsed(config: bytes) -> object:
    """The weights can be read without it, so a config that is damaged names nothing."""
    try:
        return json.loads(config)
    except (ValueError, RecursionError):
        return None


def _field(item: object, key: str) -> object:
    return item.get(key) if isinstance(item, dict) else None


def _configured(model: object, listing: str, scope: str) -> Iterator[tuple[str, str]]:
    layers = _field(_field(model, "config"), "layers")
    counts: Counter[str] = Counter()
    for layer in layers if isinstance(layers, list) else ():
        kind, name = _field(layer, "class_name"), _field(_field(layer, "config"), "name")
        if isinstance(kind, str) and not str(_field(layer, "module")).startswith("keras.src.ops"):
            word = snake_case(kind)
            path = f"{scope}{listing}/{word}_{counts[word]}" if counts[word] else f"{scope}{listing}/{word}"
            counts[word] += 2 if listing == OF_KERAS_2_13 else 1
            yield from [(path, name)] if isinstance(name, str) else []
            yield from _configured(layer, listing, f"{path}/")


@dataclass(frozen=True)
class KerasFiles(Extras):
    """The other files of a `.keras` archive, for `diff`."""

    files: Mapping[str, Region]

    def sections(self) -> Sections:
        values: dict[str, str] = {}
        for name, region in self.files.items():
            content = read_all(region)
            try:
                values |= _settings("config", json.loads(content)) if name == CONFIG else {name: digest([content])}
            except ValueError:
                values[name] = digest([content])
        return {"Keras setting": values}


def _settings(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        yield name, brief(json.dumps(value))
        return
    for key in (key for key in value if key != _ADDRESS):
        yield from _settings(f"{name}.{key}", value[key])
