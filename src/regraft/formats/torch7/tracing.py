"""Run a network's containers on stand-ins, which leaves a flat list of nodes that take and give only tensors.

The file does not say whether the input is a table, or how long. It is first taken for a tensor. When a module needs
more of it, that is noted and the trace begins again. The same goes for what a SplitTable or an unknown module gives.
"""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from regraft.core.dataflow import Node, Ref
from regraft.core.errors import RegraftError
from regraft.core.text import counted
from regraft.formats.torch7.containers import CONTAINERS
from regraft.formats.torch7.memory import Cell, Item, Memory, Row
from regraft.formats.torch7.reading import DEEPEST, MOST_NAMES
from regraft.formats.torch7.serialisation import FUNCTION, Table
from regraft.lower.registry import Lowering, is_built_in

REWRITTEN = "(rewritten in place)"

_VIEWS = re.compile(r"nn\.(Collapse|Contiguous|GradientReversal|Inception|Reshape|Squeeze|Unsqueeze|View|ZeroGrad)")
_HEEDS_INPLACE = re.compile(r"cudnn\..*|nn\.(.*ReLU6?|.*Constant|CAddTable|Clamp|Dropout|ELU|HardTanh|Threshold)")
_REPLACED = ("its forward pass is a stored Lua function, which is never run", "define its class with --plugin FILE.py")
_SPOILT = ("another module has overwritten it in place, through a part of it or by running again",)


class _TooShortError(Exception):
    """A guess has been raised."""


