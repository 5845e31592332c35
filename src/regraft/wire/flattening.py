"""From the containers of a pickle to named tensors.

A pickle may refer to one container many times, or to itself. A second reference gives its tensors a second name, as
tied weights need; a reference to an enclosing container is not followed.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from regraft.core.errors import RegraftError, some
from regraft.core.tensor import Tensor
from regraft.core.views import View
from regraft.core.weights import Weights
from regraft.wire.pickled_arrays import as_array
from regraft.wire.stored import LONE_NAME, located
from regraft.wire.unpickling import Call, as_dict

MAX_DEPTH = 100
MAX_NAME_LENGTH = 10_000
MAX_REPEATS = 100_000  # Values that are reached again through a shared container.

_Keys = tuple[str | int, ...]


class Inline(dict[Any, Any]):
    """Entries that give no level of nesting. Within a module, `conv.weight` is one key of its `state_dict()`."""


def flatten(root: Any, path: Path, separator: str, resolve: Callable[[Any], Any]) -> tuple[Weights, tuple[str, ...]]:
    """The tensors, and a note on what else there was. `resolve` turns a stand-in into a tensor or a container."""
    walk = _Walk(path, separator, resolve)
    walk.visit(root, ())
    if walk.holders and not walk.tensors:
        raise RegraftError(
            f"{path}: its tensors are inside objects of other classes: {', '.join(some(walk.holders, 5))}",
            "load it with those classes, and save the tensors in a dict",
        )
    if walk.skipped and not walk.tensors:
        raise RegraftError(f"{path}: the file holds no tensors", f"it holds {', '.join(some(walk.skipped, 5))}")
    groups = {"what is not a tensor": walk.skipped, "the tensors inside objects of other classes": walk.holders}
    notes = tuple(f"left out {what}: {', '.join(some(names, 5))}" for what, names in groups.items() if names)
    return Weights(walk.tensors, nesting=walk.nesting), notes


def mapping_of(value: Any) -> dict[Any, Any] | None:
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
    def __init__(self, path: Path, separator: str, resolve: Callable[[Any], Any]) -> None:
        self.path, self.separator, self.resolve = path, separator, resolve
        self.tensors: dict[str, Tensor] = {}
        self.nesting: dict[str, _Keys] = {}
        self.skipped: list[str] = []
        self.holders: list[str] = []  # Objects that are left out, though there are tensors in them.
        self.searched: set[int] = set()
        self.enclosing: set[int] = set()
        self.barren: set[int] = set()  # Containers with no tensor in them, which need no second visit.
        self.seen: dict[int, tuple[Any, Any]] = {}  # It keeps each stand-in alive, so that no other gets its id.
        self.repeats = 0

    def visit(self, given: Any, keys: _Keys, inlined: bool = False) -> bool:
        """Whether there is a tensor in it. Of a container with none, only its own name is noted."""
        again = id(given) in self.seen
        try:
            value = self.seen[id(given)][1] if again else self._resolved(given)
            closed = id(given) in self.enclosing or id(given) in self.barren
            children = None if closed or isinstance(value, Tensor) else _children(value)
        except RegraftError as error:
            raise error.within(f"{self.path}: {self._name(keys)}") from None
        if isinstance(value, Tensor):
            self._add(value, keys)
            return True
        if children is None:
            noted_in = self.holders if not closed and self._holds_tensors(value) else self.skipped
            noted_in.append((self._name(keys) if keys else "one value") + _kind(value))
            return False
        self._enter(given, len(children) if again else 0)
        noted = len(self.skipped)
        inline = inlined or isinstance(value, Inline)
        found = [self.visit(child, self._below(keys, _key(key), inlined), inline) for key, child in children]
        self.enclosing.remove(id(given))
        if keys and found and not any(found):
            self.skipped[noted:] = [self._name(keys)]
            self.barren.add(id(given))
        return any(found)

    def _holds_tensors(self, value: Any) -> bool:
        """Each part is searched once, so objects that share their tensors may be told by the first alone."""
        pending = [value]
        while pending:
            part = pending.pop()
            if not isinstance(part, Call | dict | list | tuple) or id(part) in self.searched:
                continue
            self.searched.add(id(part))
            if not isinstance(part, Call):
                pending += part.values() if isinstance(part, dict) else part
            elif part.name.startswith("_rebuild_") or (part is not value and part.name == "_reconstruct"):
                return True
            else:
                pending += part.args, part.state, part.entries, part.items
        return False

    def _resolved(self, given: Any) -> Any:
        value = given
        for _ in range(MAX_DEPTH):
            value, wrapper = self.resolve(value) if isinstance(value, Call) else value, value
            if value is wrapper:
                self.seen[id(given)] = given, value
                return value
        raise RegraftError(f"it is wrapped more than {MAX_DEPTH} times")

    def _below(self, keys: _Keys, key: str | int, inlined: bool) -> _Keys:
        return (*keys[:-1], f"{keys[-1]}{self.separator}{key}") if inlined else (*keys, key)

    def _enter(self, container: Any, repeats: int) -> None:
        if len(self.enclosing) >= MAX_DEPTH:
            raise RegraftError(f"{self.path}: containers are nested more than {MAX_DEPTH} deep")
        self.repeats += repeats
        if self.repeats > MAX_REPEATS:
            raise RegraftError(f"{self.path}: shared containers repeat more than {MAX_REPEATS:,} values")
        self.enclosing.add(id(container))

    def _add(self, tensor: Tensor, keys: _Keys) -> None:
        name = self._name(keys)
        if name in self.tensors:
            raise RegraftError(f"{self.path}: two tensors would both be named {name}")
        view = tensor if isinstance(tensor, View) else View.whole(tensor, tensor)
        self.tensors[name] = View.at(view.place, located(tensor, f"{self.path}: {name}"))
        if len(keys) > 1:
            self.nesting[name] = keys

    def _name(self, keys: _Keys) -> str:
        name = self.separator.join(map(str, keys)) if keys else LONE_NAME
        if len(name) > MAX_NAME_LENGTH:
            raise RegraftError(f"{self.path}: a name is longer than {MAX_NAME_LENGTH:,} characters: {name[:50]}...")
        return name


def _children(value: Any) -> list[tuple[Any, Any]] | None:
    if (entries := mapping_of(value)) is not None:
        return list(entries.items())
    items: Iterable[Any]
    match value:
        case list() | tuple():
            items = value
        case Call(items=[_, *_]):
            items = value.items
        case Call(created=True, args=(_, *_), state=None):  # A named tuple.
            items = value.args
        case _:
            return None
    return list(enumerate(items))


def _kind(value: Any) -> str:
    if not isinstance(value, Call) or not value.name:
        return ""
    return " (NumPy)" if value.module.startswith("numpy") else f" ({value.name})"


def _key(key: Any) -> str | int:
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
