"""Ops whose inputs are all initialisers become initialisers."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from regraft.core.dtypes import STRING, Array
from regraft.core.errors import RegraftError
from regraft.core.tensor import Tensor
from regraft.graph.builder import Builder
from regraft.graph.common import Origin, Value, attributes_of, dtype_of, layer_of, origin_of, static_shape
from regraft.graph.initialisers import initialiser, tensor_of
from regraft.graph.numpy_ops import FUNCTIONS, Function, evaluate, reduction
from regraft.graph.passes.rewriting import Results, rule

GROWN_ELEMENTS = 1 << 18  # a larger result stays a node, unless its inputs together are as large
EAGER_ELEMENTS = 1 << 16
MOST_LAZY_STEPS = 32  # a result that takes more steps to compute again is computed once, and held

# The builder leaves these alone, since the last digit may differ from a runtime's.
_FUNCTIONS: dict[str, Function] = FUNCTIONS | {
    "Clip": lambda x, low=None, high=None: x if low is None and high is None else np.clip(x, low, high),
    "Cos": np.cos,
    "Exp": np.exp,
    "Flatten": lambda x, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Log": np.log,
    "MatMul": np.matmul,
    "Pow": np.power,
    "ReduceL2": reduction(lambda x, **where: np.sqrt(np.sum(x * x, **where))),
    "ReduceMean": reduction(np.mean),
    "ReduceSumSquare": reduction(lambda x, **where: np.sum(x * x, **where)),
    "Relu": lambda x: np.maximum(x, 0),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sin": np.sin,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sum": lambda *xs: sum(xs),
    "Tanh": np.tanh,
}


@rule(*_FUNCTIONS)
def precomputed(g: Builder, node: ir.Node, *inputs: Value | None) -> Results:
    given = [x for x in inputs if x is not None]
    if any(x.const_value is None for x in given) or STRING in map(dtype_of, (*given, *node.outputs)):
        return None
    shapes = [shape for y in node.outputs if (shape := static_shape(y)) is not None]
    size, read = sum(map(math.prod, shapes)), sum(math.prod(static_shape(x) or ()) for x in given)
    if len(shapes) < len(node.outputs) or size > max(GROWN_ELEMENTS, read):
        return None
    results, steps = _lazy_results(node, shapes), 1 + sum(x.meta.get("lazy_steps", 0) for x in given)
    if size <= EAGER_ELEMENTS or steps > MOST_LAZY_STEPS:
        try:
            results, steps = [Tensor.of(tensor.numpy()) for tensor in results], 0
        except _Invalid:  # it may lie in a branch that is never taken
            return None
    values = [initialiser(tensor, _origin(given, tensor)) for tensor in results]
    for value in values:
        value.meta["lazy_steps"] = steps
    return values


class _Invalid(RegraftError):
    """An op cannot take its constant inputs."""


def _lazy_results(node: ir.Node, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    op, attrs, layer = node.op_type, attributes_of(node), layer_of(node).name
    tensors, dtypes = [tensor_of(x) for x in node.inputs], [dtype_of(y) for y in node.outputs]

    def result(index: int) -> Tensor:
        def load() -> Array:
            arrays = evaluate(op, [None if x is None else x.numpy() for x in tensors], attrs, _FUNCTIONS)
            if arrays is None or arrays[index].shape != shapes[index]:
                raise _Invalid(f"{layer}: {op} cannot take its constant inputs")
            return arrays[index].astype(dtypes[index], copy=False)

        return Tensor(shapes[index], dtypes[index], load)

    return [result(index) for index in range(len(shapes))]


def _origin(inputs: Sequence[Value], result: Tensor) -> Origin | None:
    """What is computed from weights is called after the largest of them, a trained one if there is one."""
    weights = [x for x in inputs if origin_of(x).role != "constant"]
    if not weights:
        return None
    main = origin_of(max(weights, key=lambda x: (origin_of(x).role == "parameter", math.prod(static_shape(x) or ()))))
    return Origin(main.name, main.role, result.shape)
