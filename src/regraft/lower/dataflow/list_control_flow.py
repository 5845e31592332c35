"""Conditions and loops whose values may be lists.

ONNX passes only tensors, so a list is first given a form that holds on every path, and then taken apart. A list that a
loop only writes, once an iteration, is not carried at all: its items become a stacked output of the loop, since a
carried tensor would be copied whole in every iteration.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.graph import control_flow
from regraft.graph.builder import Builder
from regraft.graph.common import Value, made_by
from regraft.graph.type_inference import Misfit
from regraft.lower.dataflow.schedule import Write
from regraft.lower.dataflow.tensor_lists import Blank, Dense, Item, Ragged, TensorList, length, shared, uncast

Branch = Callable[[], Sequence[Item]]


@dataclass(frozen=True)
class Form:
    """How a list is held, and the shape of its items."""

    kind: type[TensorList]
    item: Shape = ()

    @classmethod
    def of(cls, g: Builder, value: Item) -> "Form | None":
        if isinstance(value, Dense):
            return cls(Dense, g.shape(value.data)[1:])
        if isinstance(value, Ragged):
            return cls(Ragged, value.common)
        return cls(Blank) if isinstance(value, Blank) else None


def cond(g: Builder, predicate: Value, then: Branch, otherwise: Branch) -> list[Item]:
    if (known := g.known(predicate)) is not None:
        return list((then if known.item() else otherwise)())
    try:
        return _both_branches(g, predicate, then, otherwise)
    except RegraftError as error:
        if not _is_misfit(error):
            raise
    # A branch may be there for inputs of other shapes. As in the source, it is an error only to take it.
    yes, no = _attempt(g, then), _attempt(g, otherwise)
    if isinstance(yes, RegraftError):
        if isinstance(no, RegraftError):
            raise RegraftError(*yes.args) from None
        then = partial(_failing, g, predicate, yes, no)
    elif isinstance(no, RegraftError):
        otherwise = partial(_failing, g, predicate, no, yes)
    return _both_branches(g, predicate, then, otherwise)


def _is_misfit(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, Misfit) or _is_misfit(error.__cause__))


def _attempt(g: Builder, branch: Branch) -> Sequence[Item] | RegraftError:
    made: list[Item] = []

    def build() -> list[Value]:
        made.extend(branch())
        return []

    try:
        g.subgraph([], build)
    except RegraftError as error:
        if not _is_misfit(error):
            raise
        return error
    return made


def _failing(g: Builder, predicate: Value, why: RegraftError, like: Sequence[Item]) -> list[Item]:
    """Results that read past the end of a tensor. The runtime's message then shows the node's name, which is `why`."""
    if not all(isinstance(value, Value) and value.shape is not None for value in like):
        raise why
    with g.layer(why.args[0], "Assert"):
        past = g.op("Add", g.op("Reshape", g.cast(predicate, np.int64), []), 1)
        broken = g.op("Gather", g.constant([0.0]), past)
    shapes = [[1 if size is None else size for size in g.shape(value)] for value in _parts(like)]
    return [g.op("Expand", g.cast(broken, g.dtype(x)), shape) for x, shape in zip(_parts(like), shapes, strict=True)]


def _both_branches(g: Builder, predicate: Value, then: Branch, otherwise: Branch) -> list[Item]:
    built: list[Sequence[Item]] = []

    def plain(branch: Branch) -> list[Value]:
        built.append(branch())
        return [value for value in built[-1] if isinstance(value, Value)]

    results = control_flow.cond(g, predicate, partial(plain, then), partial(plain, otherwise))
    forms = [_join(Form.of(g, a), Form.of(g, b)) for a, b in zip(*built, strict=True)]
    if not any(forms):  # what both branches only hand on needs no If
        return [a if a is b else result for a, b, result in zip(*built, results, strict=True)]

    def parts(branch: Branch) -> list[Value]:
        built.append(_formed(g, branch(), forms))
        return _parts(built[-1])

    results = control_flow.cond(g, predicate, partial(parts, then), partial(parts, otherwise))
    # A blank list's declared shape may have been computed inside the branch.
    return [replace(x, element=None) if isinstance(x, Blank) else x for x in _assembled(built[-1], iter(results))]


def loop(
    g: Builder,
    start: Sequence[Item],
    condition: Callable[[Sequence[Item]], Value],
    body: Callable[[Sequence[Item]], Sequence[Item]],
    collected: Sequence[tuple[Item, Write]],
) -> list[Item]:
    """`body` gives the next values, then a position and an item for each of `collected`, whose lists end the result."""
    forms = _settled_forms(g, start, body)
    first = _formed(g, start, forms)
    iteration = _Iteration(g, _parts(first))

    def step(values: list[Value]) -> list[Value]:
        before = _assembled(first, iter(values))
        made = body(before)
        after = _parts(_formed(g, made[: len(start)], forms))
        written = _parts(made[len(start) :])
        iteration.observe(values, after, condition(before) if collected else None, written[::2])
        indexed = zip(collected, written[::2], iteration.positions, strict=True)
        return [*after, *written[1::2], *(x for (_, write), x, at in indexed if write.position and at is None)]

    results = iter(control_flow.loop(g, iteration.start, lambda xs: condition(_assembled(first, iter(xs))), step))
    final = _assembled(first, results)
    stacks = list(results)
    if not stacks:
        return [*final, *(items for items, _ in collected)]
    indices = iter(stacks[len(collected) :])
    for (items, write), rows, position in zip(collected, stacks, iteration.positions, strict=False):
        if not isinstance(items, TensorList):
            raise RegraftError("an item is written to something that is not a list")
        g.declare(rows, (iteration.count, *g.shape(rows)[1:]))
        items = replace(items, grows=items.grows or write.grows)
        final.append(_append(g, items, rows) if write.position is None else _fill(g, items, rows, position, indices))
    return final


class _Iteration:
    """What one iteration of a loop shows about all of them.

    count     how many there are, if that is known.
    positions for each collected list, where iteration k writes: (first, step) for first + k * step, or None.
    """

    def __init__(self, g: Builder, start: list[Value]) -> None:
        self.g, self.start = g, start
        self.count: int | None = None
        self.positions: list[tuple[int, int] | None] = []
        self._counters: dict[Value, int] = {}

    def observe(self, before: list[Value], after: list[Value], going: Value | None, indices: list[Value]) -> None:
        firsts = map(self._integer, self.start)
        self._counters = {
            x: first
            for x, y, first in zip(before, after, firsts, strict=True)
            if first is not None and (terms := _operands(y, "Add")) and terms[0] is x and self._integer(terms[1]) == 1
        }
        self.count = None if going is None else self._count(going)
        self.positions = [self._position(uncast(index)) for index in indices]

    def _position(self, index: Value) -> tuple[int, int] | None:
        if index in self._counters:
            return self._counters[index], 1
        return None if (fixed := self._integer(index)) is None else (fixed, 0)

    def _count(self, going: Value) -> int | None:
        if terms := _operands(going, "And"):
            counts = [count for count in map(self._count, terms) if count is not None]
            return min(counts) if len(counts) == len(terms) else None
        terms = _operands(going, "Less")
        if terms and terms[0] in self._counters and (limit := self._integer(terms[1])) is not None:
            return max(0, limit - self._counters[terms[0]])
        return None

    def _integer(self, x: Value) -> int | None:
        known = self.g.known(x) if x.shape is not None and not len(x.shape) and self.g.dtype(x).kind == "i" else None
        return None if known is None else int(known)


def _operands(x: Value, op: str) -> list[Value]:
    return [y for y in node.inputs if y is not None] if (node := made_by(x, op)) else []


def _fill(
    g: Builder, items: TensorList, rows: Value, position: tuple[int, int] | None, stacked: Iterator[Value]
) -> TensorList:
    count = length(g, rows)
    if position == (0, 1):
        return items.with_first(g, rows, count)
    if position is not None and position[1] == 1:
        return items.scatter(g, g.op("Range", position[0], g.op("Add", count, position[0]), 1), rows)
    if position is not None:
        last = g.op("Slice", rows, [-1], [np.iinfo(np.int64).max], [0])
        if position[0] == 0:
            return items.with_first(g, last, length(g, last))
        return items.scatter(g, g.op("Expand", [position[0]], g.ints([length(g, last)])), last)
    # A place may be written twice. Giving each of its writes the last one's item makes their order not matter.
    indices = g.cast(next(stacked), np.int64)
    places = g.op("Add", g.op("ReduceMax", g.ints([-1, indices])), 1)
    numbers = g.op("Range", 0, count, 1)
    latest = g.op("ScatterElements", g.op("Expand", [0], places), indices, numbers, reduction="max")
    return items.scatter(g, indices, g.op("Gather", rows, g.op("Gather", latest, indices)))


def _append(g: Builder, items: TensorList, rows: Value) -> TensorList:
    if g.known(items.size) == 0:
        return replace(Dense.of(g, rows), grows=items.grows)
    indices = g.op("Range", items.size, g.op("Add", items.size, length(g, rows)), 1)
    return replace(replace(items, grows=True).scatter(g, indices, rows), grows=items.grows)


def _settled_forms(
    g: Builder, start: Sequence[Item], body: Callable[[Sequence[Item]], Sequence[Item]]
) -> list[Form | None]:
    """Try the body until it leaves each list in the form that it got."""
    forms = [Form.of(g, value) for value in start]
    while any(forms):
        first, seen = _formed(g, start, forms), list(forms)

        def step(values: list[Value], first: list[Item] = first, seen: list[Form | None] = seen) -> list[Value]:
            after = body(_assembled(first, iter(values)))[: len(start)]
            seen[:] = [_join(form, Form.of(g, value)) for form, value in zip(seen, after, strict=True)]
            fit = [type(a) is type(b) for a, b in zip(first, after, strict=True)]
            kept = _assembled(first, iter(values))
            return _parts(b if fits else a for a, b, fits in zip(kept, after, fit, strict=True))

        control_flow.loop(g, _parts(first), lambda values: g.constant(True), step)
        if seen == forms:
            break
        forms = seen
    return forms


def _join(a: Form | None, b: Form | None) -> Form | None:
    if a is None or b is None:
        if a or b:
            raise RegraftError("a value is a list on one path and a tensor on the other")
        return None
    if Blank in (a.kind, b.kind):
        return b if a.kind is Blank else a
    return Form(Dense if a.kind is b.kind is Dense else Ragged, shared(a.item, b.item))


def _formed(g: Builder, values: Iterable[Item], forms: Sequence[Form | None]) -> list[Item]:
    def formed(value: Item, form: Form | None) -> Item:
        if isinstance(value, Value) or form is None or form.kind is Blank:
            return value
        if form.kind is Dense:
            return value.as_dense(g, form.item)
        return replace(value.as_ragged(g, form.item), common=form.item)

    return [formed(value, form) for value, form in zip(values, forms, strict=True)]


_PARTS: dict[type, tuple[str, ...]] = {Blank: ("size",), Dense: ("size", "data"), Ragged: ("size", "flat", "shapes")}


def _parts(values: Iterable[Item]) -> list[Value]:
    return [
        part
        for value in values
        for part in ([value] if isinstance(value, Value) else [getattr(value, name) for name in _PARTS[type(value)]])
    ]


def _assembled(like: Iterable[Item], parts: Iterator[Value]) -> list[Item]:
    return [
        next(parts)
        if isinstance(value, Value)
        else replace(value, **{name: next(parts) for name in _PARTS[type(value)]})  # type: ignore[arg-type]
        for value in like
    ]
