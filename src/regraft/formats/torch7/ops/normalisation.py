"""Normalisation by stored statistics, by an image's own, and by each cell's neighbours."""

from regraft.core.errors import RegraftError
from regraft.core.window import Window
from regraft.formats.torch7 import torch7_layer
from regraft.formats.torch7.module import Module
from regraft.formats.torch7.ops.convolution import convolved
from regraft.formats.torch7.ops.dense import norm
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, where
from regraft.ops.normalisation import batch_norm
from regraft.ops.shapes import full, full_like, unsqueeze


@torch7_layer("nn.BatchNormalization", "nn.SpatialBatchNormalization", "nn.VolumetricBatchNormalization")
def batch_normalisation(g: Builder, m: Module, x: Value) -> Value:
    """A sample with no batch axis gets one, and keeps it."""
    rank = 5 if "Volumetric" in m.kind else 4 if "Spatial" in m.kind else 2
    x = g.declare(unsqueeze(g, x, [0]) if g.rank(x) == rank - 1 else x, (None,) * rank)
    mean, variance = m.weight("running_mean"), m.weight("running_var")
    scale = m.optional("weight") or full(g, g.sizes(mean), 1, g.dtype(mean))
    shift = m.optional("bias") or full(g, g.sizes(mean), 0, g.dtype(mean))
    return batch_norm(g, x, scale, shift, mean, variance, eps=m.attr("eps"), axis=1)


@torch7_layer("nn.InstanceNormalization")
def instance_normalisation(g: Builder, m: Module, x: Value) -> Value:
    return g.op("InstanceNormalization", x, m.weight(), m.weight("bias"), epsilon=m.attr("eps"))


@torch7_layer("nn.Normalize")
def normalise(g: Builder, m: Module, x: Value) -> Value:
    return (Term(g, x) / norm(Term(g, x), -1, m.attr("p"), eps=m.attr("eps", 1e-10))).value


@torch7_layer("nn.SpatialCrossMapLRN")
def local_response(g: Builder, m: Module, x: Value) -> Value:
    if m.attr("size") % 2 == 0:
        raise RegraftError("its size is even, for which Torch gives one result on a CPU and another on a GPU")
    settings = {name: m.attr(name) for name in ("size", "alpha", "beta")}
    return m.batched(x, lambda x: g.op("LRN", x, bias=m.attr("K" if "K" in m.fields else "k"), **settings))


def _around(g: Builder, m: Module, x: Term) -> Term:
    """The weighted sum over all channels and each cell's neighbours. A kernel with one axis serves for both."""
    kernel = Term(g, m.weight("kernel"))
    plane = (kernel.op("Unsqueeze", [1]) * kernel if g.rank(kernel.value) == 1 else kernel).value
    sizes = [size or 0 for size in g.shape(plane)]
    window = Window.of(sizes, before=[size // 2 for size in sizes])
    total = x.op("ReduceSum", [-3]).value
    return Term(g, m.batched(total, lambda x: convolved(g, x, unsqueeze(g, plane, [0, 1]), None, window)))


@torch7_layer("nn.SpatialContrastiveNormalization", "nn.SpatialDivisiveNormalization")
@torch7_layer("nn.SpatialSubtractiveNormalization")
def local_contrast(g: Builder, m: Module, x: Value) -> Value:
    y, covered = Term(g, x), _around(g, m, Term(g, full_like(g, x, 1)))
    if "Divisive" not in m.kind:
        y -= _around(g, m, y) / covered
    if "Subtractive" not in m.kind:
        spread = _around(g, m, y * y).op("Sqrt") / covered
        y /= where(spread <= m.attr("threshold"), m.attr("thresval"), spread)
    return y.value
