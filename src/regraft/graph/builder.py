"""What a lowering builds ONNX with.

    y = g.op("Conv", g.channels_first(x), w, strides=[2, 2])
    y = g.op("Mul", g.channels_last(y), 0.5)

Every result has its dtype, and as much of its shape as can be told. Ops that do nothing give back their input, shape
arithmetic on known sizes gives constants, and a weight that is only rearranged stays one lazy initialiser. Arithmetic
on weights is never folded: they are what users came for. Nodes that nothing needs cost nothing in the end.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Unpack

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from regraft.core.dtypes import Array, DType
from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.core.tensor import Tensor
from regraft.graph import assembly, initialisers, layout, simplifications, type_inference
from regraft.graph.common import GUARD, Graph, Hints, SourceLayer, Value, dtype_of, onnx_type, shape_of, typed_like
from regraft.graph.plain_builder import Inputs, PlainBuilder

_REPEATABLE = frozenset("Cast DequantizeLinear QuantizeLinear Reshape Shape Squeeze Transpose Unsqueeze".split())


class _Located(RegraftError):
    """A refusal that already names its layer."""


def _mark_statistics(inputs: Inputs) -> None:
    for x in inputs:
        if x is not None and (origin := x.meta.get("origin")):
            x.meta["origin"] = replace(origin, role="statistic")


class Builder(PlainBuilder):
    def __init__(self) -> None:
        super().__init__()
        self.names: dict[str, Value] = {}
        self.state: dict[str, Value] = {}
        self._inputs: dict[str, Value] = {}
        self._made: ChainMap[object, list[Value]] = ChainMap()

    # Values that nothing computes

    def input(self, name: str, dtype: DType, shape: Shape | None, default: Tensor | None = None) -> Value:
        sizes = None if shape is None else [f"{name}_{axis}" if n is None else n for axis, n in enumerate(shape)]
        value = Value(type=ir.TensorType(onnx_type(dtype)), shape=None if sizes is None else ir.Shape(sizes))
        value.meta["default"] = default
        self._inputs[name] = value
        return value

    weight = staticmethod(initialisers.weight)

    # Ops

    def _build(self, op: str, inputs: Inputs, attrs: Sequence[ir.Attr], count: int) -> list[Value]:
        plain = {attr.name: attr.value for attr in attrs}
        key = (op, *inputs, *plain.items()) if op in _REPEATABLE else None
        if key in self._made:
            return self._made[key]
        if op == "BatchNormalization":
            _mark_statistics(inputs[3:5])
        results = (
            simplifications.simpler(self, op, inputs, plain)
            or layout.beneath_views(self, op, inputs, plain, count)
            or simplifications.folded(self, super()._build(op, inputs, attrs, count))
        )
        if key is not None:
            self._made[key] = results
        return results

    def guard(self, x: Value, ok: Value, message: str) -> Value:
        """`x`, but the run stops with `message` unless all of `ok` is true. A known `ok` leaves no node."""
        if (known := self.known(ok)) is not None:
            if known.all():
                return x
            if len(self._made.maps) == 1:  # a branch may never be taken, but here every run would stop
                raise RegraftError(message)
        if (base := layout.under(x)) is not None:
            return self.channels_last(self.guard(base, ok, message))
        if shape_of(ok) != ():
            failures = self.op("ReduceMax", self.cast(self.op("Not", ok), np.int32), keepdims=0)
            ok = self.op("Less", failures, 1)
        y = typed_like(x)
        self.node(GUARD, [x, ok], [ir.AttrString("message", message)], [y])
        return y

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        return self.op("Cast", x, to=np.dtype(dtype))

    channels_first = layout.channels_first
    channels_last = layout.channels_last

    # What is known

    dtype = staticmethod(dtype_of)

    def size(self, x: Value, axis: int) -> int | Value:
        """One size: a number if it is known, or else an int64 scalar."""
        size = self.shape(x)[axis]
        return self.op("Gather", self.op("Shape", x), axis % self.rank(x)) if size is None else size

    def sizes(self, x: Value) -> list[int | Value]:
        return [self.size(x, axis) for axis in range(self.rank(x))]

    def ints(self, parts: Sequence[Value | ArrayLike]) -> Value:
        """An int64 vector joined from numbers, and from integer values of rank 0 or 1."""
        if not any(isinstance(part, Value) for part in parts):
            return self.constant(np.array(parts, np.int64))
        values = [self.cast(p, np.int64) if isinstance(p, Value) else self.constant(p, np.int64) for p in parts]
        return self.op("Concat", *(x if self.rank(x) else self.op("Unsqueeze", x, [0]) for x in values), axis=0)

    def require(self, x: Value, what: str) -> Array:
        array = self.known(x)
        if array is None:
            raise RegraftError(f"{what} must be known before the run", "fix the inputs with --shape or --pin")
        return array

    def declare(self, x: Value, shape: Shape) -> Value:
        """Add what a lowering knows for certain about a result's shape, and ONNX cannot infer."""
        sizes = [None] * len(shape) if x.shape is None else list(x.shape)
        if len(sizes) != len(shape) or any(a != b for a, b in zip(sizes, shape) if type(a) is type(b) is int):  # noqa: B905
            raise type_inference.Misfit(f"a tensor of shape {shape_of(x)} is used where {shape} is wanted")
        if x.const_value is None:
            x.shape = ir.Shape([old if new is None else int(new) for old, new in zip(sizes, shape, strict=True)])
        return x

    # Structure

    def layer(self, name: str, kind: str) -> AbstractContextManager[None]:
        """Stamp what is built inside with the source's layer, and name that layer in any refusal."""
        return self.stamped(SourceLayer(name, kind))

    @contextmanager
    def stamped(self, layer: SourceLayer) -> Iterator[None]:
        outer, self._layer, name, kind = self._layer, layer, layer.name, layer.type
        try:
            yield
        except (_Located, MemoryError, OSError):
            raise
        except RegraftError as error:
            raise _Located(*error.within(f"{name} ({kind})").args) from error
        except Exception as error:  # a node with too few inputs, an axis out of range, or a plugin's own fault
            raise _Located(f"{name} ({kind}): it cannot be built", f"{type(error).__name__}: {error}") from error
        finally:
            self._layer = outer

    def hint(self, **hints: Unpack[Hints]) -> None:
        """Add to the hints of the layer that is being built."""
        assert self._layer is not None
        self._layer.hints.update(hints)

    def subgraph(self, inputs: Sequence[Value], build: Callable[[], Sequence[Value]]) -> ir.Graph:
        """A branch or a loop body. It may use any value from outside, but none of its own may be used there."""
        outer = self._nodes, self._made
        self._nodes, self._made = [], self._made.new_child()
        try:
            return assembly.subgraph(inputs, build(), self._nodes, self._layer)
        finally:
            self._nodes, self._made = outer

    def finish(self, outputs: Mapping[str, Value]) -> Graph:
        """The graph of all that `outputs` need. Values in `self.names` get those names.

        `self.state` gives, for inputs that have a default, their values in the next call. Those become outputs too.
        """
        for name, value in outputs.items():
            if math.prod(size or 1 for size in shape_of(value) or ()) > 1 << 40:
                raise RegraftError(f"{name} would have the impossible shape {shape_of(value)}")
        fresh = assembly.Namer([*self._inputs, *outputs, *self.names])
        carriers = {name: fresh(f"{name}/next") for name in self.state}
        results = {**outputs, **{carriers[name]: value for name, value in self.state.items()}}
        graph = assembly.graph(self._inputs, results, self._nodes, self.names)
        graph.state = carriers
        return graph
