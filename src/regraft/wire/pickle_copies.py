"""Put the tensors of a copy back among the containers and plain values of the pickle that they came from."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from regraft.core.errors import RegraftError, some
from regraft.core.weights import Weights
from regraft.wire.pickle_tree import Branch, Child, Dialect, Holder, Leaf, Node, Plain, Tree
from regraft.wire.pickling import Pickle, code_in
from regraft.wire.unpickling import Call, Members
from regraft.wire.weight_files import nested


def refilled(weights: Weights, dialect: Dialect, record: Callable[[str, Any], Any]) -> Pickle:
    """What to pickle. `record(name, given)` makes a tensor's stand-in; `given` is the one that it had, or None."""
    tree, separator = weights.extras_of(Tree, dialect.format), dialect.separator
    firsts = {name: group[0] for group in weights.ties for name in group}
    records: dict[tuple[str, int], Any] = {}

    def shared(name: str, given: Any) -> Any:
        """What was one object stays one."""
        key = firsts.get(name, name), id(given)
        if key not in records:
            records[key] = record(name, given)
        return records[key]

    if tree is None:
        return Pickle(nested(weights, separator, lambda name: shared(name, None)), {})
    _refuse_code(tree)
    aliases: dict[int, Any] = {}

    def leaf(name: str) -> Any:
        given = tree.leaves[name].given if name in tree.leaves else None
        made = shared(name, given)
        if given is not None and made is not given:
            aliases.setdefault(id(given), made)
        return made

    tensors = nested(weights, separator, leaf)
    if isinstance(tree.root, Leaf) and list(tensors) == [tree.root.name]:
        return Pickle(tensors[tree.root.name], aliases)
    return Pickle(_filled(tree.root, tensors, aliases) if isinstance(tree.root, Branch) else tensors, aliases)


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


def _filled(branch: Branch, tensors: dict[Any, Any], aliases: dict[int, Any]) -> Any:
    holders: dict[Holder, dict[Any, Any]] = {"entries": {}, "items": {}, "args": {}, "attributes": {}, "state": {}}
    for key in _in_order(branch, tensors):
        child = branch.children.get(key)
        if child is None:
            holders["entries"][key] = tensors[key]
        else:
            holders[child.holder][child.key] = _value(child, key, tensors, aliases)
    made = _container(branch.value, holders)
    if _is_object_array(branch.given) and branch.given.state[-4]:
        made = _as_object_array(branch.given, made)
    aliases.setdefault(id(branch.given), made)
    return made


def _in_order(branch: Branch, tensors: dict[Any, Any]) -> list[Any]:
    """The tensors come in the order of the result, and everything else where it was among them."""
    ranks = {key: rank for rank, key in enumerate(branch.children)}
    reached, order = -1, {}
    for key in tensors:
        order[key] = reached = max(reached, ranks.get(key, -1))
    order |= {key: rank for key, rank in ranks.items() if key not in order}
    return sorted(order, key=order.__getitem__)


def _value(child: Child, key: str | int, tensors: dict[Any, Any], aliases: dict[int, Any]) -> Any:
    inner = tensors.get(key, {})
    if isinstance(child.node, Plain):
        if key in tensors:
            raise RegraftError(f"a tensor would take the place of the value {child.node.name}", "--drop that value")
        return child.node.given
    return _filled(child.node, inner, aliases) if isinstance(child.node, Branch) and isinstance(inner, dict) else inner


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


def _is_object_array(given: Any) -> bool:
    return isinstance(given, Call) and given.name == "_reconstruct" and given.module.startswith("numpy")


def _as_object_array(given: Call, rows: Any) -> Any:
    """NumPy lists the items of an array of objects in one flat list."""
    shape, items = given.state[-4], rows
    for _ in shape[1:]:
        items = [item for row in items if isinstance(row, list) for item in row]
    if not isinstance(items, list) or len(items) != math.prod(shape):
        return rows
    return replace(given, state=(*given.state[:-1], items))
