"""From `--input`, `--fill` and `--shape` to arrays."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

import numpy as np

from regraft import formats
from regraft.api.arguments import Numbers, PathLike, check_seed, literal, path_of
from regraft.api.opened_model import Feedable, read_arrays
from regraft.api.preprocessing import mean_files, preprocessing_of
from regraft.api.result_files import TEXT, read_values
from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError, check_choice
from regraft.core.request import ImageTransform, Shape, TensorSpec
from regraft.core.source import Probe
from regraft.core.text import shape_text
from regraft.runtime import feeds
from regraft.runtime.tracing.calls import array_of

if TYPE_CHECKING:
    from regraft.graph.passes.preprocessing import Preprocessing


@dataclass
class Feed:
    """What the user gives a model.

    outputs  what will be fetched.
    image_files for inputs fed from image files, which are read one at a time.
    specs    each input's type, with the user's shape if there is one.
    reshaped the inputs that the user gave a shape.
    files    all that was read, which no output may replace.
    fills_batch an image is copied to fill a declared batch, even where the model does not insist on that.
    """

    model: Feedable
    outputs: Sequence[str] = ()
    arrays: dict[str, object] = field(default_factory=dict)
    image_files: dict[str, list[Path]] = field(default_factory=dict)
    transforms: dict[str, ImageTransform] = field(default_factory=dict)
    specs: dict[str, TensorSpec] = field(default_factory=dict)
    reshaped: dict[str, TensorSpec] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    fills_batch: bool = False

    @property
    def names(self) -> list[str]:
        return [*self.arrays, *self.image_files]

    @property
    def samples(self) -> list[Path]:
        """The images that each get a run of their own."""
        return max(self.image_files.values(), key=len, default=[])

    @property
    def copies(self) -> dict[str, int]:
        """An input that insists on a batch of several gets as many copies of its image."""
        always = self.fills_batch or self.model.strict_shapes
        strict = (name for name in self.image_files if always or name in self.reshaped)
        shapes = {name: self.specs[name].shape or () for name in strict}
        return {name: shape[0] for name, shape in shapes.items() if len(shape) == 4 and shape[0]}

    def batches(self) -> Iterator[dict[str, Array]]:
        """The arrays of each run, cast and checked."""
        axes = {name: self._channel_axis(name) for name in self.image_files}
        for index in range(len(self.samples) or 1):
            images = {
                name: self._image(name, files[index % len(files)], axes[name])
                for name, files in self.image_files.items()
            }
            yield feeds.fitted(self.arrays | images, self.specs, self.reshaped, self.model.strict_shapes)

    def preprocessing(self, mean: Numbers, scale: Numbers, bgr: bool) -> "Preprocessing | None":
        """What the flags ask for. For an image file, the model's own data layer stands in for each that is left out."""
        for name, own in self.transforms.items():
            if own.unknown and mean is None and scale is None and not bgr:
                raise RegraftError(
                    f"the data layer of {name} prepares images in a way that is not known: {own.unknown[0]}",
                    "say how with --mean, --scale and --bgr, or give the prepared values as a .npy file",
                )
            if mean is None:
                mean = self._mean_file(name, own.mean_file) if own.mean_file else own.mean or None
            scale = own.scale if scale is None and own.scale != 1 else scale
            bgr = bgr or own.bgr
        steps = preprocessing_of(mean, scale, bgr)
        self.files += mean_files(mean)
        if steps is not None and steps.mean is not None and steps.mean.ndim == 3:  # it has the training images' size
            size = steps.mean.shape[1], steps.mean.shape[2]
            self.transforms = {name: replace(own, size=own.size or size) for name, own in self.transforms.items()}
        return steps

    def _mean_file(self, name: str, spelt: str) -> Path:
        """The model's path is from wherever it was trained, so only its last part is looked for, beside the model."""
        path = self.model.files[0].parent / PureWindowsPath(spelt).name
        if not path.is_file():
            raise RegraftError(
                f"the data layer of {name} subtracts the mean image {spelt}, which is not beside the model",
                "give it as --mean FILE, or its average as --mean B,G,R",
            )
        return path

    def _channel_axis(self, name: str) -> int:
        from regraft.graph.channels import channel_axis

        shape = self.specs[name].shape
        axis = channel_axis(shape, self.model.channels, lambda: self.model.input_value(name, self.specs, self.outputs))
        if axis is None:
            raise RegraftError(
                f"{self.image_files[name][0]}: {name} takes {shape_text(shape)}, which is not the shape of an image",
                "give a .npy file, or the image's shape with --shape",
            )
        return axis

    def _image(self, name: str, path: Path, axis: int) -> Array:
        from regraft.runtime.images import read_image

        spec = self.specs[name]
        pixels = read_image(path, spec.shape or (), axis, self.transforms.get(name))
        if spec.dtype is not None and spec.dtype.kind in "iu":
            pixels = pixels.round()
        return pixels.repeat(self.copies.get(name, 1), 0)


