"""The files that `run -o` writes, and the text form that `--input` reads back."""

import io
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from regraft import formats
from regraft.core.dtypes import STRING, Array, is_float
from regraft.core.errors import RegraftError
from regraft.core.request import TensorSpec
from regraft.core.source import Channels
from regraft.core.staging import Stage, check_output
from regraft.core.tensor import Tensor
from regraft.core.text import shape_text
from regraft.core.weights import Weights

TEXT = ".txt"
_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
_FORM = "write decimals with a point, with spaces, commas or line breaks between the values, and no header"


def checked_target(path: Path, inputs: Sequence[Path]) -> Path:
    check_output(path, inputs)
    if path.suffix.lower() not in (".npz", ".npy", TEXT, *_IMAGES):
        raise RegraftError(f"{path}: results are saved as .npz, .npy or .txt, or as an image such as .png")
    return path


def save_results(outputs: Mapping[str, Array], stage: Stage, channels: Channels) -> None:
    suffix = stage.target.suffix.lower()
    outputs = {name: array.astype(str) if array.dtype.kind == "O" else array for name, array in outputs.items()}
    if suffix == ".npz":
        formats.weight_writer("npz").write(Weights({name: Tensor.of(array) for name, array in outputs.items()}), stage)
        return
    if len(outputs) != 1:
        raise RegraftError(
            f"{stage.target}: it holds one array, and there are {len(outputs)}", "use .npz, or --fetch one"
        )
    ((name, array),) = outputs.items()
    if suffix in _IMAGES:
        from regraft.runtime.images import write_image

        write_image(name, array, stage.path(), channels)
        return
    if suffix == TEXT and array.dtype.kind == "U" and any(re.search("[\r\n]", text) for text in array.flat):
        raise RegraftError(f"{stage.target}: it has a line for each string, and {name} holds line breaks", "use .npy")
    with stage.path().open("wb") as file:
        if suffix == ".npy":
            np.save(file, array)
        else:
            file.writelines(f"{value!s}\n".encode() for value in array.flat)


def read_values(path: Path, name: str, spec: TensorSpec) -> Array:
    """Values in C order, with white space or commas between them. Strings have a line each."""
    try:
        text = path.read_text("utf-8-sig")
        if spec.dtype == STRING:
            values = np.array([line.removesuffix("\n").encode() for line in io.StringIO(text)], STRING)
        elif gap := re.search(r"(^|,)[ \t]*,", text, re.MULTILINE):
            line = text.count("\n", 0, gap.end()) + 1
            raise RegraftError(f"{path}, line {line}: a value is missing before a comma")
        elif None in (spec.shape or ()) and (word := _decimal_comma(text, spec)):
            raise RegraftError(
                f"{path}: {word} may be one number or two, and {name} takes any count",
                f"write decimals with a point, or give the sizes with --shape {name}=SIZES",
            )
        else:
            words = text.lower().replace("true", "1").replace("false", "0").replace(",", " ").split()
            values = _numbers(words, spec)
    except (ValueError, OverflowError) as error:
        raise RegraftError(f"{path}: it is not UTF-8 text of numbers: {str(error)[:100]}", _FORM) from None
    shape = _shape_for(values.size, name, spec, path)
    if spec.dtype != STRING:
        _check_columns(text, shape, name, path)
    return values.reshape(shape)


def _check_columns(text: str, shape: Sequence[int], name: str, path: Path) -> None:
    """A table that is transposed, or lacks a column, may still have a count of values that fits."""
    widths = [width for line in text.replace(",", " ").split("\n") if (width := len(line.split()))]
    fitting = {1, *(math.prod(shape[axis:]) for axis in range(len(shape)))}
    if len(set(widths)) == 1 and widths[0] not in fitting:
        raise RegraftError(
            f"{path}: it has {len(widths):,} rows and {widths[0]:,} columns, and {name} is {shape_text(shape)}",
            "give each line the values of the input's last axes, or one value",
        )


def _decimal_comma(text: str, spec: TensorSpec) -> str | None:
    """The first word with a comma in it, if the whole text could be floats with decimal commas."""
    words = text.split()
    takes_floats = spec.dtype is None or is_float(spec.dtype)
    if takes_floats and all(re.fullmatch(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?", word) for word in words):
        return next((word for word in words if "," in word), None)
    return None


def _numbers(words: list[str], spec: TensorSpec) -> Array:
    """Integers are read exactly, however they are written: a float64 would round those above 2**53."""
    floats = np.array(words, np.float64)
    if spec.dtype is None or is_float(spec.dtype) or not np.isfinite(floats).all() or (floats % 1).any():
        return floats
    return np.array([round(Decimal(word)) for word in words], np.uint64 if spec.dtype == np.uint64 else np.int64)


def _shape_for(count: int, name: str, spec: TensorSpec, path: Path) -> list[int]:
    advice = f"give its shape with --shape {name}=SIZES"
    if spec.shape is None or spec.shape.count(None) > 1:
        raise RegraftError(f"{path}: text has no shape, and {name} takes {shape_text(spec.shape)}", advice)
    known = math.prod(size for size in spec.shape if size is not None)
    shape = [count // (known or 1) if size is None else size for size in spec.shape]
    if not count or math.prod(shape) != count:
        raise RegraftError(
            f"{path}: its {count:,} values do not fill {name}, which takes {shape_text(spec.shape)}", advice
        )
    return shape
