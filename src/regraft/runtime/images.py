"""Image files as a network's inputs and outputs: RGB or grey pixels from 0 to 255, resized and laid out to fit.

An image whose pixels have no one reading (transparency, several frames, an unknown range) is refused.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError, some
from regraft.core.request import ImageTransform, Shape
from regraft.core.source import Channels, Probe
from regraft.core.text import shape_text

MODES = {1: "L", 3: "RGB", 4: "RGBA", None: "RGB"}
_OVERSHOOT, _STRAY_SHARE = 0.25, 0.01  # an output has a range if at most this share of it lies so far outside
_DARKEST = 16  # floats that all stay below this are not meant as levels of 255
_AS_ARRAY = "give its values as a .npy file"
_NOT_IMAGES = (".csv", ".db", ".ini", ".json", ".md", ".tsv", ".txt", ".xml", ".yaml", ".yml")  # labels and notes


def images_in(folder: Path) -> list[Path]:
    """Every file except hidden ones and text. One that is not an image is refused later, and never skipped."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    if inner := [path.name for path in entries if path.is_dir() and any(path.iterdir())]:
        raise RegraftError(
            f"{folder}: it has subfolders, whose images would be skipped: {', '.join(some(inner, 5))}",
            "give one folder of images at a time",
        )
    files = [path for path in entries if not path.is_dir() and path.suffix.lower() not in _NOT_IMAGES]
    found = [path for path in files if path.suffix or _is_binary(path)]
    if not found:
        raise RegraftError(f"{folder}: there are no images in this folder")
    return found


def _is_binary(path: Path) -> bool:
    """Unlike a README or a LICENSE."""
    head = Probe(path).head
    return b"\0" in head or head[:3].strip() in (b"P1", b"P2", b"P3", b"P4", b"P5", b"P6")


def read_image(path: Path, shape: Shape, channel_axis: int, transform: ImageTransform | None = None) -> Array:
    """One image, with a batch axis of 1 if `shape` has one. A dynamic height or width stays the image's own."""
    last = channel_axis == len(shape) - 1
    height, width = shape[-3:-1] if last else shape[-2:]
    if shape[channel_axis] not in MODES:
        raise RegraftError(f"{path}: an image cannot fill {shape[channel_axis]} channels", "give a .npy file")
    try:
        mode = MODES[shape[channel_axis]]
        image = _decoded(path, mode)
        if transform is not None:
            image = _as_datum(image, transform, (height, width))
    except RegraftError as error:
        raise error.within(path) from None
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        reason = "" if isinstance(error, UnidentifiedImageError) else str(error)
        raise RegraftError(f"{path}: not a .npy file, a .npz file or a readable image", reason) from None
    image = image.resize((width or image.width, height or image.height), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(image))
    if image.mode == "F":
        pixels = np.dstack([np.full_like(pixels, 255) if band == "A" else pixels for band in mode])
    pixels = pixels if last else pixels.transpose(2, 0, 1)
    return pixels[None] if len(shape) == 4 else pixels


def write_image(name: str, array: Array, path: Path, channels: Channels) -> None:
    """Floats from 0 to 1 are multiplied by 255. A network's image may overshoot its range, and is then clipped."""
    pixels = _channels_last(name, array, channels)
    if pixels.dtype.kind in "OSUc" or not np.isfinite(levels := pixels.astype(np.float64)).all():
        raise RegraftError(f"{name} holds values that cannot be pixels, such as NaN", "save it as .npy")
    for white in (255,) if pixels.dtype.kind in "iu" else (1, 255):
        if np.mean((levels < -_OVERSHOOT * white) | (levels > (1 + _OVERSHOOT) * white)) <= _STRAY_SHARE:
            break
    else:
        white = 0
    # Normalised values such as -1 to 1 would come out black.
    if not white or (white == 255 and pixels.dtype.kind not in "iu" and levels.max() < _DARKEST):
        raise RegraftError(
            f"{name} runs from {levels.min():.4g} to {levels.max():.4g}, and an image from 0 to 1 or from 0 to 255",
            "save it as .npy, and scale it to pixels yourself",
        )
    levels = np.clip(np.rint(levels * (255 / white)), 0, 255).astype(np.uint8)
    Image.fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels).save(path)


