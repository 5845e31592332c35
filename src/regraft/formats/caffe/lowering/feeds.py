"""Which layers only bring data in, and the shapes that they declare. Their tops are inputs, already transformed.

An image file that is fed to such a top stands for what the layer would read, and goes through its transform.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from regraft.core.errors import RegraftError
from regraft.core.request import ImageTransform, Shape
from regraft.core.text import counted
from regraft.formats.caffe.reading.network import CaffeLayer
from regraft.formats.caffe.reading.settings import Settings
from regraft.lower.registry import Lowering

_IMAGE_BLOCKS = {"Data": "data_param", "ImageData": "image_data_param", "WindowData": "window_data_param"}


def lookup_name(layer: CaffeLayer, table: Mapping[str, Lowering]) -> str:
    """The name that a layer's function is registered under. A Python layer goes by `module.Class`."""
    if layer.type != "Python":
        return layer.type
    p = layer.settings.python_param
    name = f"{p.module}.{p.layer}"
    return "Python" if name not in table and "Python" in table else name


def is_feed(layer: CaffeLayer, table: Mapping[str, Lowering]) -> bool:
    if layer.type == "DummyData":
        return any(filler.type != "constant" for filler in layer.settings.dummy_data_param.data_filler)
    return not layer.bottoms and not layer.blobs and lookup_name(layer, table) not in table


def declared_shapes(layer: CaffeLayer, layers: Sequence[CaffeLayer]) -> list[Shape | None]:
    """One for each top."""
    settings, count = layer.settings, len(layer.tops)
    shapes: list[Shape | None] = []
    if layer.type == "Input" and "shape" in settings.input_param:
        shapes += [_declared(shape.dim) for shape in one_each(settings.input_param, "shape", count)]
    elif layer.type == "DummyData":
        shapes += dummy_shapes(settings.dummy_data_param, count)
    elif layer.type == "MemoryData":
        p = settings.memory_data_param
        shapes += [_declared([p.batch_size, p.channels, p.height, p.width]), _declared([p.batch_size])]
    elif layer.type in _IMAGE_BLOCKS and count:
        p = getattr(settings, _IMAGE_BLOCKS[layer.type])
        crop = settings.transform_param.crop_size or p.crop_size
        height, width = crop or p.get("new_height", 0), crop or p.get("new_width", 0)
        channels = _stated_channels(layer) or _channels(layer.tops[0], layers)
        shapes += [_declared([p.batch_size, channels, height, width]), _declared([p.batch_size])]
    return (shapes + [None] * count)[:count]


def image_transform(layer: CaffeLayer, shape: Shape | None) -> ImageTransform | None:
    """Caffe decodes images with OpenCV, as BGR. Old files have the transform's fields in the layer's own block."""
    settings, block = layer.settings, _IMAGE_BLOCKS.get(layer.type)
    if layer.type in ("Input", "DummyData", "HDF5Data") or not (block or "transform_param" in settings):
        return None
    new = settings.transform_param
    old = getattr(settings, block) if block else new
    size = old.get("new_height", 0), old.get("new_width", 0)
    return ImageTransform(
        size=size if all(size) else None,
        crop=new.crop_size or old.crop_size,
        bgr=shape is None or shape[1:2] != (1,),
        mean=tuple(new.mean_value),
        mean_file=new.mean_file or old.mean_file,
        scale=new.get("scale", old.scale),
        unknown=tuple(new.oddities()),
    )


def dummy_shapes(p: Settings, count: int) -> list[tuple[int, ...]]:
    if "num" in p:
        return list(zip(*(one_each(p, name, count) for name in ("num", "channels", "height", "width")), strict=True))
    return [tuple(shape.dim) for shape in one_each(p, "shape", count)]


def one_each(p: Settings, name: str, count: int) -> list[Any]:
    """A repeated field that is given once for all, or once for each."""
    values = p.all(name)
    if len(values) not in (1, count):
        raise RegraftError(f"{name} is given {counted(len(values), 'time')}, where 1 or {count} would fit")
    return values if len(values) == count else values * count


def _declared(sizes: Sequence[int]) -> Shape:
    return tuple(size if size > 0 else None for size in sizes)


def _stated_channels(layer: CaffeLayer) -> int:
    if layer.type == "ImageData":
        return 3 if layer.settings.image_data_param.is_color else 1
    transform = layer.settings.transform_param
    return 1 if transform.force_gray else 3 if transform.force_color else 0


def _channels(blob: str, layers: Sequence[CaffeLayer]) -> int:
    """Only the database knows, but so does a convolution that reads the blob. 0 if there is none."""
    for layer in layers:
        if layer.type == "Convolution" and blob in layer.bottoms and layer.blobs:
            kernel = layer.blobs[0].tensor
            if kernel is not None and kernel.ndim == 4:
                return int(kernel.shape[1] * layer.settings.convolution_param.group)
    return 0
