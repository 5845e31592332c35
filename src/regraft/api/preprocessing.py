"""From `--mean`, `--scale` and `--bgr` to the steps that prepare an image."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from regraft.api.arguments import Numbers, path_of
from regraft.api.opened_model import read_arrays
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError

if TYPE_CHECKING:
    from regraft.graph.passes.preprocessing import Preprocessing


def preprocessing_of(mean: Numbers, scale: Numbers, bgr: bool) -> "Preprocessing | None":
    if mean is None and scale is None and not bgr:
        return None
    from regraft.graph.passes.preprocessing import Preprocessing

    for path in mean_files(mean):
        mean, *others = read_arrays(path).values() or [np.empty(0)]
        if others:
            raise RegraftError(f"{path} holds several arrays, so it is not a mean")
    means = _numbers(mean, "mean", "numbers such as 104,117,123, or a file")
    return Preprocessing(means, _numbers(scale, "scale", "numbers such as 0.017 or 1/255"), bgr)


def mean_files(mean: Numbers) -> list[Path]:
    """The file that `--mean` names, if it names one."""
    return [path_of(mean)] if isinstance(mean, str | os.PathLike) and path_of(mean).is_file() else []


def _numbers(given: Numbers, flag: str, wanted: str) -> Array | None:
    if given is None:
        return None
    try:
        if isinstance(given, str | os.PathLike):
            fractions = (part.partition("/") for part in str(given).strip("[]() ").split(","))
            given = [float(top) / float(bottom or 1) for top, _, bottom in fractions]
        values = np.asarray(given, np.float64)
    except (TypeError, ValueError, ZeroDivisionError):
        raise RegraftError(f"--{flag} {given}: give {wanted}") from None
    values = values[0] if values.ndim == 4 and len(values) == 1 else values
    values = values.ravel() if values.ndim == 3 and values.shape[1:] == (1, 1) else values
    values = values[None] if values.ndim == 2 else values
    if values.ndim > 3 or not values.size or not np.isfinite(values).all():
        raise RegraftError(f"--{flag} must be finite: one number, one a channel, or (channels, height, width)")
    return values
