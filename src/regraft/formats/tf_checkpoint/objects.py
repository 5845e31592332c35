"""The object graph, by which TensorFlow 2 finds a checkpoint's variables. Without one it restores nothing.

A key is one path of attributes that leads to its variable. The model may reach that variable by another, which only the
graph knows: so a copy keeps the source's graph, and a trie of the keys serves only where there is none. An optimiser's
slot has the key `VARIABLE/.OPTIMIZER_SLOT/OPTIMISER/SLOT`, and hangs from the optimiser by a reference to the variable.
"""

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field

from regraft.core.errors import AGAIN, RegraftError, some
from regraft.wire.proto_message import Message
from regraft.wire.proto_scanner import encode_field, encode_varint

GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
VARIABLE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
ATTRIBUTES = "/.ATTRIBUTES/"
_SLOT = "/.OPTIMIZER_SLOT/"
_CHILDREN, _ATTRIBUTES, _SLOTS = 1, 2, 3


def is_bookkeeping(name: str) -> bool:
    """The graph itself, and the layers' settings that TensorFlow 1.13 to 2.0 stored beside it."""
    return name == GRAPH_KEY or name.endswith("/.ATTRIBUTES/OBJECT_CONFIG_JSON")


@dataclass
class _Node:
    """`values` maps each checkpoint key to its attribute's name and its variable's. `rest` are the other fields."""

    children: dict[str, int] = field(default_factory=dict)
    values: dict[str, tuple[str, str]] = field(default_factory=dict)
    slots: dict[tuple[int, str], int] = field(default_factory=dict)
    rest: bytes = b""


class ObjectGraph:
    """A `TrackableObjectGraph`. The first node is the root."""

    def __init__(self, encoded: bytes = b"") -> None:
        self.nodes = [_node(node) for node in Message(encoded).messages(1)] or [_Node()]
        for node in self.nodes:
            numbers = (*node.children.values(), *node.slots.values(), *(variable for variable, _ in node.slots))
            if max(numbers, default=0) >= len(self.nodes):
                raise RegraftError("the object graph refers to an object that it lacks", AGAIN)

    def encoded(self) -> bytes:
        return b"".join(encode_field(1, b"".join(_fields(node))) for node in self.nodes)

    def rekey(self, origins: Mapping[str, str | None]) -> None:
        """Keep only the keys of `origins`, which gives the key that each had before, if any.

        A new key that is a path puts its value into the object at that path. Where the path is new, it is made to lead
        to the old objects, so that the other paths through them still hold.
        """
        owners = {key: (number, names) for number, node in enumerate(self.nodes) for key, names in node.values.items()}
        origins = dict(_as_in_graph(new, old, owners) for new, old in origins.items())
        trails = {old: self._trail(_steps(old)) for new, old in origins.items() if old in owners and old != new}
        for node in self.nodes:
            node.values = {}
        for new in sorted(origins, key=lambda key: (_SLOT in key, key)):
            old = origins[new] or ""
            owner, names = owners.get(old, (None, ("", "")))
            if new != old or owner is None:
                owner, names = self._place(new, old, trails.get(old, []), owner), _renamed(new, names)
            if owner is not None:
                self.nodes[owner].values[new] = names
        self._refuse_clashes()

    def edges(self) -> Iterator[tuple[str, str]]:
        """Each path of one step from an object's first path, and where it leads. Numbering makes no difference."""
        paths, order = {0: ""}, [0]
        for number in order:
            node = self.nodes[number]
            for step, child in sorted(node.children.items()):
                path = f"{paths[number]}/{step}"
                if child not in paths:
                    order.append(child)
                yield path, f"the object {paths.setdefault(child, path) or '/'}"
            yield from ((f"{paths[number]}/{name}", f"the tensor {key}") for key, (name, _) in node.values.items())
        for number in order:
            for (variable, name), slot in self.nodes[number].slots.items():
                yield f"{paths[number]}/{name} of {paths.get(variable)}", ", ".join(self.nodes[slot].values)

    def _place(self, new: str, old: str, trail: list[int], owner: int | None) -> int | None:
        if ATTRIBUTES not in new:
            return owner
        variable = self._grafted(_steps(new), _steps(old), trail)
        if _SLOT not in new:
            return variable
        optimiser, _, slot = new.rpartition(ATTRIBUTES)[0].partition(_SLOT)[2].rpartition("/")
        old_optimiser = _steps(old.rpartition(ATTRIBUTES)[0].partition(_SLOT)[2].rpartition("/")[0] + ATTRIBUTES)
        holder = self._grafted(_steps(optimiser + ATTRIBUTES), old_optimiser, self._trail(old_optimiser))
        slots, key = self.nodes[holder].slots, (variable, _unescaped(slot))
        if key not in slots:
            slots[key] = self._added()
        return slots[key]

    def _trail(self, steps: list[str]) -> list[int]:
        """The object after each step, or nothing if the path leads nowhere."""
        trail, number = [], 0
        for step in steps:
            if step not in self.nodes[number].children:
                return []
            trail.append(number := self.nodes[number].children[step])
        return trail

    def _grafted(self, steps: list[str], old_steps: list[str], trail: list[int]) -> int:
        number = 0
        for at, step in enumerate(steps):
            children, rest = self.nodes[number].children, steps[at + 1 :]
            if step not in children:
                ends_alike = len(rest) < len(trail) and old_steps[len(old_steps) - len(rest) :] == rest
                children[step] = trail[-1 - len(rest)] if ends_alike else self._added()
            number = children[step]
        return number

    def _added(self) -> int:
        self.nodes.append(_Node())
        return len(self.nodes) - 1

    def _refuse_clashes(self) -> None:
        for node in self.nodes:
            if len({name for name, _ in node.values.values()}) < len(node.values):
                raise RegraftError(
                    "TensorFlow would restore these tensors into one variable",
                    *some(node.values),
                    "give the new model's checkpoint as --like, so that its object graph is used",
                )


