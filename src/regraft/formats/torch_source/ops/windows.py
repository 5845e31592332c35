"""The geometry that convolutions and pools share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from regraft.core.request import Shape
from regraft.core.window import Window
from regraft.formats.torch_source.syntax import Expr, F, name
from regraft.formats.torch_source.translator import Number, Translator
from regraft.formats.torch_source.value_facts import Unsupported
from regraft.graph.common import Attributes, Value, shape_of
from regraft.graph.zero_padding import zero_padding

N = TypeVar("N", int, float)


@dataclass(frozen=True)
class SizedWindow(Window):
    """A window with the spatial sizes of its input. `same` stays only if the padding depends on a dynamic one."""

    sizes: Shape = ()

    @classmethod
    def over(cls, x: Value, kernel: Sequence[int], attributes: Attributes) -> Self:
        if not 1 <= len(kernel) <= 3:
            raise Unsupported(f"PyTorch has no windows of {len(kernel)} dimensions")
        window = replace(cls.from_onnx(attributes, kernel), sizes=(shape_of(x) or (None,) * (len(kernel) + 2))[2:])
        return replace(window, pads=window.pads_for(window.sizes), same=None) if window._knows_same_pads else window

    @property
    def _knows_same_pads(self) -> bool:
        return all(
            size is not None or 1 in rest for size, *rest in zip(self.sizes, self.spans, self.strides, strict=True)
        )

    @property
    def is_even(self) -> bool:
        return not self.same and self.before == self.after and min(self.before) >= 0

    @property
    def is_same(self) -> bool:
        """Whether it pads as TensorFlow's SAME does."""
        if self._knows_same_pads and not self.same:
            return self.pads == replace(self, same="SAME_UPPER").pads_for(self.sizes)
        return self.same == "SAME_UPPER"

    def with_pads(self, before: Sequence[int], after: Sequence[int]) -> Self:
        return replace(self, pads=tuple(zip(before, after, strict=True)), same=None)

    def counts(self, ceil: bool) -> list[list[int]]:
        """How many windows fit along each axis. Rounding up, one that would start in the end's padding does not.

        For a dynamic axis there is a count for each of a run of sizes, after which the pattern repeats.
        """

        def count(size: int, span: int, stride: int, begin: int, end: int) -> int:
            steps = (math.ceil if ceil else math.floor)((size + begin + end - span) / stride)
            return steps + 1 - (ceil and steps * stride >= size + begin)

        axes = zip(self.sizes, self.spans, self.strides, self.pads, strict=True)
        return [
            [count(n, span, stride, *pads) for n in (range(span, span + stride) if size is None else [size])]
            for size, span, stride, pads in axes
        ]

    def pad(self, x: Expr, value: float | None = None) -> Expr:
        """`x` with all the padding, for a layer that then needs none."""
        if not self.same:
            return F.pad(x, torch_pads(self.pads), value=value) if any(map(any, self.pads)) else x
        dilation = None if set(self.dilations) == {1} else self.dilations
        lower = self.same == "SAME_LOWER" or None
        return name("pad_same")(x, self.kernel, self.strides, dilation=dilation, value=value, lower=lower)


def torch_pads(pads: Sequence[tuple[Number, Number]]) -> tuple[Number, ...]:
    """The last axis comes first."""
    return tuple(pad for pair in reversed(pads) for pad in pair)


def short(sizes: Sequence[N]) -> N | tuple[N, ...]:
    return sizes[0] if len(set(sizes)) == 1 else tuple(sizes)


def absorb_padding(t: Translator, x: Value, window: SizedWindow) -> tuple[Expr, SizedWindow] | None:
    """If `x` is an image padded evenly with zeros: that image, and the window with this padding added to its own."""
    found = zero_padding(x, t.known)
    if found is None or (found.amounts[0] != found.amounts[1]).any():
        return None
    image, order = found.image, found.order
    sizes = tuple(t.shape(image)[axis] for axis in order or range(t.rank(image)))
    wider = replace(window, sizes=sizes[2:]).with_pads(*np.add(found.amounts, [window.before, window.after]).tolist())
    return t.let(t(image).permute(*order), "", x) if order else t(image), wider
