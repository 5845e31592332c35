"""`net.py` and `net.py:NAME`: a module that is made by running the user's own code."""

import inspect
import os
import re
import sys
import types
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from regraft.api.arguments import PathLike, path_of
from regraft.api.opened_model import open_model
from regraft.core.dtypes import dtype_named
from regraft.core.errors import RegraftError, nearest
from regraft.core.request import TensorSpec
from regraft.runtime.tracing.calls import is_module, parameters_of, users_code

_FILE = re.compile(r"(.+\.py)(?::([\w.]+))?", re.IGNORECASE)
# regraft's own source lists its inputs one to a line, as in `"x",  # float32 (?, 224, 224, 3)`.
_INPUTS = re.compile(r"^INPUTS = \[\n(.*?)^\]", re.MULTILINE | re.DOTALL)
_TYPE = re.compile(r",  # (?:(\w+) )??(?:\(([\d?, ]*)\)|any shape)$", re.MULTILINE)


@dataclass(frozen=True)
class Live:
    """A module or a function. Only regraft's own source declares its `inputs` and names its `outputs`."""

    function: Callable[..., object]
    name: str
    files: tuple[Path, ...] = ()
    inputs: Mapping[str, TensorSpec] | None = None
    outputs: Sequence[str] = ()


def is_python_file(path: PathLike) -> bool:
    return _FILE.fullmatch(os.fspath(path)) is not None


def open_python(given: PathLike, weights: Sequence[PathLike] = ()) -> Live:
    """`weights` are the files of a state dict to load into it."""
    match = _FILE.fullmatch(os.fspath(given))
    assert match
    live = run_python(path_of(match[1]), match[2] or "load")
    if not weights:
        return live
    if not is_module(live.function):
        raise RegraftError(f"{given} is not a torch.nn.Module, so {weights[0]} cannot be loaded into it")
    from regraft.runtime.recording.tensors import to_tensor

    opened = open_model(tuple(weights))
    state = {name: to_tensor(tensor.numpy()) for name, tensor in opened.source.weights.items()}
    with users_code(f"loading {weights[0]} into {given}"):
        live.function.load_state_dict(state)  # type: ignore[attr-defined]
    return replace(live, files=(*live.files, *opened.files))


def run_python(path: Path, name: str = "load") -> Live:
    """What `name` is, or makes when it is called. A function that needs arguments is itself the model."""
    if not path.is_file():
        raise RegraftError(f"{path}: no such file")
    text, module = path.read_bytes(), types.ModuleType(f"_regraft_{uuid.uuid4().hex}")
    module.__file__, sys.modules[module.__name__] = str(path.absolute()), module
    with _importing_from(path.absolute().parent):
        with users_code(f"{path}: running it"):
            exec(compile(text, module.__file__, "exec", dont_inherit=True), vars(module))
        found = _member(module, path, name)
        if inspect.isclass(found) or (inspect.isroutine(found) and (name == "load" or not _needs_arguments(found))):
            with users_code(f"{path}: {name}()"):
                found = found()
    if not callable(found):
        raise RegraftError(f"{path}: {name} gives {type(found).__name__}, not a torch.nn.Module or a function")
    inputs = _declared_inputs(text.decode(errors="replace"), getattr(module, "INPUTS", None))
    outputs = () if inputs is None else tuple(getattr(module, "OUTPUTS", ()))
    files = (path, *([weights] if isinstance(weights := getattr(module, "WEIGHTS", None), Path) else []))
    return Live(found, path.name if name == "load" else f"{path.name}:{name}", files, inputs, outputs)


def _member(module: types.ModuleType, path: Path, name: str) -> object:
    try:
        return attrgetter(name)(module)
    except AttributeError:
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        advice = f"name a class, or a function that returns the module: {path}:NAME"
        raise RegraftError(f"{path} has no {name}", advice, nearest(name, own)) from None


def _needs_arguments(function: Callable[..., object]) -> bool:
    return any(each.default is each.empty for each in named_parameters(function))


def named_parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    return [each for each in parameters_of(function) if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]


def _declared_inputs(text: str, names: object) -> dict[str, TensorSpec] | None:
    listed = _INPUTS.search(text.replace("\r\n", "\n"))
    found = list(_TYPE.finditer(listed[1])) if listed else []
    if not isinstance(names, list) or len(found) != len(names):
        return None
    specs = {}
    for name, (dtype, sizes) in zip(names, (each.groups() for each in found), strict=True):
        shape = None if sizes is None else tuple(None if x == "?" else int(x) for x in re.findall(r"\d+|\?", sizes))
        specs[str(name)] = TensorSpec(shape, dtype_named(dtype) if dtype else None)
    return specs


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """The file may import its neighbours. They are then forgotten, since the other side's may have the same names."""
    known, caching = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = caching
        sys.path[:] = [entry for at, entry in enumerate(sys.path) if entry != str(folder) or entry in sys.path[:at]]
        for name in sys.modules.keys() - known:
            top = name.partition(".")[0]
            if top not in known and ((folder / f"{top}.py").is_file() or _lies_in(sys.modules[name], folder / top)):
                del sys.modules[name]


def _lies_in(module: types.ModuleType, package: Path) -> bool:
    return package.is_dir() and Path(getattr(module, "__file__", None) or package).is_relative_to(package)
