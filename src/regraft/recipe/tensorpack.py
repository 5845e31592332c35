"""A Caffe model under tensorpack's names and in its layout. Give the prototxt and its weights.

    Convolution     NAME/W (h, w, in / group, out), NAME/b
    Deconvolution   NAME/W (h, w, out, in), NAME/b, for Conv2DTranspose
    InnerProduct    NAME/W (H, W, C, out) if a whole 4-D blob feeds it, or else (in, out); NAME/b
    BatchNorm       NAME/mean/EMA and NAME/variance/EMA, divided by the stored factor
    Scale           gamma and beta of the BatchNorm whose result it alone reads
    PReLU           NAME/alpha, if the slope is shared

tensorpack has no layer for any other blob, such as a 3-D kernel, a grouped Deconvolution, a slope for each channel or a
Scale alone. Those stay as LAYER/INDEX, with a warning. This recipe is code, because it needs the graph.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from regraft import formats, lower
from regraft.core.errors import RegraftError, some, within
from regraft.core.request import Request, Shape
from regraft.core.source import Source
from regraft.core.tensor import Tensor
from regraft.core.text import counted, shape_text
from regraft.core.transforms import Ratio
from regraft.formats.caffe.reading.blobs import CONVOLUTIONS
from regraft.formats.caffe.reading.network import CaffeLayer, Net
from regraft.recipe.parser import CodeRecipe
from regraft.recipe.plan import Plan

if TYPE_CHECKING:
    from regraft.graph.common import Graph

_FLOAT = np.dtype(np.float32)
_KEEP_SHAPE = ("ReLU", "PReLU", "ELU", "Sigmoid", "TanH", "Dropout", "BatchNorm", "Scale", "Bias", "Eltwise", "Power")


def port(source: Source, plan: Plan) -> None:
    net = source.network
    if not isinstance(net, Net):
        raise RegraftError(f"tensorpack: {source.files[0]} is not a Caffe network", "give a prototxt and its weights")
    if missing := [layer.name for layer in net.layers if any(blob.is_missing for blob in layer.blobs)]:
        raise RegraftError(
            f"tensorpack: no weights are stored for {', '.join(some(missing, 5))}",
            "give the .caffemodel that belongs to this prototxt",
        )
    porter = _Porter(source, net.layers, plan)
    for layer in net.layers:
        with within(f"tensorpack: {layer.name} ({layer.type})"):
            porter.add(layer)
    if left := plan.left_over():
        plan.warn(f"tensorpack has no layer for these, so they keep Caffe's names and layout: {', '.join(some(left))}")
    for name in left:
        plan.copy(name)


class _Porter:
    def __init__(self, source: Source, layers: Sequence[CaffeLayer], plan: Plan) -> None:
        self.source, self.plan = source, plan
        self.feeder: dict[CaffeLayer, CaffeLayer | None] = {}  # the layer that last wrote its first bottom
        self.readers = Counter[CaffeLayer | None]()
        writers: dict[str, CaffeLayer] = {}
        for layer in layers:
            self.feeder[layer] = writers.get(layer.bottoms[0]) if layer.bottoms else None
            self.readers.update(map(writers.get, layer.bottoms))
            writers |= dict.fromkeys(layer.tops, layer)

    def add(self, layer: CaffeLayer) -> None:
        if layer.type in CONVOLUTIONS:
            self._convolution(layer)
        elif layer.type == "InnerProduct":
            self._dense(layer)
        elif layer.type == "BatchNorm":
            self._batch_norm(layer)
        elif layer.type == "Scale" and (norm := self._norm_before(layer)):
            _check(layer, 1 + layer.settings.scale_param.bias_term)
            for index, name in enumerate(("gamma", "beta")[: len(layer.blobs)]):
                self._put(f"{norm.name}/{name}", layer, index, self._vector(layer, index))
        elif layer.type == "PReLU" and (slope := self._tensor(layer, 0)).size == 1:
            self._put(f"{layer.name}/alpha", layer, 0, slope.reshape(()), "as a scalar")

    def _convolution(self, layer: CaffeLayer) -> None:
        p, kernel = layer.settings.convolution_param, self._tensor(layer, 0)
        if kernel.ndim != 4 or (layer.type == "Deconvolution" and p.group != 1):
            return
        _check(layer, 1 + p.bias_term)
        if layer.type != "ConvolutionDepthwise":
            _check_outputs(kernel, 1 if layer.type == "Deconvolution" else 0, p.num_output)
        self._put(f"{layer.name}/W", layer, 0, kernel.transpose((2, 3, 1, 0)), "transposed to (2, 3, 1, 0)")
        if p.bias_term:
            self._put(f"{layer.name}/b", layer, 1, self._vector(layer, 1))

    def _dense(self, layer: CaffeLayer) -> None:
        p, matrix = layer.settings.inner_product_param, self._tensor(layer, 0)
        _check(layer, 1 + p.bias_term)
        _check_outputs(matrix, 1 if p.transpose else 0, p.num_output)
        sample = self._sample(layer, matrix.size // p.num_output) if p.axis in (1, -3) else None
        if sample is None:
            weight, how = (matrix, "") if p.transpose else (matrix.transpose((1, 0)), "transposed")
        elif p.transpose:
            weight, how = matrix.reshape((*sample, p.num_output)).transpose((1, 2, 0, 3)), "rows from CHW to HWC"
        else:
            weight, how = matrix.reshape((p.num_output, *sample)).transpose((2, 3, 1, 0)), "transposed, CHW to HWC"
        self._put(f"{layer.name}/W", layer, 0, weight, how)
        if p.bias_term:
            self._put(f"{layer.name}/b", layer, 1, self._vector(layer, 1))

    def _batch_norm(self, layer: CaffeLayer) -> None:
        _check(layer, 3)
        if any(blob.tensor is None for blob in layer.blobs):  # it uses each batch's own statistics
            return
        for index, name in enumerate(("mean", "variance")):
            statistic = Ratio().apply([self._vector(layer, index), self._tensor(layer, 2)])
            sources = [f"{layer.name}/{index}", f"{layer.name}/2"]
            self.plan.add(f"{layer.name}/{name}/EMA", statistic, sources, "divided by the factor")

    def _norm_before(self, scale: CaffeLayer) -> CaffeLayer | None:
        p, norm = scale.settings.scale_param, self.feeder[scale]
        by_channel = len(scale.bottoms) == 1 and (p.axis, p.num_axes) == (1, 1)
        return norm if by_channel and norm and norm.type == "BatchNorm" and self.readers[norm] == 1 else None

    def _sample(self, dense: CaffeLayer, size: int) -> tuple[int, ...] | None:
        """The (C, H, W) of a dense layer's bottom, or None if that is not 4-D.

        The layer before often tells. That matters where the graph cannot be built, as behind a Python layer.
        """
        maker = self.feeder[dense]
        while maker and maker.type in _KEEP_SHAPE:
            maker = self.feeder[maker]
        shape: Shape | None
        if maker and maker.type == "InnerProduct" and maker.settings.inner_product_param.axis == 1:
            return None
        if maker and maker.type == "Pooling" and maker.settings.pooling_param.global_pooling:
            shape = (None, None, 1, 1)
        elif maker and maker.type == "ROIPooling":
            shape = (None, None, maker.settings.roi_pooling_param.pooled_h, maker.settings.roi_pooling_param.pooled_w)
        else:
            shape = self._graph(dense.bottoms[:1]).outputs.popitem()[1].shape
        if shape is None:
            raise RegraftError("the shape of its bottom is unknown", "declare the input's shape in the prototxt")
        return _fitted_sample(shape, size) if len(shape) == 4 else None

    def _graph(self, outputs: tuple[str, ...]) -> "Graph":
        return lower.build(formats.graphs_of(self.source).front_end(), self.source, Request(outputs=outputs))

    def _vector(self, layer: CaffeLayer, index: int) -> Tensor:
        tensor = self._tensor(layer, index)
        return tensor.reshape((tensor.size,))

    def _tensor(self, layer: CaffeLayer, index: int) -> Tensor:
        """A blob that is not stored has its filler's values, and only the graph knows its shape."""
        if index >= len(layer.blobs):
            raise RegraftError(f"it has no blob {index}")
        if (tensor := layer.blobs[index].tensor) is not None:
            return tensor.astype(_FLOAT)
        from regraft.graph.common import origin_of
        from regraft.graph.initialisers import tensor_of

        values = self._graph(layer.tops).model.graph.initializers.values()
        filled = tensor_of(next(value for value in values if origin_of(value).name == layer.blobs[index].name))
        assert filled is not None
        return filled

    def _put(self, target: str, layer: CaffeLayer, index: int, tensor: Tensor, transform: str = "") -> None:
        if layer.blobs[index].tensor is None:
            self.plan.add(target, tensor, (), "Caffe's filler")
        else:
            self.plan.add(target, tensor, [f"{layer.name}/{index}"], transform)


def _fitted_sample(shape: Shape, size: int) -> tuple[int, ...]:
    _, channels, height, width = shape
    if not height or not width:
        raise RegraftError(
            "the height and width of its bottom are unknown", "declare the input's shape in the prototxt"
        )
    sample = (channels or size // (height * width), height, width)
    if math.prod(sample) != size:
        raise RegraftError(f"it is stored for {size:,} inputs, and its bottom is {shape_text(shape)}")
    return sample


def _check(layer: CaffeLayer, blobs: int) -> None:
    if len(layer.blobs) != blobs:
        raise RegraftError(f"it needs {counted(blobs, 'blob')}, and is stored with {len(layer.blobs)}")


def _check_outputs(weight: Tensor, axis: int, outputs: int) -> None:
    if weight.ndim not in (2, 4) or not outputs or weight.shape[axis] != outputs:
        raise RegraftError(f"num_output is {outputs}, and its stored blob is {shape_text(weight.shape)}")


RECIPE = CodeRecipe(port, sources=(), settings={})
