"""Find the zeros that a `Pad` puts around an image, which the convolution or pool after it may add by itself."""

from collections.abc import Callable
from dataclasses import dataclass

import onnx_ir as ir

from regraft.core.dtypes import Array
from regraft.graph.common import Value, made_by


@dataclass(frozen=True)
class ZeroPadding:
    """`order` is that of a Transpose after the Pad, as at the edge of a network. `amounts` are (2, spatial axes)."""

    pad: ir.Node
    image: Value
    order: tuple[int, ...] | None
    amounts: Array


def zero_padding(x: Value | None, known: Callable[[Value | None], Array | None]) -> ZeroPadding | None:
    """`x` is channels-first."""
    order = None
    if (transpose := made_by(x, "Transpose")) is not None and "perm" in transpose.attributes:
        x, order = transpose.inputs[0], tuple(transpose.attributes["perm"].as_ints())
    if (pad := made_by(x, "Pad")) is None or pad.attributes.get_string("mode", "constant") != "constant":
        return None
    image, pads, fill, axes = (*pad.inputs, None, None)[:4]
    if image is None or image.shape is None or axes is not None or (amounts := known(pads)) is None:
        return None
    if fill is not None and ((filler := known(fill)) is None or filler.any()):
        return None
    amounts = amounts.reshape(2, -1)[:, list(order) if order else slice(None)]
    return None if amounts[:, :2].any() or amounts.min() < 0 else ZeroPadding(pad, image, order, amounts[:, 2:])
