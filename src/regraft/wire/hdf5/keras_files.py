"""The other files of a `.keras` archive, for `diff`: the model's settings, and assets such as vocabularies."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from regraft.core.extras import Extras, Sections, brief, digest
from regraft.wire.hdf5.keras_names import CONFIG
from regraft.wire.stored import Region, read_all

_ADDRESS = "shared_object_id"  # where an object lay in the memory of the process that saved it


@dataclass(frozen=True)
class KerasFiles(Extras):
    files: Mapping[str, Region]

    @property
    def summary(self) -> str:
        return "the assets, such as vocabularies" if self.files.keys() - {CONFIG} else ""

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
