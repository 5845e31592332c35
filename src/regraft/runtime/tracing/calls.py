"""How named inputs become the arguments of a Python function, and its results become named outputs."""

import dataclasses
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError

UNNAMED = "output"
_DEEPEST = 6  # objects may refer to one another
_P = inspect.Parameter
_ANYTHING = inspect.Signature([_P("args", _P.VAR_POSITIONAL), _P("kwargs", _P.VAR_KEYWORD)])


@dataclass(frozen=True)
class Slot:
    """Where the input `name` goes among the arguments."""

    name: str


@dataclass(frozen=True)
class CallTemplate:
    """Arguments that hold slots, alone or in lists, tuples and dicts. Anything else is passed as it is."""

    args: tuple[object, ...]
    kwargs: Mapping[str, object]

    def __call__(self, function: Callable[..., object], value: Callable[[str], object]) -> object:
        args, kwargs = substituted((self.args, self.kwargs), lambda _, x: value(x.name) if isinstance(x, Slot) else x)
        return function(*args, **kwargs)


@dataclass(frozen=True)
class Arguments:
    """What the source takes, and how it was `given`: a graph has both names and an order."""

    values: Mapping[str, object]
    given: Literal["by name", "by position", "both"] = "both"

    def bound_to(self, function: Callable[..., object]) -> CallTemplate:
        parameters = parameters_of(function)
        kinds = {each.kind for each in parameters}
        named = [each for each in parameters if each.kind not in (_P.VAR_POSITIONAL, _P.VAR_KEYWORD)]
        bound, left = self._assigned(named)
        as_keywords = _P.VAR_KEYWORD in kinds and (self.given == "by name" or _P.VAR_POSITIONAL not in kinds)
        as_positions = _P.VAR_POSITIONAL in kinds and not as_keywords
        self._refuse_misfit(named, bound, [] if as_keywords or as_positions else list(left))
        leading = _P.POSITIONAL_OR_KEYWORD if as_positions and left else _P.POSITIONAL_ONLY
        args = [bound.pop(each.name, each.default) for each in named if each.kind <= leading or _leads(each)]
        if as_keywords:
            return CallTemplate(tuple(args), bound | {_keyword(name): value for name, value in left.items()})
        return CallTemplate((*args, *left.values()), bound)

    def _assigned(self, parameters: Sequence[inspect.Parameter]) -> tuple[dict[str, object], dict[str, object]]:
        """The arguments by parameter, and those left over. Shared names bind, and the others go in order."""
        shared = {each.name for each in parameters} if self.given != "by position" else set()
        bound = {_keyword(name): value for name, value in self.values.items() if _keyword(name) in shared}
        left = {name: value for name, value in self.values.items() if _keyword(name) not in shared}
        for each in parameters:
            if left and each.name not in bound and self._may_fill(each):
                bound[each.name] = left.pop(next(iter(left)))
        return bound, left

    def _refuse_misfit(self, parameters: Sequence[inspect.Parameter], bound: Container[str], extra: list[str]) -> None:
        missing = [each.name for each in parameters if each.name not in bound and each.default is _P.empty]
        if missing or extra:
            raise RegraftError(
                f"it needs {missing[0]}, and no input is left for it" if missing else f"it takes no {extra[0]}",
                f"the inputs: {', '.join(self.values) or 'none'}",
                f"its parameters: {', '.join(each.name for each in parameters) or 'none'}",
            )

    def _may_fill(self, parameter: inspect.Parameter) -> bool:
        """A misspelt keyword must not land in an optional parameter."""
        return self.given != "by name" or parameter.default is _P.empty


def _leads(parameter: inspect.Parameter) -> bool:
    """Required parameters go by position, as a module's own hooks expect."""
    return parameter.kind == _P.POSITIONAL_OR_KEYWORD and parameter.default is _P.empty


def _keyword(name: str) -> str:
    """TensorFlow adds an output's number to a name."""
    return name.removesuffix(":0")


def parameters_of(function: Callable[..., object]) -> list[inspect.Parameter]:
    """A method of TorchScript has a schema in place of a signature."""
    if (schema := getattr(function, "schema", None)) is not None and hasattr(schema, "arguments"):
        declared = [x for x in schema.arguments if x.name != "self"]
        defaults = {x.name.replace(".", "_"): x.default_value if x.has_default_value() else _P.empty for x in declared}
        return [_P(name, _P.POSITIONAL_OR_KEYWORD, default=default) for name, default in defaults.items()]
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return list(_ANYTHING.parameters.values())


def is_module(given: object) -> bool:
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].nn.Module)


def array_of(given: object) -> Array | None:
    """The values of an array, or of a tensor of any framework. None for anything else."""
    if "torch" in sys.modules and isinstance(given, sys.modules["torch"].Tensor):
        from regraft.runtime.recording.tensors import to_array

        return to_array(given)
    return np.asarray(given) if hasattr(given, "__array__") else None


def substituted(nested: Any, change: Callable[[str, object], object], path: str = "") -> Any:
    """The same lists, tuples and dicts, with each other item changed. `change` is told where the item is."""
    if isinstance(nested, Mapping):
        return {key: substituted(item, change, f"{path}.{key}") for key, item in nested.items()}
    if isinstance(nested, list | tuple):
        items = [substituted(item, change, f"{path}[{at}]") for at, item in enumerate(nested)]
        return getattr(nested, "_make", type(nested))(items)
    return change(path, nested)


def named_results(results: object, inputs: Iterable[str]) -> dict[str, object]:
    """Each item within them but None. Keys and attributes name the items; the others are output, output#2..."""
    counts = Counter(list(inputs))  # an input keeps its own name
    named = {}
    for keys, item in _items(results, ()):
        name = ".".join(keys) or UNNAMED
        counts[name] += 1
        named[name if counts[name] == 1 else f"{name}#{counts[name]}"] = item
    return named


def _items(nested: object, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], object]]:
    if hasattr(nested, "_asdict"):
        nested = nested._asdict()
    elif dataclasses.is_dataclass(nested) and not isinstance(nested, Mapping):
        nested = {field.name: getattr(nested, field.name) for field in dataclasses.fields(nested)}
    elif _is_record(nested) and len(keys) < _DEEPEST:
        nested = {name: item for name, item in vars(nested).items() if not name.startswith("_")} or nested
    if isinstance(nested, Mapping):
        for key, item in nested.items():
            yield from _items(item, (*keys, str(key)))
    elif isinstance(nested, list | tuple):
        for item in nested:
            yield from _items(item, keys)
    elif nested is not None:
        yield keys, nested


def _is_record(item: object) -> bool:
    """Such as a distribution or a detector's boxes. A transformer's cache holds only tensors from its inside."""
    other = callable(item) or isinstance(item, Mapping | list | tuple) or hasattr(item, "__array__")
    return hasattr(item, "__dict__") and not other and not type(item).__name__.endswith("Cache")


@contextmanager
def users_code(what: str) -> Iterator[None]:
    """Whatever it raises becomes a refusal. So does `sys.exit`, whose status would pass for a verdict."""
    try:
        yield
    except (Exception, SystemExit) as error:
        first, *others = str(error)[:400].splitlines() or [""]
        raise RegraftError(f"{what} failed: {type(error).__name__}: {first}", *map(str.strip, others)) from error
