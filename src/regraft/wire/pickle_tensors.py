"""From the containers of a pickle to named tensors.

A pickle may refer to one container many times, or to itself. A second reference gives its tensors a second name, as
tied weights need; a reference to an enclosing container is not followed. An object of an unknown class is a container
of its attributes, so that no tensor stays hidden in one.
"""

from pathlib import Path
from typing import Any

import numpy as np

from regraft.core.errors import RegraftError, some
from regraft.core.extras import Keys
from regraft.core.tensor import Tensor, located
from regraft.core.views import View
from regraft.core.weights import Weights
from regraft.wire.pickle_tree import Branch, Child, Dialect, Holder, Leaf, Module, Node, Plain, Tree, attributes_of
from regraft.wire.pickled_arrays import as_array, is_array
from regraft.wire.stored_tensors import LONE_NAME, unreadable
from regraft.wire.unpickling import Call, as_dict

MAX_DEPTH = 100
MAX_NAME_LENGTH = 10_000
MAX_REPEATS = 100_000  # Values that are reached again through a shared container.

NUMPY = Dialect("pickled value", "npy", "/", as_array, is_array)

_OTHER_ARRAYS = ("_rebuild_", "_mareconstruct", "_array_reconstructor")  # PyTorch's, masked ones and Python's own

_Part = tuple[Holder, Any, Any]  # where it is in its container, its key there, and its value


class Inline(dict[Any, Any]):
    """Entries that give no level of nesting. Within a module, `conv.weight` is one key of its `state_dict()`."""


def flatten(root: object, path: Path, dialect: Dialect) -> tuple[Weights, tuple[str, ...]]:
    """The tensors, with what lies around them as their extras, and notes that say what that is."""
    walk = _Walk(path, dialect)
    tree = Tree(dialect, walk.visit(root, ()), walk.leaves, walk.keys, walk.listed)
    values = [value.name + _kind(value.given) for value in tree.plain_values()]
    if not walk.tensors and root not in ({}, []):
        held = [f"{key}{_kind(item)}" for _, key, item in _parts(walk.resolved(root))] or [f"one value{_kind(root)}"]
        raise RegraftError(f"{path}: the file holds no tensors", f"it holds {', '.join(some(held, 5))}")
    modules = [dialect.separator.join(map(str, keys)) or "the file" for keys, _ in tree.modules()]
    groups = {
        "besides tensors, the file holds these values": values,
        "of a whole module, the state dict is read": modules,
    }
    notes = tuple(f"{what}: {', '.join(some(names, 5))}" for what, names in groups.items() if names and walk.tensors)
    nesting = {name: keys for name, keys in walk.keys.items() if keys != (name,)}
    return Weights(walk.tensors, nesting=nesting, extras=[tree]), notes


def mapping_of(value: object) -> dict[Any, Any] | None:
    """The entries of a dict, an `OrderedDict` or another subclass."""
    match value:
        case dict():
            return value
        case Call(name="OrderedDict", args=(list(pairs),)):
            pairs = [pair for pair in pairs if isinstance(pair, list | tuple) and len(pair) == 2]
            try:
                return as_dict([key for key, _ in pairs], [item for _, item in pairs]) | value.entries
            except TypeError:
                raise RegraftError("a pickled dict is damaged") from None
        case Call() if value.entries or value.name == "OrderedDict":
            return value.entries
    return None


