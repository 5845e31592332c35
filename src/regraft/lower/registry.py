"""Which function lowers which op. The same decorators serve built-in ops and users' plugins."""

import importlib
import inspect
import re
import runpy
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from regraft.core.dataflow import Node
from regraft.core.errors import RegraftError
from regraft.core.op_tables import F, registering
from regraft.core.request import Plugins

if TYPE_CHECKING:  # Every record has a registry, and a job on weights must not wait for ONNX.
    from regraft.graph.common import Value
    from regraft.graph.formulas import Term

Lowering = Callable[..., object]

_loading: ContextVar[dict[str, dict[str, Lowering]] | None] = ContextVar("loading", default=None)
_registries: dict[str, "Registry"] = {}


@dataclass(frozen=True)
class Registry:
    """A decorator for lowerings: `function(g, node, *inputs)`, which returns a value or a sequence of them.

    It is filled by importing the package `regraft.formats.FRAMEWORK.ops`, when its table is first asked for.
    """

    framework: str
    lowerings: dict[str, Lowering] = field(default_factory=dict, repr=False)
    _ignored: list[tuple[re.Pattern[str], tuple[str, ...]]] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        _registries[self.framework] = self

    @staticmethod
    def of(framework: str) -> "Registry":
        """Another format's, for a file that embeds its nodes."""
        importlib.import_module(f"regraft.formats.{framework}.ops")
        return _registries[framework]

    def __call__(self, *ops: str) -> Callable[[F], F]:
        plugins = _loading.get()
        return registering(self.lowerings if plugins is None else plugins.setdefault(self.framework, {}), ops)

    def functions(self, functions: "Mapping[str, Callable[..., Value | list[Value]]]") -> None:
        """Register ops with no attributes, each of which is one `function(g, *inputs)`."""
        for name, function in functions.items():
            self(name)(lambda g, node, *inputs, function=function: function(g, *inputs))

    def formulas(self, formulas: "Mapping[str, Callable[..., Term]]") -> None:
        """Register ops with no attributes, each of which is one formula over its inputs."""
        from regraft.graph.formulas import compute

        for name, formula in formulas.items():
            self(name)(lambda g, node, *inputs, formula=formula: compute(g, formula, *inputs))

    def table(self, plugins: Plugins) -> dict[str, Lowering]:
        """A plugin may replace a built-in op, since forks give one name several meanings."""
        return {**self.of(self.framework).lowerings, **plugins.get(self.framework, {})}

    def ignore(self, pattern: str, *ops: str) -> None:
        """Declare that the attributes whose names match do not change the result of `ops`, or of any op."""
        self._ignored.append((re.compile(pattern), ops))

    def refuse_unread(self, node: Node, attributes: Mapping[str, object]) -> None:
        """Refuse a node whose lowering did not read one of `attributes`. Reading `a` counts as reading `a.b`."""
        for name, value in attributes.items():
            if name in node.read or name.rpartition(".")[0] in node.read:
                continue
            if not any(pattern.fullmatch(name) for pattern, ops in self._ignored if not ops or node.op in ops):
                raise RegraftError(f"the attribute {name}={value} is not supported")


def load_plugins(paths: Iterable[Path]) -> Plugins:
    """Run the user's Python files. What they register holds only for the model that they were given with."""
    plugins: dict[str, dict[str, Lowering]] = {}
    token = _loading.set(plugins)
    try:
        for path in paths:
            if not path.is_file():
                raise RegraftError(f"{path}: no such plugin file")
            try:
                runpy.run_path(str(path))
            except (Exception, SystemExit) as error:  # the status of a `sys.exit` would pass for regraft's
                raise _plugin_failure(path, error) from error
    finally:
        _loading.reset(token)
    return plugins


def plugin_remedy(decorator: str, op: str) -> str:
    """What to do about an op that regraft does not have."""
    return f'define it with @{decorator}("{op}") in a Python file and pass --plugin FILE'


def is_built_in(lowering: Lowering) -> bool:
    return str(getattr(getattr(lowering, "func", lowering), "__module__", "")).startswith("regraft.")


def call(lowering: Lowering, /, *arguments: object, **named: object) -> object:
    """A fault in a plugin is shown with its file and line."""
    try:
        return lowering(*arguments, **named)
    except (Exception, SystemExit) as error:
        if isinstance(error, RegraftError) or is_built_in(lowering):
            raise
        path = Path(inspect.getfile(lowering)) if inspect.isfunction(lowering) else None
        raise _plugin_failure(path, error) from error


def _plugin_failure(path: Path | None, error: BaseException) -> RegraftError:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == path]
    failure = RegraftError("the plugin failed", f"{type(error).__name__}: {error}")
    return failure if path is None else failure.within(f"{path}, line {lines[-1]}" if lines else path)
