"""Read a symbol's JSON, of any age.

Settings are strings, under `attrs`, `attr` or `param`. A variable is a node whose op is "null", and is bound by
name, so those that share a name are one. Ops may share a name too: the last keeps it, and the others become `NAME#1`,
`NAME#2` and so on.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import AGAIN, RegraftError
from regraft.core.text import escaped

VARIABLE = "null"
SUBGRAPHS = "__subgraphs__"  # the attribute that holds a branch's or a loop's symbols
MAX_NESTING = 4

# What only steers training, placement or the choice of an algorithm.
HINTS = r"__.*__|.*(lr_mult|wd_mult|ctx_group|force_mirroring|mirror_stage)|workspace|cudnn_(tune|off)|ctx"

_WORDS = {"true": True, "false": False, "none": None}
_INTEGER = re.compile(r"([-+]?[0-9]{1,30})L?")
_FLOAT = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|nan)", re.IGNORECASE)


@dataclass(frozen=True)
class Symbol:
    """Each node comes after its inputs. `version` is that of the MXNet that wrote it: 10901 is 1.9.1."""

    nodes: Mapping[str, Node]
    heads: tuple[Ref, ...]
    version: int

    @property
    def variables(self) -> list[str]:
        return [name for name, node in self.nodes.items() if node.op == VARIABLE]


def parse(data: bytes) -> Symbol:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise RegraftError("its JSON is damaged or truncated", str(error), AGAIN) from None
    try:
        return _symbol(document, 0, None)
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise RegraftError("this JSON does not have the form of an MXNet symbol", repr(error)[:200]) from None


def _symbol(document: Any, depth: int, version: int | None) -> Symbol:
    if depth > MAX_NESTING:
        raise RegraftError(f"its branches and loops are nested more than {MAX_NESTING} deep")
    version = version or int(document.get("attrs", {}).get("mxnet_version", ["int", 800])[1])
    names = _unique_names(document["nodes"])
    nodes: dict[str, Node] = {}
    for index, (name, entry) in enumerate(zip(names, document["nodes"], strict=True)):
        given = {key: text for place in ("param", "attr", "attrs") for key, text in entry.get(place, {}).items()}
        attrs = {escaped(key): value_of(escaped(text)) for key, text in given.items()}
        if entry.get("subgraphs"):
            attrs[SUBGRAPHS] = [_symbol(inner, depth + 1, version) for inner in entry["subgraphs"]]
        elif SUBGRAPHS in attrs:
            raise KeyError("subgraphs")
        inputs = () if entry["op"] == VARIABLE else _refs(entry["inputs"], names, index, name)
        node = _upgraded(Node(name, escaped(entry["op"]), inputs, attrs=attrs), version, nodes)
        nodes.setdefault(name, node)
    return Symbol(nodes, _refs(document["heads"], names, len(names), "an output"), version)


def _unique_names(entries: list[Any]) -> list[str]:
    """An op that has a variable's name gets a `#` after it, which its tensors' names leave out."""
    names = [escaped(entry["name"]) for entry in entries]
    taken = {name for name, entry in zip(names, entries, strict=True) if entry["op"] == VARIABLE}
    ops = [index for index, entry in enumerate(entries) if entry["op"] != VARIABLE]
    total, seen = Counter(names[index] for index in ops), Counter[str]()
    for index in ops:
        name = names[index]
        seen[name] += 1
        names[index] = name if seen[name] == total[name] else f"{name}#{seen[name]}"
        while names[index] in taken:
            names[index] += "#"
        taken.add(names[index])
    return names


def _refs(entries: list[Any], names: list[str], before: int, reader: str) -> tuple[Ref, ...]:
    for index, slot, *_ in entries:
        if not (type(index) is type(slot) is int and 0 <= index < before and slot >= 0):
            raise RegraftError(f"{reader} reads result {slot} of node {index}, and no node before it has that")
    return tuple(Ref(names[index], slot) for index, slot, *_ in entries)


def _upgraded(node: Node, version: int, nodes: dict[str, Node]) -> Node:
    """Before 0.9, BatchNorm's statistics were not listed, so they are added to `nodes`. And -1 once meant all axes."""
    if "BatchNorm" in node.op and len(node.inputs) == 3:
        statistics = [f"{node.name.partition('#')[0]}_moving_{kind}" for kind in ("mean", "var")]
        nodes.update({name: Node(name, VARIABLE) for name in statistics if name not in nodes})
        return replace(node, inputs=(*node.inputs, *map(Ref, statistics)))
    if version < 905 and node.op in ("argmax", "argmin") and node.attrs.get("axis") == -1:
        return replace(node, attrs={**node.attrs, "axis": None})
    return node


def value_of(text: str) -> object:
    """A setting as a bool, None, a number or a tuple of those. Anything else stays text."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("()", "[]"):
        return _scalar(text)
    inner = text[1:-1].strip().removesuffix(",")
    items = tuple(_scalar(item.strip()) for item in inner.split(",")) if inner else ()
    return text if any(isinstance(item, str) for item in items) else items


def _scalar(text: str) -> object:
    if found := _INTEGER.fullmatch(text):
        return int(found[1])
    return float(text) if _FLOAT.fullmatch(text) else _WORDS.get(text.lower(), text)