class _Walk:
    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path, self.dialect = path, dialect
        self.tensors: dict[str, Tensor] = {}
        self.keys: dict[str, Keys] = {}
        self.leaves: dict[str, Leaf] = {}
        self.listed: set[int] = set()
        self.enclosing: set[int] = set()
        self.entered: set[int] = set()
        self.barren: set[int] = set()  # Containers with no tensor in them, which need no second search.
        self.seen: dict[int, tuple[Any, Any]] = {}  # It keeps each stand-in alive, so that no other gets its id.
        self.repeats = 0

    def visit(self, given: object, keys: Keys, inlined: bool = False) -> Node:
        try:
            value = self.resolved(given) if self._may_hold_tensors(given, scalars=True) else None
            if isinstance(value, Call) and not _is_container(value) and not self._may_hold_tensors(value):
                value = None
            parts = [] if isinstance(value, Tensor) else _parts(value)
        except RegraftError as error:
            raise error.within(f"{self.path}: {self._name(keys)}") from None
        if isinstance(value, Tensor):
            return self._add(given, value, keys, inlined)
        before = len(self.tensors)
        children = self._children(given, parts, keys, inlined, isinstance(value, Inline)) if parts else {}
        if isinstance(value, Inline):
            return Module(given)
        return Branch(given, value, children) if len(self.tensors) > before else Plain(self._name(keys), given)

    def resolved(self, given: object) -> Any:
        if id(given) in self.seen:
            return self.seen[id(given)][1]
        value = given
        for _ in range(MAX_DEPTH):
            value, wrapper = self.dialect.resolve(value), value
            if value is wrapper:
                self.seen[id(given)] = given, self._unless_unknown(given, value)
                return self.seen[id(given)][1]
        raise RegraftError(f"it is wrapped more than {MAX_DEPTH} times")

    def _unless_unknown(self, given: object, value: object) -> Any:
        if isinstance(value, Call) and value.name.startswith(_OTHER_ARRAYS):
            return unreadable((), np.dtype("V1"), f"it is built by {value.module}.{value.name}, which is not supported")
        if isinstance(value, Tensor) and self._may_hold_tensors(attributes_of(given)):
            return unreadable(value.shape, value.dtype, "it has attributes that hold more tensors")
        return value

    def _children(
        self, given: object, parts: list[_Part], keys: Keys, inlined: bool, is_module: bool
    ) -> dict[str | int, Child]:
        self._enter(given, len(parts))
        children: dict[str | int, Child] = {}
        for position, (holder, key, part) in enumerate(parts):
            step = "state" if holder == "state" else _key(key)
            step = position if step == "?" else step
            if step in children:
                step = f"{step}#{position}"
            below = (*keys[:-1], f"{keys[-1]}{self.dialect.separator}{step}") if inlined else (*keys, step)
            children[step] = Child(holder, key, self.visit(part, below, inlined or is_module))
        self.enclosing.remove(id(given))
        return children

    def _may_hold_tensors(self, value: object, scalars: bool = False) -> bool:
        """`scalars` says that NumPy's count, as they do everywhere but inside an object."""
        pending, searched = [value], set()
        while pending:
            part = pending.pop()
            if part is None or isinstance(part, str | int | float) or id(part) in self.enclosing:
                continue
            if isinstance(part, Call) and part.name == "scalar" and not scalars:
                continue
            if self.dialect.is_tensor(part) or (isinstance(part, Call) and part.name.startswith(_OTHER_ARRAYS)):
                return True
            is_new = id(part) not in searched and id(part) not in self.barren
            if is_new and isinstance(part, Call | dict | list | tuple):
                searched.add(id(part))
                inner = (part.args, part.state, part.entries, part.items) if isinstance(part, Call) else part
                pending += inner.values() if isinstance(inner, dict) else inner
        if scalars:
            self.barren |= searched
        return False

    def _enter(self, container: object, size: int) -> None:
        if len(self.enclosing) >= MAX_DEPTH:
            raise RegraftError(f"{self.path}: containers are nested more than {MAX_DEPTH} deep")
        self.repeats += size if id(container) in self.entered else 0
        if self.repeats > MAX_REPEATS:
            raise RegraftError(f"{self.path}: shared containers repeat more than {MAX_REPEATS:,} values")
        self.enclosing.add(id(container))
        self.entered.add(id(container))

    def _add(self, given: object, tensor: Tensor, keys: Keys, inlined: bool) -> Leaf:
        name = self._name(keys)
        if name in self.tensors:
            raise RegraftError(f"{self.path}: two tensors would both be named {name}")
        view = tensor if isinstance(tensor, View) else View.whole(tensor, tensor)
        self.tensors[name] = View.at(view.place, located(tensor, f"{self.path}: {name}"))
        self.keys[name] = keys or (name,)
        self.listed.add(id(given))
        leaf = Leaf(name, given)
        if not inlined:
            self.leaves[name] = leaf
        return leaf

    def _name(self, keys: Keys) -> str:
        name = self.dialect.separator.join(map(str, keys)) if keys else LONE_NAME
        if len(name) > MAX_NAME_LENGTH:
            raise RegraftError(f"{self.path}: a name is longer than {MAX_NAME_LENGTH:,} characters: {name[:50]}...")
        return name


def _is_container(value: Call) -> bool:
    is_named_tuple = value.created and bool(value.args) and value.state is None
    return mapping_of(value) is not None or bool(value.items) or is_named_tuple


def _parts(value: object) -> list[_Part]:
    entries = mapping_of(value) or {}
    parts: list[_Part] = [("entries", key, item) for key, item in entries.items()]
    if isinstance(value, list | tuple | Call):
        items = value.items if isinstance(value, Call) else value
        parts += [("items", index, item) for index, item in enumerate(items)]
    if not isinstance(value, Call):
        return parts
    if value.name != "OrderedDict":
        parts += [("args", index, item) for index, item in enumerate(value.args)]
    if isinstance(value.state, dict):  # Some dicts have their entries as attributes too.
        own = ((key, item) for key, item in value.state.items() if key not in entries or entries[key] is not item)
        parts += [("attributes", key, item) for key, item in own]
    elif value.state is not None:
        parts.append(("state", None, value.state))
    return parts


def _kind(value: object) -> str:
    if not isinstance(value, Call) or not value.name:
        return ""
    return " (NumPy)" if value.module.startswith("numpy") else f" ({value.name})"


def _key(key: object) -> str | int:
    match key:
        case str():
            return key
        case bytes():
            return key.decode(errors="backslashreplace")
        case int() if key.bit_length() <= 64:
            return key
        case float() | None:
            return str(key)
        case tuple():
            return f"({', '.join(repr(_key(part)) for part in key)})"
        case Call(name="scalar"):
            return _scalar_key(key)
    return "?"


def _scalar_key(key: Call) -> str | int:
    """`np.str_` and `np.int64` make their way into keys when a dict is built from an array."""
    scalar = as_array(key)
    return _key(scalar.numpy().item()) if isinstance(scalar, Tensor) else "?"
