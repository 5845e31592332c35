"""What can be told about the graph's values without writing any code."""

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array, dtype_name, is_float
from regraft.core.tensor import Tensor
from regraft.formats.torch_source.members import Stored
from regraft.formats.torch_source.syntax import plain
from regraft.graph.common import Value, argument_of, attributes_of, dtype_of, made_by, origin_of, shape_of, static_shape
from regraft.graph.initialisers import is_trained, tensor_of
from regraft.graph.known_values import KnownValues
from regraft.graph.numpy_ops import REARRANGING, Function, evaluate
from regraft.graph.origins import weight_origin

# What lowerings do to a weight: they reorder its gates, join its directions, or pad its bias.
_REARRANGING: dict[str, Function] = {op: REARRANGING[op] for op in REARRANGING.keys() - {"Expand", "Tile"}}
_REARRANGING["Pad"] = lambda x, pads: np.pad(x, pads.reshape(2, -1).T)
_MOVES = ("Expand", "Reshape", "Slice", "Squeeze", "Tile", "Transpose", "Unsqueeze")


class Unsupported(Exception):
    """The op has no exact form in PyTorch. The argument says why."""


def holds(value: Value) -> str:
    """See `Var`."""
    if not isinstance(value.type, ir.TensorType):
        return "list"
    return dtype_name(dtype_of(value))


class Facts:
    def __init__(self, graph: ir.Graph) -> None:
        self._knowledge = KnownValues()
        self._rearranged: dict[Value, Array | None] = {}  # weights that are not known; filled when they are read
        self._fixed: set[Value] = set()
        for node in graph.all_nodes():
            self._knowledge.learn(node)
            if all(x is None or self.is_fixed(x) for x in node.inputs):
                self._fixed.update(node.outputs)
            is_plain = node.op_type != "Pad" or (len(node.inputs) == 2 and not node.attributes)
            if node.op_type in _REARRANGING and is_plain and all(map(self._is_stored, node.inputs)):
                self._rearranged.update((y, None) for y in node.outputs if not self._knowledge.is_known(y))

    def is_fixed(self, value: Value) -> bool:
        """Whether it is made of buffers and literals alone, and so is a real tensor while `torch.fx` traces."""
        return value in self._fixed or (value.const_value is not None and not is_trained(value))

    def _is_stored(self, value: Value | None) -> bool:
        return self._knowledge.is_known(value) or value in self._rearranged

    def _array(self, value: Value | None) -> Array | None:
        if value is None or value not in self._rearranged:
            return self.known(value)
        if self._rearranged[value] is None and (node := value.producer()) is not None:
            arrays = list(map(self._array, node.inputs))
            if all(x is None or array is not None for x, array in zip(node.inputs, arrays, strict=True)):
                results = evaluate(node.op_type, arrays, attributes_of(node), _REARRANGING) or ()
                self._rearranged.update(zip(node.outputs, results, strict=False))
        return self._rearranged[value]

    def known(self, value: Value | None) -> Array | None:
        return None if value is None else self._knowledge.known(value)

    def partly_known(self, value: Value) -> Array | None:
        """A short vector of integers, with an `ir.SymbolicDim` for each that is not known."""
        return self._knowledge.sizes(value)

    def require(self, value: Value | None, what: str) -> list[int]:
        if (array := self.known(value)) is None:
            raise Unsupported(f"its {what} must be known before the run")
        return [plain(number) for number in array.flat]

    def literal(self, value: Value) -> float | None:
        """The one number in a constant. None for anything else, and for what may be trained."""
        tensor = tensor_of(value)
        if tensor is None or tensor.size != 1 or is_trained(value):
            return None
        number: float = plain(tensor.numpy().flat[0])
        return number

    def is_filled(self, value: Value, number: int) -> bool:
        """Whether every element is sure to be `number`, whatever its shape."""
        while (array := self.known(value)) is None:
            if (maker := made_by(value, "ConstantOfShape")) is not None:
                fill = maker.attributes.get_tensor("value")
                return bool((0 if fill is None else fill.numpy().item()) == number)
            if (source := argument_of(value, *_MOVES)) is None:
                return False
            value = source
        return bool((array == number).all())

    @staticmethod
    def shape(value: Value) -> tuple[int | None, ...]:
        if (shape := shape_of(value)) is None:
            raise Unsupported("the rank of its input is unknown")
        return shape

    def rank(self, value: Value) -> int:
        return len(self.shape(value))

    def is_per_channel(self, value: Value, x: Value, axis: int) -> bool:
        """Whether it broadcasts one number to each index of that axis of `x`."""
        own, shape = static_shape(value), shape_of(x)
        if own is None or shape is None or not -len(shape) <= axis < len(shape):
            return False
        wanted = tuple(size if index == axis % len(shape) else 1 for index, size in enumerate(shape))
        return (1,) * (len(shape) - len(own)) + own == wanted

    def stored(self, value: Value | None) -> Stored | None:
        """For a layer to own: an initialiser, or what is computed from initialisers alone."""
        if value is None:
            return None
        if (tensor := tensor_of(value)) is not None:
            return Stored(tensor, origin_of(value) if is_trained(value) else None)
        if (array := self._array(value)) is None:
            return None
        origin = weight_origin(value) if is_float(array.dtype) else None
        return Stored(Tensor.of(array), origin if origin and origin.role == "parameter" else None)

    def owned(self, **slots: Value | None) -> dict[str, Stored] | None:
        """The tensors for a layer's slots. None if any of them is computed in the run."""
        found = {slot: self.stored(value) for slot, value in slots.items() if value is not None}
        return None if None in found.values() else {slot: stored for slot, stored in found.items() if stored}

    def per_channel(self, value: Value, x: Value, axis: int = 1) -> Stored | None:
        """As a stored vector, if it has one number for each index of that axis of `x`."""
        stored = self.stored(value) if self.is_per_channel(value, x, axis) else None
        return stored and stored.reshape([stored.tensor.size])
