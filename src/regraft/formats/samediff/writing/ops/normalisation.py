"""Normalisation. Batch normalisation stays one op, with its scale and offset trainable."""

from collections.abc import Sequence

import numpy as np

from regraft.core.errors import RegraftError
from regraft.formats.samediff.writing.program import Program, Var
from regraft.formats.samediff.writing.registry import OnnxNode, writes


@writes("BatchNormalization")
def batch_norm(sd: Program, node: OnnxNode, x: Var, scale: Var, offset: Var, mean: Var, variance: Var) -> Var:
    if node.attr("training_mode"):
        raise RegraftError("it is in training mode")
    parameters = (sd.cast(parameter, x.dtype) for parameter in (mean, variance, scale, offset))
    return sd.op("batchnorm", x, *parameters, ints=[1, 1, 1], floats=[node.attr("epsilon", 1e-5)])


def _centred(sd: Program, x: Var, axes: Sequence[int]) -> tuple[Var, Var]:
    centred = sd.binary("subtract", x, sd.reduce("reduce_mean", x, axes))
    return centred, sd.reduce("reduce_mean", sd.each("square", centred), axes)


def _standardised(sd: Program, node: OnnxNode, x: Var, axes: Sequence[int]) -> Var:
    centred, variance = _centred(sd, x, axes)
    return sd.binary("divide", centred, sd.each("sqrt", sd.binary("add", variance, node.attr("epsilon", 1e-5))))


@writes("InstanceNormalization")
def instance_norm(sd: Program, node: OnnxNode, x: Var, scale: Var, offset: Var) -> Var:
    scale, offset = (sd.unsqueeze(vector, range(1, x.rank - 1)) for vector in (scale, offset))
    return sd.binary("add", sd.binary("multiply", _standardised(sd, node, x, range(2, x.rank)), scale), offset)


@writes("LayerNormalization")
def layer_norm(sd: Program, node: OnnxNode, x: Var, scale: Var, offset: Var | None = None) -> Var:
    y = sd.binary("multiply", _standardised(sd, node, x, range(x.rank)[node.attr("axis", -1) :]), scale)
    return y if offset is None else sd.binary("add", y, offset)


@writes("MeanVarianceNormalization")
def mean_variance_norm(sd: Program, node: OnnxNode, x: Var) -> Var:
    centred, variance = _centred(sd, x, node.attr("axes", (0, 2, 3)))
    return sd.binary("divide", centred, sd.binary("add", sd.each("sqrt", variance), 1e-9))


@writes("LpNormalization")
def lp_norm(sd: Program, node: OnnxNode, x: Var) -> Var:
    squares = node.attr("p", 2) == 2
    norm = sd.reduce("reduce_sum", sd.each("square" if squares else "abs", x), [node.attr("axis", -1)])
    norm = sd.each("sqrt", norm) if squares else norm
    return sd.binary("divide", x, sd.each("max_scalar", norm, np.finfo(x.dtype).tiny))


@writes("LRN")
def local_response(sd: Program, node: OnnxNode, x: Var) -> Var:
    """The channels are pooled as if they were rows. ND4J's own op has odd sizes only, and keeps a running sum."""
    size = node.attr("size")
    squares = sd.regroup(sd.each("square", x), [[0], [], [1], range(2, x.rank)])
    padded = sd.pad(squares, [(0, 0), (0, 0), ((size - 1) // 2, size // 2), (0, 0)])
    mean = sd.op("avgpool2d", padded, ints=[size, 1, 1, 1, 0, 0, 1, 1, 0, 0, 0])
    mean = sd.reshape(mean, [sd.size(x, axis) for axis in range(x.rank)])
    base = sd.binary("add", sd.binary("multiply", mean, node.attr("alpha", 1e-4)), node.attr("bias", 1.0))
    return sd.binary("multiply", x, sd.each("pow", base, -node.attr("beta", 0.75)))
