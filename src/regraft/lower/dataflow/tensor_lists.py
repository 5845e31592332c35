"""TensorArrays and TensorLists, as plain tensors. No ONNX sequence is made, so every writer can write them.

A list is a value: writing gives a new one. It has one of three forms.

    Blank   nothing is written yet, so the items' shape may be unknown.
    Dense   the items have one shape, and are the rows of one tensor. An item that was never written is zeros.
    Ragged  the items' shapes may differ. Their elements lie end to end, beside a matrix of their shapes.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from regraft.core.dtypes import DType
from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.graph.builder import Builder
from regraft.graph.common import Value, argument_of, made_by
from regraft.ops.slicing import END


@dataclass(frozen=True)
class TensorList(ABC):
    """`size` and all indices are int64 scalars. `grows` says that a write past the end makes the list longer."""

    size: Value
    grows: bool

    @abstractmethod
    def read(self, g: Builder, index: Value) -> Value: ...

    @abstractmethod
    def write(self, g: Builder, index: Value, item: Value, uniform: bool) -> "TensorList":
        """`uniform` promises that all the items will have one shape."""

    @abstractmethod
    def stack(self, g: Builder) -> Value: ...

    @abstractmethod
    def resized(self, g: Builder, size: Value) -> "TensorList": ...

    def concat(self, g: Builder) -> tuple[Value, Value]:
        """The items joined along their first axis, and the length of each."""
        data = self.stack(g)
        count, length, *rest = g.sizes(data)
        total = g.op("Mul", g.ints([count]), g.ints([length]))
        joined = g.op("Reshape", data, g.ints([total, *rest]), allowzero=1)
        return g.declare(joined, (None, *g.shape(data)[2:])), g.op("Expand", g.ints([length]), g.ints([count]))

    def gather(self, g: Builder, indices: Value) -> Value:
        data, count = self.stack(g), _counts_up_to(g, indices)
        if count is None:
            return g.op("Gather", data, indices)
        return data if same_size(g, count, self.size) else g.op("Slice", data, [0], g.ints([count]), [0])

    def scatter(self, g: Builder, indices: Value, rows: Value) -> "Dense":
        """Write `rows[k]` at `indices[k]`."""
        if (count := _counts_up_to(g, indices)) is not None:
            return self.with_first(g, rows, count)
        last = g.op("ReduceMax", g.ints([-1, indices]), keepdims=0)
        return self.as_dense(g, g.shape(rows)[1:]).put(g, indices, rows, last)

    def with_first(self, g: Builder, rows: Value, count: Value) -> "Dense":
        """Write the `count` rows at the start."""
        size = g.op("Max", self.size, count) if self.grows else self.size
        if same_size(g, size, count):
            return Dense(size, self.grows, rows)
        if isinstance(self, Blank):
            return Dense(size, self.grows, _lengthened(g, rows, size))
        kept = g.op("Slice", self.as_dense(g, g.shape(rows)[1:]).fitted(g, rows), g.ints([count]), [END], [0])
        return Dense(size, self.grows, _declared(g, g.op("Concat", rows, kept, axis=0), size))

    def as_dense(self, g: Builder, like: Shape) -> "Dense":
        """`like` is the shape of an item that will be written."""
        return Dense(self.size, self.grows, self.stack(g))

    def as_ragged(self, g: Builder, like: Shape) -> "Ragged":
        data = self.stack(g)
        shapes = g.op("Expand", g.op("Shape", data, start=1), g.ints([self.size, g.rank(data) - 1]))
        return Ragged(self.size, self.grows, g.op("Reshape", data, [-1]), shapes, g.shape(data)[1:])

    def size_after(self, g: Builder, index: Value) -> Value:
        return g.op("Max", self.size, g.op("Add", index, 1)) if self.grows else self.size


Item = Value | TensorList


@dataclass(frozen=True)
class Blank(TensorList):
    """`element` is the declared shape of an item, as a vector with -1 for an unknown size. None if even its rank is."""

    dtype: DType
    element: Value | None

    def declared(self, g: Builder) -> Shape | None:
        sizes = None if self.element is None else g.known_sizes(self.element)
        return None if sizes is None else tuple(n if type(n) is int and n >= 0 else None for n in sizes)

    def read(self, g: Builder, index: Value) -> Value:
        return g.op("Gather", self.stack(g), index)

    def write(self, g: Builder, index: Value, item: Value, uniform: bool) -> TensorList:
        declared, like = self.declared(g), g.shape(item)
        if uniform or not like or (declared is not None and None not in declared):
            return self.as_dense(g, like).write(g, index, item, uniform=True)
        return self.as_ragged(g, like).write(g, index, item, uniform)

    def stack(self, g: Builder) -> Value:
        declared = self.declared(g)
        if self.element is None or declared is None or (None in declared and g.known(self.element) is not None):
            raise RegraftError("nothing was written to the list, and the shape of its items is unknown")
        return self.as_dense(g, declared).data

    def resized(self, g: Builder, size: Value) -> "Blank":
        return replace(self, size=size)

    def as_dense(self, g: Builder, like: Shape) -> "Dense":
        """A size that nothing tells yet starts as 0, and the first write widens it."""
        told = self.element if len(self.declared(g) or ()) == len(like) else None
        sizes = [
            n if n is not None else 0 if told is None else g.op("Max", g.op("Gather", told, axis), 0)
            for axis, n in enumerate(like)
        ]
        return Dense(self.size, self.grows, _zeros(g, [self.size, *sizes], self.dtype))

    def as_ragged(self, g: Builder, like: Shape) -> "Ragged":
        shapes = _zeros(g, [self.size, len(like)], np.dtype(np.int64))
        return Ragged(self.size, self.grows, g.constant(np.zeros(0, self.dtype)), shapes, like)


@dataclass(frozen=True)
class Dense(TensorList):
    data: Value

    @classmethod
    def of(cls, g: Builder, rows: Value) -> "Dense":
        return cls(length(g, rows), False, rows)

    def read(self, g: Builder, index: Value) -> Value:
        return g.op("Gather", self.data, index)

    def write(self, g: Builder, index: Value, item: Value, uniform: bool) -> TensorList:
        like = g.shape(item)
        if uniform or (None not in like and like == g.shape(self.data)[1:]):
            return self.put(g, g.ints([index]), g.op("Unsqueeze", item, [0]), index)
        return self.as_ragged(g, like).write(g, index, item, uniform)

    def put(self, g: Builder, indices: Value, rows: Value, last: Value) -> "Dense":
        size = self.size_after(g, last)
        data = self.fitted(g, rows) if size is self.size else _lengthened(g, self.fitted(g, rows), size)
        return Dense(size, self.grows, g.op("ScatterND", data, g.op("Unsqueeze", indices, [1]), rows))

    def fitted(self, g: Builder, rows: Value) -> Value:
        """The data, with any size that is still 0 widened to that of the items in `rows`."""
        shape = g.shape(rows)[1:]
        if None not in shape and shape == g.shape(self.data)[1:]:
            return self.data
        more = g.op("Where", g.op("Equal", g.op("Shape", self.data, start=1), 0), g.op("Shape", rows, start=1), 0)
        wider = g.op("Pad", self.data, g.ints([*[0] * (g.rank(rows) + 1), more]))
        return g.declare(wider, (g.shape(self.data)[0], *shape))

    def stack(self, g: Builder) -> Value:
        return self.data

    def resized(self, g: Builder, size: Value) -> "Dense":
        kept = g.op("Slice", self.data, [0], g.ints([size]), [0])
        return Dense(size, self.grows, _lengthened(g, kept, size))


@dataclass(frozen=True)
class Ragged(TensorList):
    """`common` has the sizes that all items share. An item that was never written is empty."""

    flat: Value
    shapes: Value
    common: Shape

    @classmethod
    def split(cls, g: Builder, x: Value, lengths: Value) -> "Ragged":
        """The pieces of `x` along its first axis."""
        count = length(g, lengths)
        rest = g.op("Expand", g.op("Shape", x, start=1), g.ints([count, g.rank(x) - 1]))
        shapes = g.op("Concat", g.op("Unsqueeze", lengths, [1]), rest, axis=1)
        return cls(count, False, g.op("Reshape", x, [-1]), shapes, (None, *g.shape(x)[1:]))

    def read(self, g: Builder, index: Value) -> Value:
        start, end = self._offset(g, index), self._offset(g, g.op("Add", index, 1))
        item = g.op("Reshape", g.op("Slice", self.flat, start, end), g.op("Gather", self.shapes, index), allowzero=1)
        return g.declare(item, self.common)

    def write(self, g: Builder, index: Value, item: Value, uniform: bool) -> "Ragged":
        common, size = shared(self.common, g.shape(item)), self.size_after(g, index)
        before = g.op("Slice", self.flat, [0], self._offset(g, index))
        after = g.op("Slice", self.flat, self._offset(g, g.op("Add", index, 1)), [END])
        flat = g.op("Concat", before, g.op("Reshape", item, [-1]), after, axis=0)
        shapes = self.shapes if size is self.size else _lengthened(g, self.shapes, size)
        return Ragged(size, self.grows, flat, g.op("ScatterND", shapes, g.ints([index]), g.op("Shape", item)), common)

    def stack(self, g: Builder) -> Value:
        return self._reshaped(g, [self.size], self._largest(g, 0), (None, *self.common))

    def concat(self, g: Builder) -> tuple[Value, Value]:
        lengths = g.op("Gather", self.shapes, 0, axis=1)
        return self._reshaped(g, [g.op("ReduceSum", lengths)], self._largest(g, 1), (None, *self.common[1:])), lengths

    def resized(self, g: Builder, size: Value) -> "Ragged":
        shapes = _lengthened(g, g.op("Slice", self.shapes, [0], g.ints([size]), [0]), size)
        return Ragged(size, self.grows, g.op("Slice", self.flat, [0], self._offset(g, size)), shapes, self.common)

    def as_ragged(self, g: Builder, like: Shape) -> "Ragged":
        return self

    def _offset(self, g: Builder, index: Value) -> Value:
        counts = g.op("ReduceProd", g.op("Slice", self.shapes, [0], g.ints([index]), [0]), [1], keepdims=0)
        return g.op("ReduceSum", counts)

    def _largest(self, g: Builder, first: int) -> list[int | Value]:
        columns = (g.ints([0, g.op("Gather", self.shapes, axis, axis=1)]) for axis in range(len(self.common)))
        return [g.op("ReduceMax", x) if n is None else n for n, x in zip(self.common, columns, strict=True)][first:]

    def _reshaped(self, g: Builder, first: list[Value], rest: list[int | Value], shape: Shape) -> Value:
        return g.declare(g.op("Reshape", self.flat, g.ints([*first, *rest]), allowzero=1), shape)


def shared(a: Shape, b: Shape) -> Shape:
    if len(a) != len(b):
        raise RegraftError("a list whose items differ in rank is not supported")
    return tuple(x if x == y else None for x, y in zip(a, b, strict=True))


def length(g: Builder, rows: Value) -> Value:
    size = g.size(rows, 0)
    return size if isinstance(size, Value) else g.constant(size)


def same_size(g: Builder, a: Value, b: Value) -> bool:
    """Whether two integer scalars are certain to be equal."""
    if uncast(a) is uncast(b):
        return True
    x, y = (None if (sizes := g.known_sizes(value)) is None else sizes.item() for value in (a, b))
    return x is not None and getattr(x, "value", x) is not None and type(x) is type(y) and bool(x == y)


def uncast(x: Value) -> Value:
    """The integer that `x` is a wider or narrower copy of."""
    while (source := argument_of(x, "Cast")) is not None and Builder.dtype(source).name in ("int32", "int64"):
        x = source
    return x


def _counts_up_to(g: Builder, indices: Value) -> Value | None:
    """n, if the indices are 0, 1, ..., n - 1."""
    if (known := g.known(indices)) is not None:
        return g.constant(known.size) if np.array_equal(known, np.arange(known.size)) else None
    if (node := made_by(uncast(indices), "Range")) is None:
        return None
    start, limit, step = (x for x in node.inputs if x is not None)
    return g.cast(limit, np.int64) if g.known(start) == 0 and g.known(step) == 1 else None


def _zeros(g: Builder, sizes: Sequence[int | Value], dtype: DType) -> Value:
    return g.op("ConstantOfShape", g.ints(sizes), value=np.zeros(1, dtype))


def _lengthened(g: Builder, rows: Value, size: Value) -> Value:
    """Add rows of zeros, up to `size`."""
    if same_size(g, size, length(g, rows)):
        return rows
    rest = [0] * (g.rank(rows) - 1)
    longer = g.op("Pad", rows, g.ints([0, *rest, g.op("Sub", size, length(g, rows)), *rest]))
    return _declared(g, longer, size)


def _declared(g: Builder, rows: Value, size: Value) -> Value:
    known = g.known(size)
    return g.declare(rows, (None if known is None else int(known), *g.shape(rows)[1:]))
