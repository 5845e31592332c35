"""What is known about values before anything runs.

A value is *known* if it can be computed from initialisers alone. A short vector of integers may be *partly known*:
the shape of a batch of images is (?, 224, 224, 3), and a slice of it is often a constant.
"""

import math
import operator
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.graph.common import Attributes, Value, argument_of, attributes_of, dtype_of, made_by, static_shape
from regraft.graph.initialisers import tensor_of
from regraft.graph.numpy_ops import FUNCTIONS, REARRANGING, evaluate

KNOWN_ELEMENTS = 1 << 22  # no larger tensor is computed while a graph is built
SIZES = 64  # no longer vector is taken for a shape

Dim = int | ir.SymbolicDim

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}


class KnownValues:
    def __init__(self) -> None:
        self._computable: set[Value] = set()
        self._arrays: dict[Value, Array | None] = {}
        self._partial: dict[Value, Array] = {}

    def is_known(self, value: Value | None) -> bool:
        return value is None or value.const_value is not None or value in self._computable

    def learn(self, node: ir.Node) -> None:
        shapes = [static_shape(result) for result in node.outputs]
        small = all(shape is not None and math.prod(shape) <= KNOWN_ELEMENTS for shape in shapes)
        if small and node.op_type in FUNCTIONS and all(map(self.is_known, node.inputs)):
            self._computable.update(node.outputs)
        elif all(map(_holds_sizes, node.outputs)):
            self._partial.update(zip(node.outputs, self._propagate(node) or (), strict=False))

    def known(self, value: Value) -> Array | None:
        if not self.is_known(value):
            return None
        pending = [value]  # not recursion: chains can be thousands of nodes long
        while pending:
            top = pending[-1]
            if top in self._arrays:
                pending.pop()
            elif (tensor := tensor_of(top)) is not None:
                self._arrays[top] = tensor.numpy()
            elif missing := [x for x in _producer(top).inputs if x is not None and x not in self._arrays]:
                pending += missing
            else:
                self._compute(_producer(top))
        return self._arrays[value]

    def sizes(self, value: Value) -> Array | None:
        """A short integer tensor as an object array of ints and, where it is unknown, `ir.SymbolicDim`s."""
        if not _holds_sizes(value):
            return None
        if (array := self.known(value)) is not None:
            return array.astype(object)
        return self._partial.get(value, np.full(static_shape(value) or (), ir.SymbolicDim(None), object))

    def _compute(self, node: ir.Node) -> None:
        results = None
        if all(x is None or self._arrays[x] is not None for x in node.inputs):
            arrays = [None if x is None else self._arrays[x] for x in node.inputs]
            results = evaluate(node.op_type, arrays, attributes_of(node))
        for index, output in enumerate(node.outputs):
            fits = results is not None and results[index].shape == static_shape(output)
            self._arrays[output] = results[index].astype(dtype_of(output)) if results and fits else None

    def _propagate(self, node: ir.Node) -> Sequence[Array] | None:
        op, attrs, first = node.op_type, attributes_of(node), node.inputs[0] if node.inputs else None
        if first is None:
            return None
        if op == "Shape" and first.shape is not None:
            return [np.array(list(first.shape)[attrs.get("start") : attrs.get("end")], object)]
        if op == "Cast":
            return None if (sizes := self.sizes(first)) is None or not _fit(sizes, node.outputs[0]) else [sizes]
        if op in _ARITHMETIC:
            return self._arithmetic(node)
        return self._rearrange(node, attrs) if op in REARRANGING else None

    def _arithmetic(self, node: ir.Node) -> list[Array] | None:
        def combine(a: Dim, b: Dim) -> Dim:
            return _ARITHMETIC[node.op_type](a, b) if type(a) is int and type(b) is int else ir.SymbolicDim(None)

        a, b = (self.sizes(x) for x in node.inputs if x is not None)
        if a is None or b is None:
            return None
        result = np.asarray(np.frompyfunc(combine, 2, 1)(a, b), object)
        return [result] if _fit(result, node.outputs[0]) else None

    def _rearrange(self, node: ir.Node, attrs: Attributes) -> list[Array] | None:
        arrays: list[Array | None] = []
        for position, x in enumerate(node.inputs):
            moved = position == 0 or node.op_type == "Concat"
            arrays.append(None if x is None else self.sizes(x) if moved else self.known(x))
            if x is not None and arrays[-1] is None:
                return None
        return [result.astype(object) for result in evaluate(node.op_type, arrays, attrs) or ()]


def repeats_sizes(x: Value) -> bool:
    """Whether `x` only repeats sizes of a tensor, which are never negative."""
    while source := argument_of(x, "Cast", "Gather", "Reshape", "Slice", "Squeeze"):
        x = source
    return made_by(x, "Shape", "Size") is not None


def _producer(value: Value) -> ir.Node:
    node = value.producer()
    assert node is not None, value
    return node


def _holds_sizes(value: Value) -> bool:
    shape = static_shape(value)
    return value.dtype in (ir.DataType.INT32, ir.DataType.INT64) and shape is not None and math.prod(shape) <= SIZES


def _fit(sizes: Array, value: Value) -> bool:
    limits = np.iinfo(dtype_of(value))
    return all(limits.min <= size <= limits.max for size in sizes.flat if type(size) is int)
