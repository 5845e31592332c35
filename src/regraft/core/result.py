"""The base of every command's result."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from regraft.core.dtypes import dtype_name
from regraft.core.summary import Summary

NOT_IN_JSON = {"json": False}  # metadata for a dataclass field


class Result:
    """Subclasses are dataclasses. Printing one gives its summary, and a notebook shows that as a table."""

    def __init_subclass__(cls) -> None:
        cls.__repr__ = Result.__repr__  # type: ignore[method-assign]  # `dataclass` keeps only a class's own

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary().html()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """IPython would otherwise print every field of a dataclass."""
        printer.text(repr(self))

    def summary(self) -> Summary:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        document: dict[str, Any] = plain(self)
        return document


def plain(value: Any) -> Any:
    """Strict JSON values. Floats that JSON lacks become "nan", "inf" and "-inf"."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, np.dtype):
        return dtype_name(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, PurePath | complex):
        return str(value)
    shown = (field.name for field in dataclasses.fields(value) if field.metadata.get("json", True))
    return {name: plain(getattr(value, name)) for name in shown}
