"""Move trained neural networks between frameworks, with none of them installed, and prove that nothing changed.

Only the names in `__all__`, and `regraft.compat`, are public. Each is imported when it is first used, so that a job on
weights never waits for ONNX.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "api.model": ("Model", "load"),
    "api.inspecting": ("Inspection", "inspect"),
    "api.converting": ("Conversion", "convert"),
    "api.running": ("Run", "run"),
    "api.diffing": ("Difference", "diff"),
    "api.inflating": ("inflate",),
    "api.listing_recipes": ("RecipeList", "recipes"),
    "api.matching": ("Match", "match"),
    "api.verifying": ("Verdict", "verify"),
    "api.batches": ("Batch", "batch"),
    "api.showcase": ("Demo", "demo"),
    "core.errors": ("RegraftError",),
    "lower.registry": ("caffe_layer", "tensorflow_op"),
}

__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
