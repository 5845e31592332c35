"""Read a batch's TOML manifest: one `[[model]]` table for each model, whose keys are the flags of `convert`."""

import datetime
import tomllib
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

from regraft.batching.jobs import Found
from regraft.core.errors import RegraftError, nearest, within
from regraft.wire.shards import stays_inside

VERSION = 1

_FILES = ("like", "mean", "plugin", "recipe", "source")  # relative to the manifest, where they name a file
KEYS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("paths", "fetch", "like", "plugin", "stage", "keep", "drop"), (str, list)),
    **dict.fromkeys(("output", "to", "recipe", "dtype", "layout", "signature", "phase"), (str,)),
    **dict.fromkeys(("shape", "pin", "set", "rename", "source"), (dict, list, str)),
    **dict.fromkeys(("mean", "scale"), (str, list, int, float)),
    **dict.fromkeys(("bgr", "fold", "verify"), (bool,)),
    **dict.fromkeys(("level", "opset", "seed"), (int,)),
    "shard_size": (str, int),
}
_CALLED = {
    "inputs": "shape",
    "shapes": "shape",
    "outputs": "fetch",
    "files": "paths",
    "model": "paths",
    "name": "output",
}


def read_manifest(path: Path) -> list[Found]:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise RegraftError(f"{path}: not TOML in UTF-8", str(error)) from None
    if document.pop("version", VERSION) != VERSION:
        raise RegraftError(f"{path}: this regraft reads manifests of version {VERSION}")
    entries = document.pop("model", None)
    if document or not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise RegraftError(f"{path}: a manifest holds a version and [[model]] tables, and nothing else")
    models = []
    for number, entry in enumerate(entries, 1):
        with within(f"{path}, model {number}"):
            models.append(_model({key.replace("-", "_"): value for key, value in entry.items()}, path.parent))
    return models


def _model(options: dict[str, Any], folder: Path) -> Found:
    for key, value in options.items():
        if key not in KEYS:
            raise RegraftError(f"unknown key {key}", nearest(_CALLED.get(key, key), KEYS))
        if type(value) not in KEYS[key] or _holds_a_date(value):
            raise RegraftError(f"{key} cannot be {value!r}")
    given = options.pop("paths", [])
    given = [given] if isinstance(given, str) else given
    if not given or not all(isinstance(text, str) and text for text in given):
        raise RegraftError("paths must name the model's files", 'paths = ["deploy.prototxt", "net.caffemodel"]')
    for key in options.keys() & _FILES:
        options[key] = _files(options[key], key, folder)
    paths = tuple(folder / text for text in given)
    if "output" in options:
        name = PureWindowsPath(options["output"])
        if not stays_inside(options["output"]):
            raise RegraftError(f"output {options['output']} must be a path inside the output folder")
        options["output"] = "/".join(name.parts) + ("/" if options["output"].endswith(("/", "\\")) else "")
    last = PurePath(given[-1])
    full = PurePath(paths[-1].resolve().name) if last.anchor or ".." in last.parts or not last.name else last
    return Found(paths, full.with_suffix(""), full, options)


def _holds_a_date(value: object) -> bool:
    """No option takes one, and JSON, in which jobs are sent, has none."""
    if isinstance(value, dict | list):
        return any(map(_holds_a_date, value.values() if isinstance(value, dict) else value))
    return isinstance(value, datetime.date | datetime.time)


def _files(value: object, key: str, folder: Path) -> object:
    """The same value, with each path made absolute. A recipe may be a built-in one, and a mean may be numbers."""
    if isinstance(value, list):
        return [_files(item, key, folder) for item in value]
    if isinstance(value, dict):  # the sources by name, each of which is given as `like` is
        return {name: _files(paths, "like", folder) for name, paths in value.items()}
    if not isinstance(value, str) or (key in ("recipe", "mean") and not (folder / value).is_file()):
        return value
    if key == "source":
        name, equals, path = value.partition("=")
        return f"{name}={(folder / path).absolute()}" if equals else value
    return str((folder / value).absolute())
