"""The small functions and classes that generated code may call. Each is copied in only if it is used.

They are kept as plain Python in `snippets/`, which is read here and never imported. Each must compile as
TorchScript, which takes an argument with no annotation for a tensor.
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
    is_function: bool


@functools.cache
def _library() -> dict[str, _Helper]:
    found = {}
    for file in sorted(resources.files(__package__).joinpath("snippets").iterdir(), key=lambda file: file.name):
        source = file.read_text("utf-8") if file.name.endswith(".py") else ""
        lines = source.splitlines()
        for node in ast.parse(source).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                uses = frozenset(leaf.id for leaf in ast.walk(node) if isinstance(leaf, ast.Name))
                text = "\n".join(lines[node.lineno - 1 : node.end_lineno])
                found[node.name] = _Helper(text, uses, isinstance(node, ast.FunctionDef))
    return found


def names() -> list[str]:
    return list(_library())


def needed_by(traced: Iterable[str], others: Iterable[str]) -> tuple[list[str], list[str]]:
    """The import lines, and the source of each helper, that code with these global names needs.

    `traced` are the names in modules. `torch.fx` is told to record a call of those, since it cannot follow a branch.
    """
    library, called = _library(), set(traced)
    called |= {name for user in called & library.keys() if not library[user].is_function for name in library[user].uses}
    leaves = {name for name in called & library.keys() if library[name].is_function}
    wanted = {*called, *others, *(["torch"] if leaves else [])}
    while more := {name for helper in wanted & library.keys() for name in library[helper].uses} - wanted:
        wanted |= more
    imports = [line for name, line in IMPORTS.items() if name in wanted]
    return imports, [
        "@torch.fx.wrap\n" * (name in leaves) + it.source for name, it in library.items() if name in wanted
    ]
