"""The geometry of the sliding window that convolutions, pools and patches share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

Pads = tuple[tuple[int, int], ...]  # before and after, for each spatial axis
Same = Literal["SAME_UPPER", "SAME_LOWER"]  # an odd cell of padding goes last, as in TensorFlow, or first


def same_pads(size: Any, span: Any, stride: Any, larger: Callable[[Any, int], Any] = max) -> tuple[Any, Any]:
    """The pads before and after that leave ceil(size / stride) windows. An odd cell goes last.

    `span` is the dilated kernel's length. With the `larger` of `graph.formulas`, `size` may be a dynamic term.
    """
    total = larger(span - 1 - (size + (stride - 1)) % stride, 0)
    before = total // 2
    return before, total - before


def output_size(padded_size: Any, span: int, stride: int) -> Any:
    """How many whole windows fit. The size is a number or a dynamic term."""
    return (padded_size - span + stride) // stride


@dataclass(frozen=True)
class Window:
    """Each tuple has one item for each spatial axis. With `same`, the padding depends on the input, and `pads` is 0."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pads
    same: Same | None = None

    @classmethod
    def of(
        cls,
        kernel: Sequence[int],
        *,
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        before: Sequence[int] = (),
        after: Sequence[int] = (),
        same: Same | None = None,
    ) -> Self:
        """By default there is no stride, dilation or padding, and as much padding `after` as `before`."""
        ones, before = (1,) * len(kernel), before or (0,) * len(kernel)
        pads = tuple(zip(before, after or before, strict=True))
        return cls(tuple(kernel), tuple(strides or ones), tuple(dilations or ones), pads, same)

    @classmethod
    def from_onnx(cls, attrs: Mapping[str, Any], kernel: Sequence[int]) -> Self:
        pads, mode = attrs.get("pads") or (), attrs.get("auto_pad")
        return cls.of(
            kernel,
            strides=attrs.get("strides") or (),
            dilations=attrs.get("dilations") or (),
            before=pads[: len(kernel)],
            after=pads[len(kernel) :],
            same=mode if mode in ("SAME_UPPER", "SAME_LOWER") else None,
        )

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def spans(self) -> tuple[int, ...]:
        """How far the kernel reaches along each axis, with its holes."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True))

    @property
    def before(self) -> tuple[int, ...]:
        return tuple(before for before, _ in self.pads)

    @property
    def after(self) -> tuple[int, ...]:
        return tuple(after for _, after in self.pads)

    def pads_for(self, sizes: Sequence[Any], larger: Callable[[Any, int], Any] = max) -> tuple[tuple[Any, Any], ...]:
        """The padding of an input of these spatial sizes. A size is not read where its stride or its span is 1."""
        if not self.same:
            return self.pads
        pads = [
            same_pads(1 if 1 in (span, stride) else size, span, stride, larger)
            for size, span, stride in zip(sizes, self.spans, self.strides, strict=True)
        ]
        return tuple(pads if self.same == "SAME_UPPER" else ((after, before) for before, after in pads))

    def crops(self, sizes: Sequence[int | None], output_padding: Sequence[int], output_shape: Sequence[int]) -> Pads:
        """What ONNX's ConvTranspose cuts off each end of its whole result. Less than 0 adds to it.

        The input's `sizes` are read only if there is an `output_shape`.
        """
        crops = []
        for axis, (size, span, stride) in enumerate(zip(sizes, self.spans, self.strides, strict=True), -self.rank):
            (before, after), extra = self.pads[axis], output_padding[axis] if output_padding else 0
            if output_shape or self.same:
                total = span + extra - stride
                total = total + (size or 0) * stride - output_shape[axis] if output_shape else max(total, 0)
                before = max(total // 2 if self.same == "SAME_UPPER" else total - total // 2, 0)
                after = total - before
            crops.append((before, after - extra))
        return tuple(crops)
