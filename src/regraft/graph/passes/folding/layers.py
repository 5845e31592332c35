"""Convolutions and dense layers, as far as folding needs to know them, and their kernels times a factor."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.core.tensor import Tensor
from regraft.graph.builder import Builder
from regraft.graph.common import Origin, Value, attributes_of, dtype_of, layer_of, origin_of, shape_of
from regraft.graph.initialisers import array_of, initialiser, tensor_of
from regraft.graph.passes.float16 import fits_float16

LAYER_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass(frozen=True)
class Layer:
    """A layer whose kernel and bias are initialisers. `axis` holds the channels, of its input and its result alike."""

    node: ir.Node
    kernel: Value
    tensor: Tensor
    axis: int

    @property
    def outputs_first(self) -> bool:
        return self.node.op_type == "Conv" or bool(self.node.attributes.get_int("transB", 0))

    @property
    def pads(self) -> bool:
        """Whether some cell of its result sees fewer cells of the input than its kernel has."""
        attrs = attributes_of(self.node)
        return self.node.op_type == "ConvTranspose" or any(attrs.get("pads", ())) or "SAME" in attrs.get("auto_pad", "")

    @property
    def needs_add(self) -> bool:
        """Whether a bias would be a node of its own, since the layer cannot be a Gemm."""
        return self.node.op_type == "MatMul" and self.axis != 1

    def factor(self, vector: Array, *, of_outputs: bool) -> Array:
        """A number for each channel, or one for all, laid out to multiply the kernel."""
        shape, groups = self.tensor.shape, self.node.attributes.get_int("group", 1)
        if vector.size == 1 or of_outputs == self.outputs_first:
            matrix: Array = vector.reshape(-1, 1)
        else:
            matrix = np.repeat(vector.reshape(groups, -1), shape[0] // groups if groups > 1 else 1, axis=0)
        return matrix.reshape(*matrix.shape, *[1] * (len(shape) - 2))

    def bias(self) -> Array:
        stored = array_of(self.node.inputs[2]) if len(self.node.inputs) > 2 else None
        beta: float = self.node.attributes.get_float("beta", 1)
        return np.zeros(1) if stored is None else stored.astype(np.float64) * beta

    def response(self, shift: Array) -> Array:
        """What it adds to each channel of its result when `shift` is added to its input's."""
        terms = self.tensor.numpy() * self.factor(shift, of_outputs=False).astype(self.tensor.dtype)
        summed = tuple(range(1, terms.ndim)) if self.outputs_first else 0
        return np.asarray(terms.sum(summed, np.float64) * self.node.attributes.get_float("alpha", 1))

    def build(self, g: Builder, x: Value, kernel: Value, bias: Array) -> Value | None:
        """The layer with other weights. None if its dtype cannot hold the bias."""
        node, dtype, attrs = self.node, self.tensor.dtype, attributes_of(self.node)
        channels = self.tensor.shape[0] if self.outputs_first else self.tensor.shape[1] * attrs.get("group", 1)
        if not np.abs(bias).max(initial=0) <= np.finfo(dtype).max:
            return None
        old = node.inputs[2] if len(node.inputs) > 2 else None
        name = origin_of(old).name if old and origin_of(old).role != "constant" else f"{layer_of(node).name}/bias"
        offsets = g.weight(Tensor.of((bias + np.zeros(channels)).astype(dtype)), name) if bias.any() else None
        with g.stamped(layer_of(node)):
            if node.op_type != "MatMul":
                return g.op(node.op_type, x, kernel, offsets, **(attrs | {"beta": None}))
            if offsets is not None and not self.needs_add:
                return g.op("Gemm", x, kernel, offsets)
            return g.op("MatMul", x, kernel) if offsets is None else g.op("Add", g.op("MatMul", x, kernel), offsets)


def layer_at(node: ir.Node) -> Layer | None:
    kernel, shape = node.inputs[1], shape_of(node.outputs[0])
    tensor, is_stored = tensor_of(kernel), all(x is None or x.const_value is not None for x in node.inputs[1:])
    if kernel is None or tensor is None or not is_stored or not shape or node.attributes.get_int("transA"):
        return None
    if not tensor.size or dtype_of(kernel).kind != "f" or (node.op_type == "MatMul" and tensor.ndim != 2):
        return None
    return Layer(node, kernel, tensor, len(shape) - 1 if node.op_type == "MatMul" else 1)


class ScaledKernels:
    """A kernel that several layers share, and all scale alike, is still stored once. Factors are applied as one."""

    def __init__(self) -> None:
        self._made: dict[tuple[Value, tuple[int, ...], bytes], Value | None] = {}
        self._sources: dict[Value, tuple[Tensor, Array]] = {}

    def times(self, layer: Layer, factor: Array) -> Value | None:
        """None if the kernel's dtype cannot hold the result."""
        if (factor == 1).all():
            return layer.kernel
        key = layer.kernel, factor.shape, factor.tobytes()
        if key not in self._made:
            source, earlier = self._sources.get(layer.kernel, (layer.tensor, np.ones(1)))
            self._made[key] = self._scaled(source, earlier * factor, origin_of(layer.kernel))
        return self._made[key]

    def _scaled(self, source: Tensor, factor: Array, origin: Origin) -> Value | None:
        wide = np.promote_types(source.dtype, np.float32)
        if np.abs(factor).max() > math.sqrt(np.finfo(wide).max):
            return None
        tensor = _product(source, factor.astype(wide))
        if source.dtype == np.float16 and not fits_float16(tensor):
            return None
        value = initialiser(tensor.astype(source.dtype), Origin(origin.name, origin.role, source.shape))
        self._sources[value] = source, factor
        return value


def _product(tensor: Tensor, factor: Array) -> Tensor:
    """It streams, in whole rows."""
    count, *row = tensor.shape
    width, factors = math.prod(row), np.broadcast_to(factor, (count, *factor.shape[1:]))

    def stream() -> Iterator[Array]:
        done, rest = 0, np.empty(0, tensor.dtype)
        for chunk in tensor.chunks():
            flat = np.concatenate([rest, chunk]) if rest.size else chunk
            whole = flat.size // width
            yield (flat[: whole * width].reshape(whole, *row) * factors[done : done + whole]).ravel()
            done, rest = done + whole, flat[whole * width :]

    return Tensor(tensor.shape, factor.dtype, stream=stream)
