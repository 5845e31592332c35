"""The containers and plain values around a pickle's tensors, kept so that a copy can have them too."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from regraft.core.errors import RegraftError, some
from regraft.core.extras import Changes, Extras, Keys, Sections, renamed_keys
from regraft.wire.pickle_text import Describer
from regraft.wire.unpickling import Call

MODULE_VERSIONS = "_metadata"  # the attribute of a state dict in which PyTorch looks up each module's version

Holder = Literal["entries", "items", "args", "attributes", "state"]


@dataclass(frozen=True)
class Dialect:
    """How one family of files uses pickles.

    kind       what `diff` calls its plain values. Only files with the same word have theirs compared.
    format     the writer that keeps them, if any.
    resolve    turns a stand-in into a tensor or a container, one step at a time.
    is_tensor  tells, without decoding it, whether a stand-in may be a tensor.
    """

    kind: str
    format: str
    separator: str
    resolve: Callable[[Any], Any]
    is_tensor: Callable[[Any], bool]


@dataclass(frozen=True, slots=True, eq=False)
class Leaf:
    """A tensor. In every kind of node, `given` is the stand-in from the file."""

    name: str
    given: Any


@dataclass(frozen=True, slots=True, eq=False)
class Plain:
    """A value with no tensor in it."""

    name: str
    given: Any


@dataclass(frozen=True, slots=True, eq=False)
class Module:
    """A whole PyTorch module. A copy holds its state dict."""

    given: Any


class Child(NamedTuple):
    """`key` is as the file has it, and `holder` is the part of the container that has that key."""

    holder: Holder
    key: Any
    node: "Node"

    @property
    def is_content(self) -> bool:
        """The others belong to their container, and stay for as long as it does."""
        return self.holder in ("entries", "items")


@dataclass(frozen=True, slots=True, eq=False)
class Branch:
    """A container or an object with tensors in it. `value` is what `given` resolves to."""

    given: Any
    value: Any
    children: Mapping[str | int, Child]


Node = Leaf | Plain | Module | Branch


@dataclass(frozen=True, eq=False)
class Tree(Extras):
    """`leaves` are the tensors outside modules, and `listed` the ids of all tensors' stand-ins."""

    dialect: Dialect
    root: Node
    leaves: Mapping[str, Leaf]
    nesting: Mapping[str, Keys] = field(default_factory=dict)
    listed: Collection[int] = ()

    @property
    def format(self) -> str:
        return self.dialect.format

    @property
    def summary(self) -> str:
        return f"the plain values ({', '.join(some(names, 5))})" if (names := self.names) else ""

    @property
    def names(self) -> list[str]:
        return [value.name for value in self.plain_values()]

    def plain_values(self) -> list[Plain]:
        return [child.node for _, child in self.walk() if child.is_content and isinstance(child.node, Plain)]

    def modules(self) -> list[tuple[Keys, Module]]:
        return [(keys, child.node) for keys, child in self.walk() if isinstance(child.node, Module)]

    def walk(self) -> Iterator[tuple[Keys, Child]]:
        return _walk((), Child("entries", None, self.root))

    def sections(self) -> Sections:
        describer = self._describer()
        modules = {
            f"setting of the module {self._name(keys)}".strip(): describer.values("", module.given)
            for keys, module in self.modules()
        }
        return {**self.written_sections(), **modules}

    def written_sections(self) -> Sections:
        describer, values = self._describer(), dict[str, str]()
        for keys, (holder, key, node) in self.walk():
            if isinstance(node, Leaf) and (attributes := attributes_of(node.given)):
                values |= describer.values(self._name(keys), attributes)
            elif isinstance(node, Plain) and (holder, key) == ("attributes", MODULE_VERSIONS):
                for path, version in self._telling_versions(keys[:-1], node.given):
                    values |= describer.values(self._name((*keys, path) if path else keys), version)
            elif isinstance(node, Plain):
                values |= describer.values(self._name(keys), node.given)
        return {self.dialect.kind: values}

    def _telling_versions(self, keys: Keys, versions: object) -> Iterator[tuple[str, Any]]:
        """Those without which the tensors of the state dict at `keys` could load differently.

        No version counts as 1, and a normalisation layer's 2 says no more than that it has `num_batches_tracked`.
        """
        entries = _entries_of(versions) or {}
        names = {str(own[-1]) for own in self.nesting.values() if own[:-1] == keys}
        holders = {"", *(name[:at] for name in names for at, letter in enumerate(name) if letter == ".")}
        for path in (path for path in entries if path in holders):
            usual = 2 if f"{path}.num_batches_tracked".removeprefix(".") in names else 1
            if entries[path] != {"version": usual}:
                yield path, entries[path]

    def ported(self, changes: Changes, target: "Tree | None") -> "Tree | None":
        """A recipe's result keeps the values around it only if some tensor has stayed where it was."""
        stayed = any(self.nesting.get(name) == keys for name, keys in changes.nesting.items())
        if changes.remade and not stayed:
            return None
        lead = self._unwrapped(changes)
        root = next((child.node for keys, child in self.walk() if keys == lead), None)
        moved = {self.nesting[old][len(lead) :]: changes.nesting[new] for new, old in changes.origins.items() if old}
        pruning = _Pruning(changes, moved)
        if isinstance(root, Branch):
            root = pruning.branch(root, ())
        root = self._with_renamed(root or Module(None), changes.renamed)
        leaves = {new: self.leaves[old] for new, old in changes.origins.items() if old and old in self.leaves}
        tree = replace(self, root=root, leaves=leaves, nesting=changes.nesting)
        return tree if target is None or tree.names else None

    def _with_renamed(self, root: Node, renamed: Mapping[str, str]) -> Node:
        """`root` with this tree's renamed values in their new places."""
        for keys, (_, _, node) in self.walk() if renamed else ():
            if isinstance(node, Plain) and (new := renamed.get(node.name)):
                root = _grafted(root, renamed_keys(keys, node.name, new) or (new,), Plain(new, node.given))
        return root

    def _unwrapped(self, changes: Changes) -> Keys:
        """The keys of the inner dict that is to be the whole result, as after `--rename 'state_dict.*=*'`."""
        leads = set()
        for new, old in changes.origins.items():
            keys = self.nesting.get(old or "", ())
            if changes.nesting[new] != (new,) or not (old or "").endswith(f"{self.dialect.separator}{new}"):
                return ()
            leads.add(keys[:-1])
        return leads.pop() if len(leads) == 1 else ()

    def _name(self, keys: Keys) -> str:
        return self.dialect.separator.join(map(str, keys))

    def _describer(self) -> Describer:
        containers = {id(child.node.given) for _, child in self.walk() if isinstance(child.node, Branch)}
        return Describer(self.dialect.separator, self.dialect.resolve, {*self.listed, *containers})


