"""Read pictures as a network's input: RGB or grey pixels from 0 to 255, resized and laid out to fit."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from regraft.core.dtypes import Array
from regraft.core.errors import RegraftError
from regraft.core.request import Shape

MODES = {1: "L", 3: "RGB", 4: "RGBA", None: "RGB"}


def pictures_in(folder: Path) -> list[Path]:
    readable = {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN} - {".h5"}
    found = sorted(p for p in folder.iterdir() if p.suffix.lower() in readable and not p.name.startswith("."))
    if not found:
        raise RegraftError(f"{folder}: there are no pictures in this folder")
    return found


def read_picture(path: Path, shape: Shape, channel_axis: int) -> Array:
    """One picture, with a batch axis of 1 if `shape` has one. An open height or width stays the picture's own."""
    last = channel_axis == len(shape) - 1
    height, width = shape[-3:-1] if last else shape[-2:]
    if shape[channel_axis] not in MODES:
        raise RegraftError(f"{path}: a picture cannot fill {shape[channel_axis]} channels", "give a .npy file")
    try:
        with Image.open(path) as stored:
            picture = ImageOps.exif_transpose(stored)
            if picture.mode.startswith("I;16") or (picture.mode == "I" and stored.format in ("PNG", "PPM")):
                # 16 bits, which Pillow would clip to 255
                picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
            if picture.mode in ("I", "F"):
                raise RegraftError(f"{path}: its pixels have no known range, to make 0 to 255 of", "give a .npy file")
            picture = picture.convert(MODES[shape[channel_axis]])
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise RegraftError(f"{path}: not a .npy file, a .npz file or a readable picture", str(error)) from None
    picture = picture.resize((width or picture.width, height or picture.height), Image.Resampling.BILINEAR)
    pixels = np.atleast_3d(np.asarray(picture))
    pixels = pixels if last else pixels.transpose(2, 0, 1)
    return pixels[None] if len(shape) == 4 else pixels