def _as_in_graph(new: str, old: str | None, keys: Container[str]) -> tuple[str, str | None]:
    """One key of the graph may stand for several entries: `table` for `table-keys` and `table-values`."""
    if old is not None and old not in keys:
        attribute = old.rpartition(ATTRIBUTES)[2] if ATTRIBUTES in old else ""
        for ending in (attribute[at:] for at, letter in enumerate(attribute) if at and letter in "-_"):
            if old.removesuffix(ending) in keys and new.endswith(ending):
                return new.removesuffix(ending), old.removesuffix(ending)
    return new, old


def _steps(key: str) -> list[str]:
    """The path to a key's variable."""
    path = key.rpartition(ATTRIBUTES)[0].partition(_SLOT)[0]
    return [_unescaped(step) for step in path.split("/")] if path else []


def _renamed(key: str, names: tuple[str, str]) -> tuple[str, str]:
    return (_unescaped(key.rpartition(ATTRIBUTES)[2]), names[1]) if ATTRIBUTES in key else names


def _unescaped(step: str) -> str:
    return re.sub(r"\.[.S]", lambda found: "." if found[0] == ".." else "/", step)


def _node(message: Message) -> _Node:
    others = (part for part in message.fields if part.number not in (_CHILDREN, _ATTRIBUTES, _SLOTS))
    return _Node(
        children={child.text(2): child.integer(1) for child in message.messages(_CHILDREN)},
        values={value.text(3): (value.text(1), value.text(2)) for value in message.messages(_ATTRIBUTES)},
        slots={(slot.integer(1), slot.text(2)): slot.integer(3) for slot in message.messages(_SLOTS)},
        rest=b"".join(message.buffer[part.head : part.end] for part in others),
    )


def _fields(node: _Node) -> Iterator[bytes]:
    yield from (encode_field(_CHILDREN, _message(child, step)) for step, child in node.children.items())
    yield from (encode_field(_ATTRIBUTES, _message(*names, key)) for key, names in node.values.items())
    yield from (encode_field(_SLOTS, _message(*key, slot)) for key, slot in node.slots.items())
    yield node.rest


def _message(*values: int | str) -> bytes:
    """The values as fields 1, 2, 3."""
    return b"".join(
        encode_field(number, value.encode()) if isinstance(value, str) else bytes([number << 3]) + encode_varint(value)
        for number, value in enumerate(values, 1)
    )
