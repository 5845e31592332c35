"""The lower half of the builder: it adds each op as it is given, and works out the types of the results."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike, DTypeLike

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.request import Shape
from regraft.core.tensor import Tensor
from regraft.graph import type_inference
from regraft.graph.common import SourceLayer, Value, shape_of
from regraft.graph.initialisers import initialiser
from regraft.graph.known_values import SIZES, KnownValues
from regraft.graph.shape_refinement import refine_shape

Operand = Value | ArrayLike | None
Attribute = ArrayLike | DTypeLike | ir.TensorProtocol | None
Inputs = Sequence[Value | None]


class PlainBuilder:
    def __init__(self) -> None:
        self.known_values = KnownValues()
        self._nodes: list[ir.Node] = []
        self._literals: dict[tuple[object, ...], Value] = {}
        self._layer: SourceLayer | None = None

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        """Python's floats are float32 and its ints int64, unless `dtype` says otherwise."""
        array = np.asarray(values, dtype)
        if dtype is None and array.dtype == np.float64 and not isinstance(values, np.ndarray | np.generic):
            array = array.astype(np.float32 if array.size else np.int64)
        if array.dtype.kind == "O" and any(isinstance(value, int) for value in array.flat):
            raise RegraftError("a size or a count does not fit in 64 bits")
        if array.size > SIZES or array.dtype.kind == "O":
            return initialiser(Tensor.of(array))
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._literals:
            self._literals[key] = initialiser(Tensor.of(array.copy()))
        return self._literals[key]

    def op(self, op: str, /, *inputs: Operand, **attrs: Attribute) -> Value:
        """One ONNX op of opset 18. An input is a value, an array, None, or Python numbers, which take the dtype that
        the op's other inputs impose. An attribute that is None is left out.
        """
        return self.ops(op, 1, *inputs, **attrs)[0]

    def ops(self, op: str, count: int, /, *inputs: Operand, **attrs: Attribute) -> list[Value]:
        """An op with `count` results."""
        values = [self._operand(op, position, inputs) for position in range(len(inputs))]
        while values and values[-1] is None:
            values.pop()
        typed = [type_inference.attribute(op, name, value) for name, value in attrs.items() if value is not None]
        return self._build(op, values, typed, count)

    def _build(self, op: str, inputs: Inputs, attrs: Sequence[ir.Attr], count: int) -> list[Value]:
        arrays = {at: self.known(x) for at, x in enumerate(inputs) if x and type_inference.reads_values(op, at)}
        node = self.node(op, inputs, attrs, type_inference.infer(op, inputs, attrs, count, arrays))
        refine_shape(node, self.known_values)
        self.known_values.learn(node)
        return list(node.outputs)

    def node(self, op: str, inputs: Inputs, attrs: Sequence[ir.Attr], results: list[Value]) -> ir.Node:
        """Add a node as it is, with results that the caller has typed."""
        node = ir.Node("", op, inputs, attrs, outputs=results)
        node.meta["layer"] = self._layer
        self._nodes.append(node)
        return node

    def _operand(self, op: str, position: int, inputs: Sequence[Operand]) -> Value | None:
        given = inputs[position]
        if given is None or isinstance(given, Value):
            return given
        if isinstance(given, np.ndarray | np.generic) and not isinstance(given, float):
            return self.constant(given)
        dtype = type_inference.literal_dtype(op, position, inputs)
        if dtype is not None and dtype.kind in "iu" and np.any(np.asarray(given) % 1):
            raise RegraftError(f"{op} on {dtype} cannot take {given}")
        return self.constant(given, dtype)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        return self.op("Transpose", x, perm=perm)

    def known(self, x: Value) -> Array | None:
        """The values of `x`, if they can be worked out before the run."""
        return self.known_values.known(x)

    def known_sizes(self, x: Value) -> Array | None:
        """A short integer tensor that may be only partly known: ints, and `ir.SymbolicDim`s for the others."""
        return self.known_values.sizes(x)

    @staticmethod
    def shape(x: Value) -> Shape:
        """None stands for a dynamic size."""
        shape = shape_of(x)
        if shape is None:
            raise RegraftError("the rank of its input is unknown", "give the inputs' shapes: --shape NAME=?,224,224,3")
        return shape

    def rank(self, x: Value) -> int:
        return len(self.shape(x))