class Trace:
    """`named` are the tensors that the request names. `size_of` gives what a SplitTable node makes, if it can tell."""

    def __init__(
        self, lowerings: Mapping[str, Lowering], named: Sequence[str], size_of: Callable[[Node, Table], int | None]
    ) -> None:
        self._lowerings, self._size_of = lowerings, size_of
        self._lengths: dict[str, int] = {}
        self._asked: dict[str, int] = {}
        self._steps = 0
        for name in named:
            for index in re.finditer(r":([0-9]{1,5})", name):
                table = name[: index.start()]
                self._asked[table] = max(self._asked.get(table, 0), int(index[1]))

    def follow(self, root: Table) -> None:
        while True:
            self.nodes: dict[str, Node] = {}
            self.modules: dict[str, Table] = {}
            self.names: dict[str, Ref] = {}
            self.arguments: dict[Table, list[Cell]] = {}
            self._buffers: dict[Table, Memory] = {}
            try:
                given = self._guessed("input", Ref)
                self.inputs = self._name("input", given)
                self.outputs = self._name("output", self.run(root, "", given))
                return
            except _TooShortError:
                continue

    def run(self, module: Table, path: str, x: Item) -> Item:
        self._step()
        is_container = module.kind in CONTAINERS and not self._is_plugin(module) and not _is_replaced(module)
        y = CONTAINERS[module.kind](self, module, path, x) if is_container else self.leaf(module, path, x)
        if path:
            self._name(path, y)
        return y

    def leaf(self, module: Table, path: str, x: Item, within: Table | None = None) -> Item:
        """A module that computes, or one step of the container that it is `within`."""
        if module.kind not in self._lowerings:
            node, slots = self.add(module, path, self.cells(x)), iter(range(MOST_NAMES))
            return self._guessed(node.name, lambda name: Ref(node.name, next(slots)))
        cells = self._arguments(module, path, x)
        node = self.add(module, path, cells, within)
        ref, memory, self.arguments[module] = Ref(node.name), cells[0].memory, list(map(Cell.fresh, node.inputs))
        if module.kind == "w2nn.InplaceClip01" or (
            module.fields.get("inplace") and _HEEDS_INPLACE.fullmatch(module.kind)
        ):
            memory.write(ref)
            cells[0].ref = cells[0].seen = ref
            return Cell(ref, memory, ref)
        if _VIEWS.fullmatch(module.kind):
            return Cell(ref, memory, memory.latest)
        y = Cell.fresh(ref)
        if module in self._buffers:  # a module has one buffer for its result, however often it is used
            self._buffers[module].write(None)
        self._buffers[module] = y.memory
        return y

    def add(self, module: Table, path: str, cells: Sequence[Cell], within: Table | None = None) -> Node:
        name = path or "output"
        problem = _REPLACED if _is_replaced(module) and not self._is_plugin(module) else ()
        inputs = tuple(map(self._read, cells))
        self.nodes[name] = Node(name, module.kind, inputs, original_op=within.kind if within else "", problem=problem)
        self.modules[name] = module
        return self.nodes[name]

    def split(self, module: Table, path: str, x: Item, within: Table | None = None) -> Row:
        (cell,) = self._arguments(module, path, x)
        node = self.add(module, path, [cell], within)
        size = self._size_of(node, module)
        guess = self._lengths.get(node.name) or len(module.tables("output")) or max(self._asked.values(), default=1)
        self._step(count := size or guess)
        parts = [Cell.fresh(Ref(node.name, slot)) for slot in range(count)]
        for part in parts:
            part.memory.overlap(cell.memory)
        self.nodes[node.name] = replace(self.nodes[node.name], attrs={"count": count})
        return Row([*parts], "" if size else node.name)

    def items(self, module: Table, path: str, x: Item, least: int = 0) -> list[Item]:
        """The members of a table, of which there must be `least`. With no other sign of its length, it has two."""
        if isinstance(x, Row) and len(x.items) >= least:
            return x.items
        if not x.name:
            given = "a tensor" if isinstance(x, Cell) else f"a table of {len(x.items)}"
            wanted = f"a table of {counted(least, 'member')}" if least else "a table"
            raise RegraftError(f"{path or 'output'} ({module.kind}): it needs {wanted}, and is given {given}")
        self._lengths[x.name] = max(least, self._asked.get(x.name, 0)) or 2
        raise _TooShortError

    def cells(self, x: Item) -> list[Cell]:
        return [cell for _, cell in self._members("", x)]

    def _is_plugin(self, module: Table) -> bool:
        return module.kind in self._lowerings and not is_built_in(self._lowerings[module.kind])

    def _arguments(self, module: Table, path: str, x: Item) -> list[Cell]:
        """A function's parameters tell whether its module takes a table."""
        parameters = list(inspect.signature(self._lowerings[module.kind]).parameters.values())[2:]
        takes_any = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        least = sum(each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)
        if isinstance(x, Cell) and (least > 1 or takes_any or (parameters[1:] and x.name in self._asked)):
            self.items(module, path, x, least if least > 1 else 0)
        cells = self.cells(x)
        if len(cells) < max(least, 1) or (len(cells) > len(parameters) and not takes_any):
            raise RegraftError(f"{path or 'output'} ({module.kind}): it cannot take {counted(len(cells), 'tensor')}")
        return cells

    def _guessed(self, name: str, ref_of: Callable[[str], Ref]) -> Item:
        self._step()
        if name not in self._lengths:
            return Cell.fresh(ref_of(name), name)
        return Row([self._guessed(f"{name}:{at + 1}", ref_of) for at in range(self._lengths[name])], name)

    def _members(self, name: str, x: Item) -> Iterator[tuple[str, Cell]]:
        self._step()
        if isinstance(x, Cell):
            yield name, x
        elif name.count(":") > DEEPEST:
            raise RegraftError(f"its results are tables that are nested over {DEEPEST} deep")
        else:
            for at, item in enumerate(x.items, 1):
                yield from self._members(f"{name}:{at}", item)

    def _name(self, name: str, x: Item) -> dict[str, Ref]:
        named = {member: self._read(cell) for member, cell in self._members(name, x)}
        self.names |= named
        return named

    def _read(self, cell: Cell) -> Ref:
        """Its value now, which a module may have changed through another view of its memory."""
        if (latest := cell.memory.latest) != cell.seen:
            name = f"{cell.ref}/rewritten {len(self.nodes)}"
            inputs, problem = ((latest, cell.ref), ()) if latest else ((cell.ref,), _SPOILT)
            self.nodes[name] = Node(name, REWRITTEN, inputs, added=True, problem=problem)
            cell.ref, cell.seen = Ref(name), latest
        return cell.ref

    def _step(self, count: int = 1) -> None:
        self._steps += count
        if self._steps > 4 * MOST_NAMES:
            raise RegraftError(f"following its modules and tables takes over {4 * MOST_NAMES:,} steps")


def _is_replaced(module: Table) -> bool:
    """nn.Copy stores a function that does what the class would."""
    return module.kind != "nn.Copy" and FUNCTION in (module.fields.get("updateOutput"), module.fields.get("forward"))
