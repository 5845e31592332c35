"""From `--input`, `--fill` and `--shape` to arrays."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from regraft import formats
from regraft.api.arguments import PathLike, check_seed, literal
from regraft.api.opening import Opened
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError, check_choice
from regraft.core.request import Port, Shape
from regraft.core.source import Probe, Selection
from regraft.core.text import shape_text
from regraft.runtime import feeds

if TYPE_CHECKING:
    from regraft.graph.preprocessing import Preprocessing

Numbers = float | Sequence[float] | Array | PathLike | None


@dataclass
class Feed:
    """What the user gives a model.

    pictures for inputs fed from picture files, which are read one at a time.
    ports    each input's type, with the user's shape if there is one.
    reshaped the inputs that the user gave a shape.
    files    all that was read, which no output may replace.
    """

    framework: str
    arrays: dict[str, Any] = field(default_factory=dict)
    pictures: dict[str, list[Path]] = field(default_factory=dict)
    ports: dict[str, Port] = field(default_factory=dict)
    reshaped: dict[str, Port] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [*self.arrays, *self.pictures]

    @property
    def samples(self) -> list[Path]:
        """The pictures that each get a run of their own."""
        return max(self.pictures.values(), key=len, default=[])

    def batches(self) -> Iterator[dict[str, Any]]:
        for index in range(len(self.samples) or 1):
            chosen = {name: files[index % len(files)] for name, files in self.pictures.items()}
            yield self.arrays | {name: self._picture(name, path) for name, path in chosen.items()}

    def _picture(self, name: str, path: Path) -> Array:
        from regraft.graph.preprocessing import channel_axis
        from regraft.runtime.pictures import read_picture

        shape = self.ports[name].shape
        axis = channel_axis(shape, self.framework)
        if shape is None or axis is None:
            raise RegraftError(
                f"{path}: {name} takes {shape_text(shape)}, which is not the shape of a picture",
                "give a .npy file, or the picture's shape with --shape",
            )
        return read_picture(path, shape, axis)


def gather(
    opened: Opened,
    given: Any,
    shapes: Mapping[str, Shape | None],
    outputs: Sequence[str] = (),
    fill: str | None = None,
    seed: int = 0,
) -> Feed:
    check_choice("fill", fill, feeds.FILLS)
    check_seed(seed)
    feed = Feed(
        opened.framework, reshaped={n: p for n, p in opened.ports(shapes, outputs).items() if p.shape is not None}
    )
    values: dict[str, Any] = {}
    for name, value in sorted(_items(given, feed.files), key=lambda item: not item[0]):
        name = name or opened.only_input("--input", outputs, list(values))
        if name in values:
            raise RegraftError(f"--input is given twice for {name}")
        values[name] = value
    survey = opened.survey(dict.fromkeys([*values, *feed.reshaped], Port()), outputs)
    generator = np.random.default_rng(seed)
    for name in dict.fromkeys([*survey.inputs, *values]):
        declared = survey.inputs.get(name, Port())
        port = feed.ports[name] = Port(feed.reshaped.get(name, declared).shape, declared.dtype)
        if isinstance(value := values.get(name), _Pictures):
            feed.pictures[name] = value.files
        elif isinstance(value, _Typed):
            feed.arrays[name] = _laid_out(name, value.array, port, generator)
        elif name in values:
            feed.arrays[name] = value
        elif fill is not None and not survey.blockers:
            feed.arrays[name] = feeds.fill(name, port, fill, generator)
    if len({len(files) for files in feed.pictures.values()} - {1}) > 1:
        raise RegraftError("the folders do not hold the same number of pictures")
    return feed


@dataclass(frozen=True)
class _Pictures:
    files: list[Path]


@dataclass(frozen=True)
class _Typed:
    array: Array


def _laid_out(name: str, typed: Array, port: Port, generator: np.random.Generator) -> Array:
    """One number stands for all of an input, and a plain list for one sample."""
    if port.shape and not typed.ndim:
        return feeds.fill(name, port, "ones", generator) * typed
    one_row = typed.ndim == 1 and port.shape is not None and len(port.shape) == 2
    return typed[None] if one_row else typed


def _items(given: Any, files: list[Path]) -> Iterator[tuple[str, Any]]:
    """Pairs of a name, which may be empty, and a value."""
    if isinstance(given, Mapping):
        entries = list(given.items())
    elif isinstance(given, list | tuple) and all(isinstance(item, str | os.PathLike) for item in given):
        entries = [_split(item) for item in given]
    else:
        entries = [] if given is None else [_split(given)]
    for name, value in entries:
        if not isinstance(value, str | os.PathLike):
            yield name, value
        elif not _is_there(value) and (typed := literal(str(value))) is not None:
            yield name, _Typed(typed)
        else:
            yield from _from_file(name, Path(value).expanduser(), files)


def _is_there(text: PathLike) -> bool:
    return os.path.exists(text)  # noqa: PTH110 (Path.exists raises if the text is too long for a file's name)


def _split(item: Any) -> tuple[str, Any]:
    if not isinstance(item, str) or "=" not in item or _is_there(item):
        return "", item
    name, _, value = item.partition("=")
    return name, value


def _from_file(name: str, path: Path, files: list[Path]) -> Iterator[tuple[str, Any]]:
    if path.is_dir():
        from regraft.runtime.pictures import pictures_in

        found = pictures_in(path)
        files += found
        yield name, _Pictures(found)
        return
    files.append(path)
    if path.exists() and formats.identify(path) is None:
        yield name, _Pictures([path])
        return
    arrays = read_arrays(path)
    if not name and Probe(path).head.startswith(b"PK") and list(arrays) != ["arr_0"]:
        yield from arrays.items()
    elif len(arrays) == 1 or name in arrays:
        yield name, arrays[name] if name in arrays else arrays.popitem()[1]
    elif not name:
        yield from arrays.items()
    else:
        raise RegraftError(f"{path} holds no array {name}", f"it holds: {', '.join(list(arrays)[:10])}")


def read_arrays(path: Path) -> dict[str, Array]:
    return {name: tensor.numpy() for name, tensor in formats.open_model([path], Selection()).weights.items()}


def preprocessing_of(mean: Numbers, scale: Numbers, bgr: bool, files: list[Path]) -> "Preprocessing | None":
    """A mean that is a file is added to `files`."""
    if mean is None and scale is None and not bgr:
        return None
    from regraft.graph.preprocessing import Preprocessing

    return Preprocessing(_numbers(mean, "mean", files), _numbers(scale, "scale", files), bgr)


def _numbers(given: Numbers, flag: str, files: list[Path]) -> Array | None:
    if given is None:
        return None
    if not isinstance(given, str | os.PathLike):
        values = np.asarray(given, np.float64)
    elif flag == "mean" and (path := Path(given).expanduser()).is_file():
        files.append(path)
        values, *others = read_arrays(path).values() or [np.empty(0)]
        if others:
            raise RegraftError(f"{path} holds several arrays, so it is not a mean")
    else:
        try:
            fractions = (part.partition("/") for part in str(given).strip("[]() ").split(","))
            values = np.array([float(top) / float(bottom or 1) for top, _, bottom in fractions])
        except (ValueError, ZeroDivisionError):
            wanted = "numbers such as 104,117,123, or a file" if flag == "mean" else "numbers such as 0.017 or 1/255"
            raise RegraftError(f"--{flag} {given}: give {wanted}") from None
    values = values[0] if values.ndim == 4 and len(values) == 1 else values
    values = values.ravel() if values.ndim == 3 and values.shape[1:] == (1, 1) else values
    values = values[None] if values.ndim == 2 else values
    if values.ndim > 3 or not values.size or not np.isfinite(values).all():
        raise RegraftError(f"--{flag} must be finite: one number, one a channel, or (channels, height, width)")
    return values
