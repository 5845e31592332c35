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
from typing import Any

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array, DType
from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.core.tensor import Tensor
from regraft.graph import assembly, layout, simplifications, type_inference
from regraft.graph.common import (
    GUARD,
    Graph,
    Origin,
    Role,
    SourceLayer,
    Value,
    dtype_of,
    onnx_type,
    origin_of,
    shape_of,
)
from regraft.graph.initialisers import initialiser
from regraft.graph.known_values import SIZES, Knowledge

_REPEATABLE = frozenset(["Cast", "Reshape", "Shape", "Squeeze", "Transpose", "Unsqueeze"])


class _Located(RegraftError):
    """A refusal that already names its layer."""


class Builder:
    def __init__(self) -> None:
        self.knowledge = Knowledge()
        self.names: dict[str, Value] = {}
        self._inputs: dict[str, Value] = {}
        self._nodes: list[ir.Node] = []
        self._made: ChainMap[Any, list[Value]] = ChainMap()
        self._literals: dict[Any, Value] = {}
        self._layer: SourceLayer | None = None

    # Values that nothing computes

    def input(self, name: str, dtype: DType, shape: Shape | None, default: Tensor | None = None) -> Value:
        sizes = None if shape is None else [f"{name}_{axis}" if n is None else n for axis, n in enumerate(shape)]
        value = Value(type=ir.TensorType(onnx_type(dtype)), shape=None if sizes is None else ir.Shape(sizes))
        value.meta["default"] = default
        self._inputs[name] = value
        return value

    def weight(self, tensor: Tensor, name: str, role: Role = "parameter") -> Value:
        """A tensor of the source, under its name there. It is read only if its values are asked for."""
        return initialiser(tensor, Origin(name, role))

    def constant(self, values: Any, dtype: Any = None) -> Value:
        """Python's floats are float32 and its ints int64, unless `dtype` says otherwise."""
        array = np.asarray(values, dtype)
        if dtype is None and array.dtype == np.float64 and not isinstance(values, np.ndarray | np.generic):
            array = array.astype(np.float32 if array.size else np.int64)
        if array.size > SIZES or array.dtype.kind == "O":
            return initialiser(Tensor.of(array))
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._literals:
            self._literals[key] = initialiser(Tensor.of(array.copy()))
        return self._literals[key]

    # Ops

    def op(self, op: str, /, *inputs: Any, **attrs: Any) -> Value:
        """One ONNX op of opset 18. An input is a value, an array, None, or Python numbers, which take the dtype that
        the op's other inputs impose. An attribute that is None is left out.
        """
        return self.ops(op, 1, *inputs, **attrs)[0]

    def ops(self, op: str, count: int, /, *inputs: Any, **attrs: Any) -> list[Value]:
        """An op with `count` results."""
        values = [self._operand(op, position, inputs) for position in range(len(inputs))]
        while values and values[-1] is None:
            values.pop()
        typed = [type_inference.attribute(op, name, value) for name, value in attrs.items() if value is not None]
        plain = {attr.name: attr.value for attr in typed}
        key = (op, *values, *plain.items()) if op in _REPEATABLE else None
        if key in self._made:
            return self._made[key]
        results = simplifications.simpler(self, op, values, plain) or layout.beneath_views(
            self, op, values, plain, count
        )
        if results is None:
            results = self._add(op, values, typed, count)
        if key is not None:
            self._made[key] = results
        return results

    def node(self, op: str, inputs: Sequence[Value | None], attrs: Sequence[ir.Attr], results: list[Value]) -> ir.Node:
        """Add a node as it is, with results that the caller has typed."""
        node = ir.Node("", op, inputs, attrs, outputs=results)
        node.meta["layer"] = self._layer
        self._nodes.append(node)
        return node

    def _operand(self, op: str, position: int, inputs: Sequence[Any]) -> Value | None:
        given = inputs[position]
        if given is None or isinstance(given, Value):
            return given
        if isinstance(given, np.ndarray | np.generic) and not isinstance(given, float):
            return self.constant(given)
        dtype = type_inference.literal_dtype(op, position, inputs)
        if dtype is not None and dtype.kind in "iu" and np.any(np.asarray(given) % 1):
            raise RegraftError(f"{op} on {dtype} cannot take {given}")
        return self.constant(given, dtype)

    def _add(self, op: str, inputs: list[Value | None], attrs: list[ir.Attr], count: int) -> list[Value]:
        data = {}
        if op in type_inference.SHAPED_BY_VALUES:
            for position, x in enumerate(inputs):
                wanted = x is not None and (position > 0 or op in ("ConstantOfShape", "Range"))
                if x is not None and wanted and (array := self.known(x)) is not None:
                    data[position] = array
        node = self.node(op, inputs, attrs, type_inference.infer(op, inputs, attrs, count, data))
        simplifications.refine_shape(self, node)
        self.knowledge.learn(node)
        if op == "BatchNormalization":
            for statistic in inputs[3:5]:
                if statistic is not None and statistic.meta.get("origin"):
                    statistic.meta["origin"] = Origin(origin_of(statistic).name, "statistic")
        return simplifications.folded(self, node) or list(node.outputs)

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
        y = Value(type=x.type, shape=None if x.shape is None else x.shape.copy())
        self.node(GUARD, [x, ok], [ir.AttrString("message", message)], [y])
        return y

    def cast(self, x: Value, dtype: Any) -> Value:
        return self.op("Cast", x, to=np.dtype(dtype))

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return self.op("Transpose", x, perm=perm)

    def channels_first(self, x: Value, rank: int | None = None) -> Value:
        """(N, ..., C) to (N, C, ...). Give `rank` where the op implies it, and `x` may then be of unknown rank."""
        rank = rank or self.rank(x)
        return self.transpose(x, layout.to_first(rank)) if rank > 2 else x

    def channels_last(self, y: Value) -> Value:
        """(N, C, ...) to (N, ..., C), as a view that later ops see through."""
        rank = self.rank(y)
        view = self.transpose(y, layout.to_last(rank)) if rank > 2 else y
        if (node := view.producer()) is not None and node.op_type == "Transpose" and node.inputs[0] is y:
            node.meta["view"] = True
        return view

    # What is known

    @staticmethod
    def dtype(x: Value) -> DType:
        return dtype_of(x)

    @staticmethod
    def shape(x: Value) -> Shape:
        """None stands for an open size."""
        shape = shape_of(x)
        if shape is None:
            raise RegraftError("the rank of its input is unknown", "give the inputs' shapes: --shape NAME=?,224,224,3")
        return shape

    def rank(self, x: Value) -> int:
        return len(self.shape(x))

    def size(self, x: Value, axis: int) -> int | Value:
        """One size: a number if it is known, or else an int64 scalar."""
        size = self.shape(x)[axis]
        return self.op("Gather", self.op("Shape", x), axis % self.rank(x)) if size is None else size

    def sizes(self, x: Value) -> list[int | Value]:
        return [self.size(x, axis) for axis in range(self.rank(x))]

    def ints(self, parts: Sequence[Any]) -> Value:
        """An int64 vector joined from numbers, and from integer values of rank 0 or 1."""
        if not any(isinstance(part, Value) for part in parts):
            return self.constant(parts, np.int64)
        values = [self.cast(p, np.int64) if isinstance(p, Value) else self.constant(p, np.int64) for p in parts]
        return self.op("Concat", *(x if self.rank(x) else self.op("Unsqueeze", x, [0]) for x in values), axis=0)

    def known(self, x: Value) -> Array | None:
        """The values of `x`, if they can be worked out before the run."""
        return self.knowledge.known(x)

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

    def layer(self, name: str, kind: str, **hints: Any) -> AbstractContextManager[None]:
        """Stamp what is built inside with the source's layer, and name that layer in any refusal."""
        return self.stamped(SourceLayer(name, kind, hints))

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

    def hint(self, **hints: Any) -> None:
        """Add to the hints of the layer that is being built."""
        assert self._layer is not None and isinstance(self._layer.hints, dict)
        self._layer.hints.update(hints)

    def subgraph(self, inputs: Sequence[Value], build: Callable[[], Sequence[Value]]) -> ir.Graph:
        """A branch or a loop body. It may use any value from outside, but none of its own may be used there."""
        outer = self._nodes, self._made
        self._nodes, self._made = [], self._made.new_child()
        try:
            return assembly.subgraph(inputs, build(), self._nodes, self._layer)
        finally:
            self._nodes, self._made = outer

    def finish(self, outputs: Mapping[str, Value], state: Mapping[str, Value] | None = None) -> Graph:
        """The graph of all that `outputs` need. Values in `self.names` get those names.

        `state` gives, for inputs that have a default, their values in the next call. Those become outputs too.
        """
        for name, value in outputs.items():
            if math.prod(size or 1 for size in shape_of(value) or ()) > 1 << 40:
                raise RegraftError(f"{name} would have the impossible shape {shape_of(value)}")
        fresh, state = assembly.Namer([*self._inputs, *outputs, *self.names]), state or {}
        carriers = {name: fresh(f"{name}/next") for name in state}
        results = {**outputs, **{carriers[name]: value for name, value in state.items()}}
        graph = assembly.graph(self._inputs, results, self._nodes, self.names)
        graph.state = carriers
        return graph
