"""What a layer's function is told about its layer."""

import math
from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.request import known_count
from regraft.core.tensor import Tensor
from regraft.core.text import counted, shape_text
from regraft.formats.caffe.lowering.flow import FLOAT
from regraft.formats.caffe.reading.network import Blob, CaffeLayer, Net
from regraft.formats.caffe.reading.settings import Settings
from regraft.graph.builder import Builder
from regraft.graph.common import Value

Sizes = Sequence[int | None]

_MAX_FILLED = 1 << 28


class LayerNode:
    """`layer.convolution_param` is a block of settings, and `layer.blob(0)` a learned array.

    `carried` is the state that earlier calls have left, and `made` gives layers that share a blob the same value.
    """

    def __init__(self, g: Builder, layer: CaffeLayer, net: Net, carried: Set[str], made: dict[Blob, Value]) -> None:
        self.name, self.type, self.phase = layer.name, layer.type, layer.phase
        self.bottoms, self.tops, self.settings = layer.bottoms, layer.tops, layer.settings
        self._g, self._blobs, self._made = g, layer.blobs, made
        self.carried, self._unused = carried, net.unused
        self._used: set[int] = set()

    def __getattr__(self, name: str) -> Any:
        if not name.endswith("_param"):
            raise AttributeError(f"a layer has no attribute {name}")
        try:
            return getattr(self.settings, name)
        except RegraftError:
            if name in self.settings:
                raise
            return Settings({})

    @property
    def blobs(self) -> list[Value]:
        """Every stored blob."""
        return [self.blob(index) for index, blob in enumerate(self._blobs) if blob.tensor]

    def blob(self, index: int, shape: Sizes | None = None) -> Value:
        """A learned array as float32. It must have `shape`, where None stands for any size."""
        tensor, blob = self.tensor(index, shape), self._blobs[index]
        if blob not in self._made:
            self._made[blob] = self._g.weight((blob.tensor or tensor).astype(FLOAT), blob.name)
        return self._g.op("Reshape", self._made[blob], list(tensor.shape))

    def tensor(self, index: int, shape: Sizes | None = None) -> Tensor:
        if index >= len(self._blobs) or self._blobs[index].is_missing:
            raise RegraftError(f"its blob {index} is not stored", "give the .caffemodel that belongs to this prototxt")
        self._used.add(index)
        blob = self._blobs[index]
        if blob.tensor is None:
            assert blob.filler is not None
            return self._unless_misnamed(_filled(blob.filler, shape), index)
        if blob.loose and shape is not None and known_count(tuple(shape)) == blob.tensor.size:
            return blob.tensor.reshape([size or 0 for size in shape]).astype(FLOAT)
        return (blob.tensor if shape is None else _fitted(blob.tensor, shape, index)).astype(FLOAT)

    def _unless_misnamed(self, filled: Tensor, index: int) -> Tensor:
        """Caffe would run the layer on its filler. But stored weights that fit it are most likely its own."""
        for name, tensor in self._unused.items() if self.type != "BatchNorm" else ():
            place = name.rpartition("/")[2]
            if tensor.size == filled.size and (place == str(index) or not place.isdigit()):
                raise RegraftError(
                    f"no weights are stored under its name, while {name} would fit it and goes unused",
                    "weights go by layer name: if they are this layer's, give it that name in the prototxt",
                    f"if not, leave them out first: regraft convert WEIGHTS --drop '{name}' -o kept.npz",
                )
        return filled

    def is_stored(self, index: int) -> bool:
        return index < len(self._blobs) and self._blobs[index].tensor is not None

    def check_all_used(self) -> None:
        if unused := [index for index in range(len(self._blobs)) if self.is_stored(index) and index not in self._used]:
            raise RegraftError(
                f"it is stored with {counted(len(self._blobs), 'blob')}, and has no use for blob {unused[0]}",
                "the two files do not belong together, or come from a fork that gives this layer another meaning",
            )


def _filled(filler: Settings, shape: Sizes | None) -> Tensor:
    if shape is None or None in shape:
        raise RegraftError("it has no stored weights, and their shape depends on a size that is dynamic")
    if oddities := filler.oddities():
        raise RegraftError(f"in its filler, {oddities[0]}")
    sizes = tuple(size or 0 for size in shape)
    if min(sizes, default=0) < 0 or math.prod(sizes) > _MAX_FILLED:
        raise RegraftError(f"a blob of shape {shape_text(sizes)} cannot be filled")
    pattern = _bilinear(sizes) if filler.type == "bilinear" else np.array(filler.value, FLOAT)
    return Tensor(sizes, FLOAT, lambda: np.broadcast_to(pattern, sizes).copy())


def _bilinear(shape: tuple[int, ...]) -> Array:
    """As in Caffe 1.0. Later versions put the peak elsewhere for some sizes."""
    if len(shape) != 4 or shape[2] != shape[3]:
        raise RegraftError(f"the bilinear filler needs a square kernel, not {shape_text(shape)}")
    factor = (shape[3] + 1) // 2
    centre = (2 * factor - 1 - factor % 2) / (2 * factor)
    ramp = 1 - np.abs(np.arange(shape[3]) / factor - centre)
    return np.outer(ramp, ramp).astype(FLOAT)


def _fitted(tensor: Tensor, wanted: Sizes, index: int) -> Tensor:
    """Leading ones do not count, since old files pad every shape with them."""
    rank = max(tensor.ndim, len(wanted))
    got, want = (1,) * (rank - tensor.ndim) + tensor.shape, (1,) * (rank - len(wanted)) + tuple(wanted)
    if any(b is not None and a != b for a, b in zip(got, want, strict=True)):
        raise RegraftError(
            f"its stored blob {index} does not fit",
            f"got   {shape_text(tensor.shape)}",
            f"want  {shape_text(wanted)}",
            "check the size of the input, and that the two files belong together",
        )
    return tensor.reshape(got[rank - len(wanted) :])
