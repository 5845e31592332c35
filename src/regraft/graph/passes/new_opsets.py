"""Ops of ONNX's newer opsets that have a plain form at opset 18, although they are spelt otherwise there."""

import math
from collections.abc import Callable

import numpy as np

from regraft.core.errors import RegraftError
from regraft.core.op_tables import registering
from regraft.core.tensor import Tensor
from regraft.graph import formulas
from regraft.graph.builder import Builder
from regraft.graph.common import Value, origin_of
from regraft.graph.initialisers import initialiser, tensor_of

# Each is `function(g, *inputs, **attributes)`, and serves the op's definitions after opset 18.
DOWNGRADES: dict[str, Callable[..., Value]] = {}

_NARROW = ("INT2", "UINT2", "INT4", "UINT4")


def widened(x: Value | None) -> Value | None:
    """Stored integers of less than a byte, which opset 18 lacks, as int8."""
    tensor = tensor_of(x)
    if x is None or tensor is None or x.dtype is None or x.dtype.name not in _NARROW:
        return x
    return initialiser(Tensor(tensor.shape, np.dtype(np.int8), lambda: tensor.numpy().astype(np.int8)), origin_of(x))


@registering(DOWNGRADES, ["Cast"])
def cast(g: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The other attributes are for types that opset 18 lacks."""
    return g.op("Cast", x, to=to)


@registering(DOWNGRADES, ["Gelu"])
def gelu(g: Builder, x: Value, *, approximate: str = "none") -> Value:
    if approximate == "tanh":
        cubic = g.op("Add", x, g.op("Mul", g.op("Pow", x, np.float32(3)), 0.044715))
        step = g.op("Tanh", g.op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        step = g.op("Erf", g.op("Div", x, math.sqrt(2)))
    return g.op("Mul", g.op("Mul", x, g.op("Add", step, 1)), 0.5)


@registering(DOWNGRADES, ["Log1p"])
def log1p(g: Builder, x: Value) -> Value:
    value: Value = formulas.compute(g, formulas.log1p, x)
    return value


@registering(DOWNGRADES, ["Expm1"])
def expm1(g: Builder, x: Value) -> Value:
    value: Value = formulas.compute(g, formulas.expm1, x)
    return value


@registering(DOWNGRADES, ["DFT"])
def fourier(g: Builder, x: Value, length: Value | None = None, axis: Value | None = None, **attrs: int) -> Value:
    dim = -2 if axis is None else g.require(axis, "its axis").item()
    return g.op("DFT", x, length, axis=dim % g.rank(x), **attrs)


@registering(DOWNGRADES, ["GridSample"])
def grid_sample(g: Builder, x: Value, grid: Value, *, mode: str = "linear", **attrs: int | str) -> Value:
    if g.rank(x) != 4:
        raise RegraftError("opset 18 samples only in two dimensions")
    return g.op("GridSample", x, grid, mode=mode if mode == "nearest" else f"bi{mode}", **attrs)


@registering(DOWNGRADES, ["GatherND"])
def gather_nd(g: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return g.op("GatherND", x, g.cast(indices, np.int64), batch_dims=batch_dims)


@registering(DOWNGRADES, ["TensorScatter"])
def update_cache(
    g: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    rank = g.rank(cache)
    places = g.op("Range", g.constant(0), g.size(update, axis), 1)
    places = g.op("Unsqueeze", places, [dim for dim in range(rank) if dim != axis % rank])
    if starts is not None:
        places = g.op("Add", places, g.op("Unsqueeze", starts, list(range(1, rank))))
    if mode == "circular":
        places = g.op("Mod", places, g.size(cache, axis))
    return g.op("ScatterElements", cache, g.op("Expand", places, g.op("Shape", update)), update, axis=axis)
