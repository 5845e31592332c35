"""The text that a safetensors file holds beside its tensors, such as a LoRA's alpha."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from regraft.core.extras import Changes, Extras, Sections, brief

FORMAT = "safetensors"
DEFAULT = {"format": "pt"}  # transformers refuses a file whose metadata does not give its format.

_TOTALS = ("total_size", "total_parameters")


@dataclass(frozen=True)
class Metadata(Extras):
    """`index` is the metadata of a sharded model's index, without the totals that follow from the tensors.

    It is None for a single file, which has no place for it.
    """

    entries: Mapping[str, str]
    index: Mapping[str, object] | None = None

    @classmethod
    def of_shards(cls, shards: Sequence[tuple[str, Mapping[str, str]]], index: object) -> "Metadata":
        """Where shards disagree, a later one's value is filed under the key and that shard's name."""
        entries: dict[str, str] = {}
        for file, own in shards:
            for key, text in own.items():
                if entries.setdefault(key, text) != text:
                    entries[f"{key} ({file})"] = text
        return cls(entries, {k: v for k, v in index.items() if k not in _TOTALS} if isinstance(index, dict) else {})

    format = FORMAT

    @property
    def summary(self) -> str:
        return "the metadata" if self.entries.keys() - DEFAULT.keys() else ""

    def sections(self) -> Sections:
        if self.index is None:
            return self.written_sections()
        index = {key: brief(json.dumps(value, sort_keys=True)) for key, value in self.index.items()}
        return {**self.written_sections(), "index metadata": index}

    def written_sections(self) -> Sections:
        return {"metadata": {key: brief(repr(text)) for key, text in {**DEFAULT, **self.entries}.items()}}

    def ported(self, changes: Changes, target: "Metadata | None") -> "Metadata":
        """The target knows which framework is to load the result, and the source knows about the values."""
        if target is None:
            return self
        framework = {key: text for key, text in target.entries.items() if key in DEFAULT}
        index = {**(target.index or {}), **(self.index or {})}
        return Metadata({**target.entries, **self.entries, **framework}, index)
