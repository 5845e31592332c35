"""The small functions and classes that generated code may call. Each is copied in only if it is used.

They are kept as plain Python in `snippets/`, which is read here and never imported.
"""

import ast
import functools
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources

# In the order that ruff sorts them. An empty line parts the standard library from the rest.
IMPORTS = {
    "math": "import math",
    "Path": "from pathlib import Path\n",
    "torch": "import torch",
    "F": "import torch.nn.functional as F",
    "load_file": "from safetensors.torch import load_file",
    "nn": "from torch import nn",
}


@dataclass(frozen=True)
class _Helper:
    source: str
    uses: frozenset[str]


@functools.cache
def _library() -> dict[str, _Helper]:
    found = {}
    for file in sorted(resources.files(__package__).joinpath("snippets").iterdir(), key=lambda file: file.name):
        source = file.read_text("utf-8") if file.name.endswith(".py") else ""
        lines = source.splitlines()
        for node in ast.parse(source).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                uses = frozenset(leaf.id for leaf in ast.walk(node) if isinstance(leaf, ast.Name))
                found[node.name] = _Helper("\n".join(lines[node.lineno - 1 : node.end_lineno]), uses)
    return found


def names() -> list[str]:
    return list(_library())


def needed_by(used: Iterable[str]) -> tuple[list[str], list[str]]:
    """The import lines, and the source of each helper, that code with these global names needs."""
    library, wanted = _library(), set(used)
    while more := {name for helper in wanted & library.keys() for name in library[helper].uses} - wanted:
        wanted |= more
    imports = [line for name, line in IMPORTS.items() if name in wanted]
    return imports, [helper.source for name, helper in library.items() if name in wanted]
