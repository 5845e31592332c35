"""The geometry of convolution and pooling, in ND4J's terms: even padding or TensorFlow's SAME, and no ceiling mode."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from regraft.core.errors import RegraftError
from regraft.core.window import same_pads
from regraft.formats.samediff.writing.program import Program, Var
from regraft.formats.samediff.writing.registry import OnnxNode

Pads = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Window:
    """Always of 2 or 3 axes: ND4J has no pooling in one. With `same`, ND4J works out the pads."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pads
    same: bool = False

    @classmethod
    def of(cls, node: OnnxNode, kernel: Sequence[int]) -> "Window":
        count = len(kernel)
        if count > 3:
            raise RegraftError(f"ND4J has no windows of {count} axes")
        pads, lead = node.attr("pads", (0, 0) * count), (1,) * (count == 1)
        strides, dilations = (lead + tuple(node.attr(name, (1,) * count)) for name in ("strides", "dilations"))
        both = ((0, 0),) * len(lead) + tuple(zip(pads[:count], pads[count:], strict=True))
        return cls(lead + tuple(kernel), strides, dilations, both)

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def is_even(self) -> bool:
        return all(front == back for front, back in self.pads)

    @property
    def ints(self) -> list[int]:
        pads = (0 if self.same else front for front, _ in self.pads)
        return [*self.kernel, *self.strides, *pads, *self.dilations, self.same]

    def on(self, node: OnnxNode, x: Var) -> "Window":
        """With `auto_pad` worked out, and SAME used where that spares an op for uneven pads."""
        mode, is_open = node.attr("auto_pad", "NOTSET"), None in x.sizes[2:]
        # ND4J's SAME goes wrong where the padding that it works out is less than -1.
        safe = all(span >= stride - 1 for span, stride in zip(self.spans, self.strides, strict=True))
        if not mode.startswith("SAME"):
            uneven = not is_open and not self.is_even
            return replace(self, same=uneven and safe and self.pads == self._same_pads(x))
        if max(self.spans) == 1:
            return self
        if is_open and safe and mode == "SAME_UPPER":
            return replace(self, same=True)
        pads = self._same_pads(x)
        if mode == "SAME_LOWER":
            return replace(self, pads=tuple((back, front) for front, back in pads))
        return replace(self, pads=pads, same=safe)

    def _same_pads(self, x: Var) -> Pads:
        axes = enumerate(zip(self.spans, self.strides, strict=True), 2)
        return tuple(same_pads(x.size(axis), span, stride) for axis, (span, stride) in axes)

    def padded(self, sd: Program, x: Var, value: float = 0) -> tuple[Var, "Window"]:
        """The input with the pads in it, and the window that is then left."""
        return sd.pad(x, [(0, 0), (0, 0), *self.pads], value), replace(
            self, pads=((0, 0),) * len(self.pads), same=False
        )


def as_plane(sd: Program, x: Var) -> Var:
    return sd.unsqueeze(x, [2]) if x.rank == 3 else x


def as_result(sd: Program, node: OnnxNode, y: Var) -> Var:
    if len(node.shape) != 3:
        return y
    y.shape = (*node.shape[:2], 1, node.shape[2])
    return sd.squeeze(y, [2])
