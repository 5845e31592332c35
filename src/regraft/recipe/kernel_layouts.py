"""Tell which way round a model stores its convolution kernels.

The file's format, the names and the shapes each may give a sign. A sign is not proof, since any format can hold a
ported model, so they must all agree.
"""

import re
from collections.abc import Mapping

from regraft import formats
from regraft.core.source import Source
from regraft.core.text import shape_text

TENSORFLOW, PYTORCH = "tensorflow", "pytorch"  # (height, width, in, out), and (out, in, height, width)
_WIDEST_WINDOW = 32
_BY_AXES = {"hwio": TENSORFLOW, "oihw": PYTORCH}
_NAMES = {
    PYTORCH: re.compile(r"\.weight$"),
    TENSORFLOW: re.compile(r"([/_.]kernel|/(depthwise_)?weights|/W)$"),
}
_DECORATION = re.compile(r"(:0|/\.ATTRIBUTES/VARIABLE_VALUE)$")


def signs(source: Source, kernels: Mapping[str, tuple[int, ...]]) -> dict[str, str]:
    """Each layout for which there is evidence, and the first evidence. The format counts only if there is no other."""
    found: dict[str, str] = {}
    for name, shape in kernels.items():
        if len(shape) == 4 and (first := is_window(*shape[:2])) != is_window(*shape[2:]):
            found.setdefault(TENSORFLOW if first else PYTORCH, f"the shape {shape_text(shape)} of {name}")
        for layout, ending in _NAMES.items():
            if ending.search(undecorated(name)):
                found.setdefault(layout, f"the name {name}")
    axes = formats.reader_of(source).kernels
    return found if found or axes is None or axes not in _BY_AXES else {_BY_AXES[axes]: f"the format, {source.format}"}


def undecorated(name: str) -> str:
    """Without the ending that TensorFlow gives to every variable."""
    return _DECORATION.sub("", name)


def squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def is_window(height: int, width: int) -> bool:
    return max(height, width) <= _WIDEST_WINDOW and (height == width or 1 in (height, width))