def attributes_of(tensor: object) -> Any:
    """What was set on a PyTorch tensor as on any object."""
    carriers = ("_rebuild_parameter_with_state", "_rebuild_from_type", "_rebuild_from_type_v2")
    return tensor.args[-1] if isinstance(tensor, Call) and tensor.name in carriers and tensor.args else None


def _grafted(node: Node | None, keys: Keys, value: Plain) -> Node:
    if node is None and not keys:
        return value
    branch = Branch({}, {}, {}) if node is None or isinstance(node, Module) else node
    if not keys or not isinstance(branch, Branch):
        raise RegraftError(f"the value {value.name} would take the place of another", "choose another name, or drop it")
    old = branch.children.get(keys[0])
    inner = _grafted(old.node if old else None, keys[1:], value)
    child = old._replace(node=inner) if old else Child("entries", keys[0], inner)
    return replace(branch, children={**branch.children, keys[0]: child})


def _entries_of(versions: object) -> dict[Any, Any] | None:
    entries = versions.entries if isinstance(versions, Call) else versions
    return entries if isinstance(entries, dict) else None


def _walk(keys: Keys, child: Child) -> Iterator[tuple[Keys, Child]]:
    yield keys, child
    if isinstance(child.node, Branch):
        for key, inner in child.node.children.items():
            yield from _walk((*keys, key), inner)


class _Pruning:
    """Takes out the values that were dropped or renamed, and the containers that are left empty."""

    def __init__(self, changes: Changes, moved: Mapping[Keys, Keys]) -> None:
        self.gone, self.moved = {*changes.dropped, *changes.renamed}, moved
        self.occupied = {keys[:end] for keys in changes.nesting.values() for end in range(len(keys) + 1)}

    def branch(self, branch: Branch, keys: Keys) -> Branch:
        children = {}
        for key, child in branch.children.items():
            node = child.node
            if isinstance(node, Branch):
                node = self.branch(node, (*keys, key))
            elif isinstance(node, Plain) and (child.holder, key) == ("attributes", MODULE_VERSIONS):
                node = Plain(node.name, self._renamed_versions(node.given, keys))
            if self._stays(child, node, (*keys, key)):
                children[key] = child._replace(node=node)
        return replace(branch, children=children)

    def _stays(self, child: Child, node: Node, keys: Keys) -> bool:
        if isinstance(node, Plain):
            return not child.is_content or node.name not in self.gone
        has_content = isinstance(node, Branch) and any(inner.is_content for inner in node.children.values())
        return keys in self.occupied or has_content

    def _renamed_versions(self, versions: object, keys: Keys) -> Any:
        """The versions are filed under the modules' paths, which change with the names of their tensors."""
        entries = _entries_of(versions)
        if entries is None:
            return versions
        paths: dict[str, str] = {}
        for old, new in self.moved.items():
            if old != new and old and old[:-1] == keys == new[:-1]:
                paths |= _module_paths(str(old[-1]), str(new[-1]))
        renamed = entries | {new: entries[old] for new, old in paths.items() if old in entries}
        return replace(versions, entries=renamed) if isinstance(versions, Call) else renamed


def _module_paths(old: str, new: str) -> Iterator[tuple[str, str]]:
    """The new and the old path of each module that holds a renamed tensor, for as long as the paths end alike."""
    while old and new:
        (old, _, old_step), (new, _, new_step) = old.rpartition("."), new.rpartition(".")
        if old_step != new_step:
            return
        yield new, old
