"""Move trained neural networks between frameworks, with none of them installed, and prove that nothing changed.

Only the names in `__all__`, and `regraft.compat`, are public. Each is imported when it is first used, so that a job on
weights never waits for ONNX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from regraft.api.batch import Batch as Batch, batch as batch
    from regraft.api.conversion import Conversion as Conversion
    from regraft.api.convert import convert as convert
    from regraft.api.demo import Demo as Demo, demo as demo
    from regraft.api.diff import Difference as Difference, diff as diff
    from regraft.api.inflate import inflate as inflate
    from regraft.api.inspect import Inspection as Inspection, inspect as inspect
    from regraft.api.match import Match as Match, match as match
    from regraft.api.model import Model as Model, load as load
    from regraft.api.port import Port as Port, port as port
    from regraft.api.recipes import RecipeList as RecipeList, recipes as recipes
    from regraft.api.run import Run as Run, run as run
    from regraft.api.verify import Verdict as Verdict, verify as verify
    from regraft.core.errors import RegraftError as RegraftError

__version__ = "0.1.0"

_HOMES = {
    "api.model": ("Model", "load"),
    "api.inspect": ("Inspection", "inspect"),
    "api.conversion": ("Conversion",),
    "api.convert": ("convert",),
    "api.run": ("Run", "run"),
    "api.diff": ("Difference", "diff"),
    "api.inflate": ("inflate",),
    "api.recipes": ("RecipeList", "recipes"),
    "api.match": ("Match", "match"),
    "api.port": ("Port", "port"),
    "api.verify": ("Verdict", "verify"),
    "api.batch": ("Batch", "batch"),
    "api.demo": ("Demo", "demo"),
    "core.errors": ("RegraftError",),
}


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), "__version__"]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    if name == "__all__":
        return sorted([*(name for names in _HOMES.values() for name in names), *_decorators()])
    if name.endswith(("_layer", "_op")) and name in _decorators():
        return _decorators()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _decorators() -> dict[str, object]:
    """Those that plugins use, such as `caffe_layer`. Each format's record has its own."""
    from regraft.formats import records

    return {name: each for record in records() if record.graphs for name, each in record.graphs.decorators.items()}
