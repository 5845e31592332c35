"""The geometry that convolutions and pools share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from regraft.core.request import Shape
from regraft.core.window import same_pads
from regraft.formats.torch_source.syntax import Expr, F, name
from regraft.formats.torch_source.translator import Translator
from regraft.formats.torch_source.value_facts import Unsupported
from regraft.graph.common import Value, shape_of


@dataclass(frozen=True)
class Window:
    """`same` is "upper" or "lower" if the padding depends on sizes that are open; `begin` and `end` are then zeros."""

    sizes: tuple[int | None, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    begin: tuple[int, ...]
    end: tuple[int, ...]
    same: str = ""

    @classmethod
    def of(cls, x: Value, kernel: Sequence[int], attributes: Mapping[str, Any]) -> "Window":
        rank = len(kernel)
        if not 1 <= rank <= 3:
            raise Unsupported(f"PyTorch has no windows of {rank} dimensions")
        stride, dilation = (tuple(attributes.get(key) or (1,) * rank) for key in ("strides", "dilations"))
        pads = tuple(attributes.get("pads") or (0,) * 2 * rank)
        sizes = (shape_of(x) or (None,) * (rank + 2))[2:]
        window = cls(sizes, tuple(kernel), stride, dilation, pads[:rank], pads[rank:])
        side = str(attributes.get("auto_pad", "")).partition("SAME_")[2].lower()
        if not side:
            return window
        if (upper := window.same_pads()) is None:
            return replace(window, same=side)
        begin, end = upper if side == "upper" else upper[::-1]
        return replace(window, begin=begin, end=end)

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True)]

    @property
    def is_even(self) -> bool:
        return not self.same and self.begin == self.end and min(self.begin) >= 0

    @property
    def is_same(self) -> bool:
        """Whether it pads as TensorFlow's SAME does."""
        return self.same == "upper" or (not self.same and (self.begin, self.end) == self.same_pads())

    def same_pads(self) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        pads = []
        for size, span, stride in zip(self.sizes, self.spans, self.stride, strict=True):
            if size is None and stride > 1 and span > 1:
                return None
            pads.append(same_pads(size or 1, span, stride))
        return tuple(begin for begin, _ in pads), tuple(end for _, end in pads)

    def counts(self, ceil: bool) -> list[list[int]]:
        """How many windows fit along each axis. Rounding up, one that would start in the end's padding does not.

        For an open axis there is a count for each of a run of sizes, after which the pattern repeats.
        """

        def count(size: int, span: int, stride: int, begin: int, end: int) -> int:
            steps = (math.ceil if ceil else math.floor)((size + begin + end - span) / stride)
            return steps + 1 - (ceil and steps * stride >= size + begin)

        axes = zip(self.sizes, self.spans, self.stride, self.begin, self.end, strict=True)
        return [
            [count(n, span, stride, *pads) for n in (range(span, span + stride) if size is None else [size])]
            for size, span, stride, *pads in axes
        ]

    def pad(self, x: Expr, value: float | None = None) -> Expr:
        """`x` with all the padding, for a layer that then needs none."""
        if not self.same:
            return F.pad(x, torch_pads(self.begin, self.end), value=value)
        dilation = None if set(self.dilation) == {1} else self.dilation
        lower = self.same == "lower" or None
        return name("pad_same")(x, self.kernel, self.stride, dilation=dilation, value=value, lower=lower)


def torch_pads(begin: Sequence[Any], end: Sequence[Any]) -> tuple[Any, ...]:
    """The last axis comes first."""
    return tuple(pad for pair in reversed(list(zip(begin, end, strict=True))) for pad in pair)


def short(sizes: Sequence[int]) -> int | tuple[int, ...]:
    return sizes[0] if len(set(sizes)) == 1 else tuple(sizes)


def zero_padding(t: Translator, x: Value) -> tuple[Expr, Shape, tuple[int, ...]] | None:
    """If `x` is a tensor padded evenly with zeros around its image: that tensor, its sizes and the padding."""
    node, order = x.producer(), None
    if node is not None and node.op_type == "Transpose" and node.inputs[0] is not None:
        order = node.attributes.get_ints("perm")
        node = node.inputs[0].producer() if order else None
    if node is None or node.op_type != "Pad" or node.attributes.get_string("mode", "constant") != "constant":
        return None
    source, pads, fill, axes = (*node.inputs, None, None)[:4]
    amounts, filled = t.known(pads), t.known(fill)
    if source is None or amounts is None or axes is not None or (fill and (filled is None or filled.any())):
        return None
    begin, end = amounts.reshape(2, -1)[:, list(order or range(amounts.size // 2))].tolist()
    if begin != end or min(begin) < 0 or any(begin[:2]) or source.shape is None:
        return None
    sizes = tuple(t.shape(source)[axis] for axis in order or range(len(begin)))
    return t.let(t(source).permute(*order), "", x) if order else t(source), sizes[2:], tuple(begin[2:])