def _channels_last(name: str, array: Array, channels: Channels) -> Array:
    one = array[0] if array.ndim == 4 and len(array) == 1 else array
    one = one[None] if one.ndim == 2 else one
    axes = (2, 0) if channels == "usually last" and array.ndim > 2 else (0, 2)
    fitting = [axis for axis in axes if one.ndim == 3 and one.size and one.shape[axis] in (1, 3, 4)]
    if not fitting:
        raise RegraftError(f"{name} is {shape_text(array.shape)}, which is not one image", "save it as .npy")
    return np.moveaxis(one, min(fitting, key=lambda axis: one.shape[axis] == 4), -1)


def _decoded(path: Path, mode: str) -> Image.Image:
    """Upright and in `mode`, except that 16-bit grey becomes floats, which keep its levels."""
    with Image.open(path) as stored:
        frames = getattr(stored, "n_frames", 1)
        if frames > 1 and stored.format not in ("MPO", "PSD"):  # their other frames are previews and layers
            raise RegraftError(f"it holds {frames:,} frames, and the input takes one image", _AS_ARRAY)
        narrowed = any(";16" in str(tile.args) for tile in stored.tile) and stored.format in ("PNG", "TIFF")
        grey16 = stored.mode.startswith("I;16") or (stored.mode == "I" and stored.format in ("PNG", "PPM"))
        image = ImageOps.exif_transpose(stored)
    if "A" not in mode and _is_transparent(image):
        raise RegraftError(
            "parts of it are transparent, and the input has no alpha channel",
            "save it on the background that the model expects",
        )
    if grey16:
        levels = np.asarray(image, np.float32) / 257
        _refuse_narrow_data(levels)
        return Image.fromarray(levels)
    if image.mode in ("I", "F"):
        raise RegraftError("its pixels have no known range, so they cannot be scaled to 0 to 255", _AS_ARRAY)
    if narrowed:  # Pillow keeps the upper 8 bits of each colour
        _refuse_narrow_data(np.asarray(image.convert("RGB")))
    return image.convert(mode)


def _is_transparent(image: Image.Image) -> bool:
    return image.has_transparency_data and bool(np.asarray(image.convert("RGBA").getchannel("A")).min() < 255)


def _refuse_narrow_data(levels: Array) -> None:
    """Cameras and scanners store 8 to 14 bits in 16, and the file does not say which value is white."""
    if levels.max() < 64:
        raise RegraftError(
            "it has 16 bits a sample and uses at most 14, so it is either very dark or of a smaller range",
            f"scale it as the model expects, and {_AS_ARRAY}",
        )


def _as_datum(image: Image.Image, transform: ImageTransform, size: tuple[int | None, int | None]) -> Image.Image:
    """Resize and crop as the model's own data layer does, unless the user has given the input another size."""
    crop = transform.crop
    if crop and size != (crop, crop):
        return image
    if transform.size is not None:
        image = _resized_without_blur(image, *transform.size)
    if not crop:
        return image
    if min(image.size) < crop:
        raise RegraftError(f"it is {image.width} by {image.height}, and the data layer crops {crop} by {crop} from it")
    left, top = (image.width - crop) // 2, (image.height - crop) // 2
    return image.crop((left, top, left + crop, top + crop))


def _resized_without_blur(image: Image.Image, height: int, width: int) -> Image.Image:
    """As OpenCV interpolates. Pillow's `resize` also averages when it shrinks."""
    matrix = (image.width / width, 0, 0, 0, image.height / height, 0)
    return image.transform((width, height), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
