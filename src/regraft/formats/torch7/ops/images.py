"""Padding, cropping and enlarging images."""

from regraft.formats.torch7 import torch7_layer
from regraft.formats.torch7.module import Module
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.ops.layout import CHANNELS_FIRST
from regraft.ops.padding import crop_space
from regraft.ops.resize import interpolate, upsample
from regraft.ops.sizes import product

_SIDES = {"HW": ("pad_t", "pad_l", "pad_b", "pad_r"), "THW": ("pfront", "ptop", "pleft", "pback", "pbottom", "pright")}


@torch7_layer("nn.SpatialReflectionPadding", "nn.SpatialReplicationPadding", "nn.SpatialZeroPadding")
@torch7_layer("nn.VolumetricReplicationPadding")
def padding(g: Builder, m: Module, x: Value) -> Value:
    """A negative amount crops."""
    mode = "constant" if "Zero" in m.kind else "reflect" if "Reflection" in m.kind else "edge"
    rank, amounts = len(m.letters), [m.attr(side) for side in _SIDES[m.letters]]
    added, cut = [max(n, 0) for n in amounts], [max(-n, 0) for n in amounts]

    def pad(x: Value) -> Value:
        y = g.op("Pad", x, [0, 0, *added[:rank], 0, 0, *added[rank:]], mode=mode) if any(added) else x
        return crop_space(g, y, cut[:rank], cut[rank:])

    return m.batched(x, pad)


@torch7_layer("nn.ShaveImage")
def shave(g: Builder, m: Module, x: Value) -> Value:
    return crop_space(g, x, [m.attr("size")] * 2, [m.attr("size")] * 2)


@torch7_layer("nn.SpatialUpSamplingBilinear", "nn.SpatialUpSamplingNearest", "nn.UpSampling")
def upsampling(g: Builder, m: Module, x: Value) -> Value:
    def enlarge(x: Value) -> Value:
        factor, rank = m.attr("scale_factor", None), g.rank(x) - 2
        if "Nearest" in m.kind or m.attr("mode", None) == "nearest":
            return upsample(g, x, factors=[factor] * rank, layout=CHANNELS_FIRST)
        if factor:
            sizes = [product(g, [size, factor]) for size in g.sizes(x)[2:]]
        else:
            sizes = [m.attr(name) for name in ("odepth", "oheight", "owidth")[-rank:]]
        return interpolate(g, x, sizes, method="linear", coordinates="align_corners")

    return enlarge(x) if m.kind == "nn.UpSampling" else m.batched(x, enlarge)


@torch7_layer("nn.PixelShuffle")
def pixel_shuffle(g: Builder, m: Module, x: Value) -> Value:
    return m.batched(x, lambda x: g.op("DepthToSpace", x, blocksize=m.attr("upscaleFactor"), mode="CRD"))
