"""A loop that runs one cell over a sequence."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from regraft.formats.torch_source.counting import copied, counters_and_limits
from regraft.formats.torch_source.idioms.patterns import match
from regraft.formats.torch_source.recurrences.cells import Cell, CellFinder
from regraft.graph.builder import Builder
from regraft.graph.common import Value, argument_of, is_read, layer_of, made_by, shape_of


@dataclass(frozen=True)
class _Update:
    """A result of the body. With `lengths`, it is `new` until a sequence has ended, and `otherwise` after that."""

    new: Value
    lengths: Value | None = None
    otherwise: Value | None = None


def as_layer(
    finder: CellFinder, g: Builder, node: ir.Node, trips: Value | None, first: Value, *start: Value
) -> list[Value] | None:
    body = node.attributes["body"].as_graph()
    counters, limits = counters_and_limits(finder, body, first, start) if trips is None else (set(), [])
    clocks = {body.inputs[2 + k] for k in counters}
    updates = [_update(finder, body, y, clocks) for y in body.outputs[1:]]
    for cell, places in _carried_cells(finder, body, updates) if counters else ():
        h, others = updates[places[0]], set(range(len(updates))) - {*counters, *places}
        fits = (n >= len(start) and _is_output(finder, updates[n], h) for n in others if is_read(node.outputs[n]))
        if (sequence := _sequence(body, cell.x, clocks)) is not None and all(fits):
            xs, steps = _time_first(g, *sequence), _least(g, limits)
            ys, *last = _run(finder, g, layer_of(node).name, cell, xs, [start[n] for n in places], h.lengths, steps)
            results = dict(zip(places, last, strict=True)) | {n: g.cast(steps, g.dtype(start[n])) for n in counters}
            return [results.get(n, ys) for n in range(len(updates))]
    return None


def padded_again(
    finder: CellFinder, g: Builder, node: ir.Node, x: Value, pads: Value, *rest: Value | None
) -> list[Value] | None:
    """`dynamic_rnn` stops after the longest sequence and pads its outputs with zeros, which the layer gives anyway."""
    whole, amounts = finder.uncut.get(x), finder.partly_known(pads)
    if whole is None or amounts is None or any(rest) or node.attributes.get_string("mode", "constant") != "constant":
        return None
    only_at_end = [n for n, amount in enumerate(amounts) if amount != 0] == [3]
    steps = (shape_of(node.outputs[0]) or (None,))[0]
    return [whole] if only_at_end and steps is not None and steps == g.shape(whole)[0] else None


def _carried_cells(finder: CellFinder, body: ir.Graph, updates: Sequence[_Update]) -> Iterator[tuple[Cell, list[int]]]:
    """Each cell whose states go on to the next step, and all end together. With it come their places in the loop."""
    carried = list(body.inputs[2:])
    for h in updates[: len(carried)]:
        for cell in finder.cells(h.new):
            places = [carried.index(state) for state in cell.before if state in carried]
            pairs = zip(cell.before, cell.after, strict=True)
            if [updates[n] for n in places] == [_Update(new, h.lengths, h.lengths and old) for old, new in pairs]:
                yield cell, places


def _update(finder: CellFinder, body: ir.Graph, result: Value, clocks: Collection[Value]) -> _Update:
    """`dynamic_rnn` keeps the states of a sequence that has ended."""
    ended = ("=", "ended", ("Unsqueeze", ("GreaterOrEqual", "step", "lengths")))
    found = match(finder, ("Where", ended, "otherwise", "new"), copied(result))
    if found is None or not _is_clock(found["step"], clocks) or not _is_outside(body, found["lengths"]):
        return _Update(copied(result))
    axes = finder.known(node.inputs[1]) if (node := found["ended"].producer()) else None
    is_column = len(shape_of(found["lengths"]) or ()) == 1 and axes is not None and axes.tolist() in ([1], [-1])
    return _Update(found["new"], found["lengths"], found["otherwise"]) if is_column else _Update(copied(result))


def _is_clock(value: Value | None, clocks: Collection[Value]) -> bool:
    return value in clocks or argument_of(value, "Cast") in clocks


def _is_outside(body: ir.Graph, value: Value) -> bool:
    return value.const_value is not None or value.graph is not body


def _sequence(body: ir.Graph, x: Value, clocks: Collection[Value]) -> tuple[Value, int] | None:
    """The tensor that `x` is one step of, and its axis of time."""
    node = made_by(x, "Gather")
    if node is None or (xs := node.inputs[0]) is None or not _is_clock(node.inputs[1], clocks):
        return None
    axis = node.attributes.get_int("axis", 0)
    return (xs, axis) if _is_outside(body, xs) and len(shape_of(xs) or ()) == 3 and axis in (0, 1) else None


def _is_output(finder: CellFinder, item: _Update, h: _Update) -> bool:
    """The layer's outputs are h, and zeros after a sequence has ended."""
    is_zero = item.otherwise is None or finder.is_filled(item.otherwise, 0)
    return (item.new, item.lengths) == (h.new, h.lengths) and is_zero


def _time_first(g: Builder, xs: Value, axis: int) -> Value:
    return g.transpose(xs, [1, 0, 2]) if axis else xs


def _least(g: Builder, limits: Sequence[Value]) -> Value:
    return functools.reduce(lambda a, b: g.op("Min", a, b), (g.cast(limit, np.int64) for limit in limits))


def _first_steps(g: Builder, xs: Value, steps: Value) -> Value:
    is_whole = (known := g.known(steps)) is not None and known.item() == g.shape(xs)[0]
    return xs if is_whole else g.op("Slice", xs, [0], g.ints([g.op("Max", steps, 0)]), [0])


def _run(
    finder: CellFinder,
    g: Builder,
    name: str,
    cell: Cell,
    xs: Value,
    start: Sequence[Value],
    lengths: Value | None,
    steps: Value,
) -> list[Value]:
    """The outputs and the last states. The op ends an empty sequence with zeros, and the loop with its first states.

    With `lengths` the layer is given every step, since `torch.export` cannot follow it over a computed number of them.
    """
    ends = lengths and g.cast(g.op("Min", g.op("Max", g.cast(lengths, np.int64), 0), steps), np.int32)
    ys, *states = finder.layer(g, cell, name, xs if ends else _first_steps(g, xs, steps), start, ends)
    ys = g.op("Squeeze", ys, [1])
    results = [_first_steps(g, ys, steps) if ends else ys]
    if results[0] is not ys:
        finder.uncut[results[0]] = ys
    for first, state in zip(start, states, strict=True):
        last = g.op("Squeeze", state, [0])
        if ends is not None and not finder.is_filled(first, 0):
            last = g.op("Where", g.op("Unsqueeze", g.op("Greater", ends, 0), [1]), last, first)
        results.append(last)
    return results
