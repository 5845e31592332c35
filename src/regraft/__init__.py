"""Move trained neural networks between frameworks, with none of them installed, and prove that nothing changed.

Only the names in `__all__`, and `regraft.compat`, are public. Each is imported when it is first used, so that a job on
weights never waits for ONNX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from regraft.api.batch import Batch, batch
    from regraft.api.convert import Conversion, convert
    from regraft.api.demo import Demo, demo
    from regraft.api.diff import Difference, diff
    from regraft.api.inflate import inflate
    from regraft.api.inspect import Inspection, inspect
    from regraft.api.match import Match, match
    from regraft.api.model import Model, load
    from regraft.api.recipes import RecipeList, recipes
    from regraft.api.run import Run, run
    from regraft.api.verify import Verdict, verify
    from regraft.core.errors import RegraftError
    from regraft.lower.registry import caffe_layer, samediff_op, tensorflow_op

__version__ = "0.1.0"

_HOMES = {
    "api.model": ("Model", "load"),
    "api.inspect": ("Inspection", "inspect"),
    "api.convert": ("Conversion", "convert"),
    "api.run": ("Run", "run"),
    "api.diff": ("Difference", "diff"),
    "api.inflate": ("inflate",),
    "api.recipes": ("RecipeList", "recipes"),
    "api.match": ("Match", "match"),
    "api.verify": ("Verdict", "verify"),
    "api.batch": ("Batch", "batch"),
    "api.demo": ("Demo", "demo"),
    "core.errors": ("RegraftError",),
    "lower.registry": ("caffe_layer", "samediff_op", "tensorflow_op"),
}

__all__ = [
    "Batch",
    "Conversion",
    "Demo",
    "Difference",
    "Inspection",
    "Match",
    "Model",
    "RecipeList",
    "RegraftError",
    "Run",
    "Verdict",
    "batch",
    "caffe_layer",
    "convert",
    "demo",
    "diff",
    "inflate",
    "inspect",
    "load",
    "match",
    "recipes",
    "run",
    "samediff_op",
    "tensorflow_op",
    "verify",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
