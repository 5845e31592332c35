"""Which function lowers which op. The same decorators serve built-in ops and users' plugins."""

import runpy
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from regraft.core.errors import RegraftError
from regraft.core.op_tables import F, registering
from regraft.core.request import Plugins
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute

Lowering = Callable[..., Any]

_loading: ContextVar[dict[str, dict[str, Lowering]] | None] = ContextVar("loading", default=None)


@dataclass(frozen=True)
class Registry:
    """A decorator for lowerings: `function(g, node, *inputs)`, which returns a value or a sequence of them."""

    framework: str
    lowerings: dict[str, Lowering] = field(default_factory=dict, repr=False)

    def __call__(self, *ops: str) -> Callable[[F], F]:
        plugins = _loading.get()
        return registering(self.lowerings if plugins is None else plugins.setdefault(self.framework, {}), ops)

    def functions(self, functions: Mapping[str, Callable[..., Value | list[Value]]]) -> None:
        """Register ops with no attributes, each of which is one `function(g, *inputs)`."""
        for name, function in functions.items():
            self(name)(lambda g, node, *inputs, function=function: function(g, *inputs))

    def formulas(self, formulas: Mapping[str, Callable[..., Term]]) -> None:
        """Register ops with no attributes, each of which is one formula over its inputs."""
        for name, formula in formulas.items():
            self(name)(lambda g, node, *inputs, formula=formula: compute(g, formula, *inputs))

    def table(self, plugins: Plugins) -> dict[str, Lowering]:
        """A plugin may replace a built-in op, since forks give one name several meanings."""
        return {**self.lowerings, **plugins.get(self.framework, {})}


caffe_layer = Registry("caffe")
tensorflow_op = Registry("tensorflow")
samediff_op = Registry("samediff")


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
            except Exception as error:
                raise plugin_failure(path, error) from error
    finally:
        _loading.reset(token)
    return plugins


def plugin_failure(path: Path, error: Exception) -> RegraftError:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == path]
    place = f"{path}, line {lines[-1]}" if lines else str(path)
    return RegraftError(f"{place}: the plugin failed", f"{type(error).__name__}: {error}")