def gather(
    model: Feedable,
    given: object,
    shapes: Mapping[str, Shape | None],
    outputs: Sequence[str] = (),
    fill: str | None = None,
    seed: int = 0,
) -> Feed:
    check_choice("fill", fill, feeds.FILLS)
    check_seed(seed)
    reshaped = {name: spec for name, spec in model.input_specs(shapes, outputs).items() if spec.shape is not None}
    entries = _entries(given)
    values = _by_name(model, entries, outputs)
    feed = Feed(model, outputs, reshaped=reshaped, files=[value for _, value in entries if isinstance(value, Path)])
    survey = model.survey(dict.fromkeys([*values, *feed.reshaped], TensorSpec()), outputs)
    generator = np.random.default_rng(seed)
    for name in dict.fromkeys([*survey.inputs, *values]):
        declared = survey.inputs.get(name, TensorSpec())
        spec = feed.specs[name] = TensorSpec(feed.reshaped.get(name, declared).shape, declared.dtype)
        if isinstance(value := values.get(name), _Images):
            if spec.shape is None:  # the format may guess one for an input that is not named
                feed.specs[name] = replace(spec, shape=model.survey({}, outputs).inputs.get(name, spec).shape)
            feed.image_files[name] = value.files
            feed.files += value.files
            feed.transforms |= {name: survey.images[name]} if name in survey.images else {}
        elif isinstance(value, Path):
            feed.arrays[name] = read_values(value, name, spec)
        elif isinstance(value, _Typed):
            feed.arrays[name] = _laid_out(name, value.array, spec, generator)
        elif name in values:
            feed.arrays[name] = value
        elif fill is not None and not survey.blockers:
            feed.arrays[name] = feeds.fill(name, spec, fill, generator)
    if len({len(files) for files in feed.image_files.values()} - {1}) > 1:
        raise RegraftError("the folders do not hold the same number of images")
    return feed


def _by_name(model: Feedable, entries: list[tuple[str, object]], outputs: Sequence[str]) -> dict[str, object]:
    """Files are read. A value with no name is for the only input that the named ones leave."""
    items: list[tuple[str, object]] = []
    for name, value in entries:
        items += _from_file(name, value) if isinstance(value, Path) else [(name, value)]
    values: dict[str, object] = {}
    for name, value in sorted(items, key=lambda item: not item[0]):
        name = name or model.only_input("--input", outputs, list(values))
        if name in values:
            raise RegraftError(f"--input is given twice for {name}")
        values[name] = value
    return values


@dataclass(frozen=True)
class _Images:
    files: list[Path]


@dataclass(frozen=True)
class _Typed:
    array: Array


def _laid_out(name: str, typed: Array, spec: TensorSpec, generator: np.random.Generator) -> Array:
    """One number stands for all of an input, and a plain list for one sample."""
    if spec.shape and not typed.ndim:
        return feeds.fill(name, spec, "ones", generator) * typed
    one_row = typed.ndim == 1 and spec.shape is not None and len(spec.shape) == 2
    return typed[None] if one_row else typed


def _entries(given: object) -> list[tuple[str, object]]:
    """Pairs of a name, which may be empty, and a value. A file is a `Path`, and numbers in text are `_Typed`."""
    if isinstance(given, Mapping):
        entries = list(given.items())
    elif isinstance(given, list | tuple) and all(isinstance(item, str | os.PathLike) for item in given):
        entries = [_split(item) for item in given]
    else:
        entries = [] if given is None else [_split(given)]
    return [
        (name, _parsed(value) if isinstance(value, str | os.PathLike) else as_array(value)) for name, value in entries
    ]


def as_array(value: object) -> object:
    """A tensor of any framework as an array, even one on a GPU or with a gradient. Anything else stays as it is."""
    return value if (array := array_of(value)) is None else array


def _parsed(text: PathLike) -> _Typed | Path:
    typed = None if _is_there(text) else literal(str(text))
    return path_of(text) if typed is None else _Typed(typed)


def _is_there(text: PathLike) -> bool:
    return os.path.exists(text)  # noqa: PTH110 (Path.exists raises if the text is too long for a file's name)


def _split(item: object) -> tuple[str, object]:
    if not isinstance(item, str) or "=" not in item or _is_there(item):
        return "", item
    name, _, value = item.partition("=")
    return name, value


def _from_file(name: str, path: Path) -> Iterable[tuple[str, _Images | Path | Array]]:
    """Text stays a path, since it is read to fit its input."""
    if path.suffix.lower() == TEXT and path.is_file():
        return [(name, path)]
    if path.is_dir():
        from regraft.runtime.images import images_in

        return [(name, _Images(images_in(path)))]
    if path.exists() and formats.identify(path) is None:
        return [(name, _Images([path]))]
    arrays = read_arrays(path)
    if not name and (len(arrays) != 1 or (Probe(path).head.startswith(b"PK") and "arr_0" not in arrays)):
        return arrays.items()
    if len(arrays) != 1 and name not in arrays:
        raise RegraftError(f"{path} holds no array {name}", f"it holds: {', '.join(list(arrays)[:10])}")
    return [(name, arrays[name] if name in arrays else arrays.popitem()[1])]
