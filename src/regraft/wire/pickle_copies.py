"""Put the tensors of a copy back among the containers and plain values of the pickle that they came from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from regraft.core.errors import RegraftError, some
from regraft.core.weights import Weights
from regraft.wire.pickle_tree import Branch, Dialect, Holder, Leaf, Node, Plain, Tree
from regraft.wire.pickling import Aliases, code_in
from regraft.wire.unpickling import Call, Members


def refilled(weights: Weights, dialect: Dialect, record: Callable[[str, object], object]) -> tuple[Any, Aliases]:
    """What to pickle. `record(name, given)` makes a tensor's stand-in; `given` is the one that it had, or None."""
    tree = weights.extras_of(Tree, dialect.format)
    if tree is not None:
        _refuse_code(tree)
    copy = _Copy(weights, tree.leaves if tree else {}, record)
    tensors = _nested(weights, dialect.separator, copy.leaf)
    match tree and tree.root:
        case Leaf(name=name) if list(tensors) == [name]:
            return tensors[name], copy.aliases
        case Branch() as root:
            return copy.branch(root, tensors), copy.aliases
    return tensors, copy.aliases


def _nested(weights: Weights, separator: str, leaf: Callable[[str], Any]) -> dict[Any, Any]:
    """Dicts within dicts that lead to `leaf(name)` for each name, as `weights.nesting` has them.

    A name stays flat where its keys would not be read back as that name, or where one of them is itself a tensor's.
    """
    paths = {name: weights.nesting.get(name, (name,)) for name in weights}
    paths = {name: keys if separator.join(map(str, keys)) == name else (name,) for name, keys in paths.items()}
    taken = {separator.join(map(str, keys[:end])) for keys in paths.values() for end in range(1, len(keys))}
    clashes = taken & paths.keys()
    root: dict[Any, Any] = {}
    for name, keys in paths.items():
        if clashes and any(separator.join(map(str, keys[:end])) in clashes for end in range(1, len(keys))):
            keys = (name,)
        level = root
        for key in keys[:-1]:
            level = level.setdefault(key, {})
        level[keys[-1]] = leaf(name)
    return root


class _Copy:
    """Makes the copy's stand-ins. `aliases` has, by the id of each of the source's, the one that takes its place."""

    def __init__(self, weights: Weights, leaves: Mapping[str, Leaf], record: Callable[[str, object], object]) -> None:
        self._leaves, self._record, self._firsts = leaves, record, weights.first_names
        self._records: dict[tuple[str, int], object] = {}
        self.aliases: dict[int, object] = {}

    def leaf(self, name: str) -> object:
        """What was one object stays one."""
        given = self._leaves[name].given if name in self._leaves else None
        key = self._firsts.get(name, name), id(given)
        if key not in self._records:
            self._records[key] = self._record(name, given)
        if given is not None and self._records[key] is not given:
            self.aliases.setdefault(id(given), self._records[key])
        return self._records[key]

    def branch(self, branch: Branch, tensors: dict[Any, Any]) -> object:
        holders: dict[Holder, dict[Any, Any]] = {"entries": {}, "items": {}, "args": {}, "attributes": {}, "state": {}}
        for key in _in_order(branch, tensors):
            child = branch.children.get(key)
            if child is None:
                holders["entries"][key] = tensors[key]
            else:
                holders[child.holder][child.key] = self._child(child.node, key, tensors)
        made = _container(branch.value, holders)
        if _is_object_array(branch.given) and branch.given.state[-4]:
            made = _as_object_array(branch.given, made)
        self.aliases.setdefault(id(branch.given), made)
        return made

    def _child(self, node: Node, key: str | int, tensors: dict[Any, Any]) -> object:
        inner = tensors.get(key, {})
        if isinstance(node, Plain):
            if key in tensors:
                raise RegraftError(f"a tensor would take the place of the value {node.name}", "--drop that value")
            return node.given
        return self.branch(node, inner) if isinstance(node, Branch) and isinstance(inner, dict) else inner


def _refuse_code(tree: Tree) -> None:
    """A copy would pass on a pickle that runs a program when it is loaded."""
    nodes = list(tree.walk())
    rebuilt = {id(child.node.given) for _, child in nodes if not isinstance(child.node, Plain)}
    found = []
    for keys, child in nodes:
        if name := code_in([child.key, _copied_part(child.node)], rebuilt):
            found.append(f"{tree.dialect.separator.join(map(str, keys))} calls {name}")
    if found:
        raise RegraftError("loading the copy would run code", *some(found), "leave these out with --drop NAME")


def _copied_part(node: Node) -> Any:
    match node:
        case Plain():
            return node.given
        case Branch(value=Call(function=function)):
            return function
        case Leaf(given=Call(args=(_, *settings))):
            return settings
    return None


def _in_order(branch: Branch, tensors: dict[Any, Any]) -> list[Any]:
    """The tensors come in the order of the result, and everything else where it was among them."""
    ranks = {key: rank for rank, key in enumerate(branch.children)}
    reached, order = -1, {}
    for key in tensors:
        order[key] = reached = max(reached, ranks.get(key, -1))
    order |= {key: rank for key, rank in ranks.items() if key not in order}
    return sorted(order, key=order.__getitem__)


def _container(old: Any, holders: dict[Holder, dict[Any, Any]]) -> Any:
    """A list keeps its positions, with None where a tensor was dropped. With new names in it, it becomes a dict."""
    entries, items, args, attributes, state = holders.values()
    if isinstance(old, dict):
        return entries
    if isinstance(old, list | tuple):
        listed = [items.get(index) for index in range(len(old))]
        if entries:
            return items | entries
        return Members(listed, old.kind) if isinstance(old, Members) else type(old)(listed)
    if not old.entries and old.name != "OrderedDict":
        entries, attributes = {}, attributes | entries
    mirrored = {key: entries[key] for key in old.state if key in entries} if isinstance(old.state, dict) else {}
    return replace(
        old,
        args=() if old.name == "OrderedDict" else tuple(args.get(index) for index in range(len(old.args))),
        state=state.get(None, mirrored | attributes or None),
        entries=entries,
        items=[items.get(index) for index in range(len(old.items))],
    )


def _is_object_array(given: object) -> bool:
    return isinstance(given, Call) and given.name == "_reconstruct" and given.module.startswith("numpy")


def _as_object_array(given: Call, rows: Any) -> Any:
    """NumPy lists the items of an array of objects in one flat list."""
    shape, items = given.state[-4], rows
    for _ in shape[1:]:
        items = [item for row in items if isinstance(row, list) for item in row]
    if not isinstance(items, list) or len(items) != math.prod(shape):
        return rows
    return replace(given, state=(*given.state[:-1], items))
