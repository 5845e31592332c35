"""A sliding window over a channels-first tensor, whose sizes may be dynamic."""

from collections.abc import Sequence

from regraft.core.window import Window, output_size
from regraft.graph.builder import Builder
from regraft.graph.common import Value
from regraft.graph.formulas import Term, compute, larger, plain, term
from regraft.graph.plain_builder import Attribute, Operand
from regraft.ops.padding import pad_space
from regraft.ops.shapes import count_to
from regraft.ops.sizes import Size


def spatial_sizes(g: Builder, x: Value) -> list[Size]:
    return [g.size(x, axis) for axis in range(2, g.rank(x))]


def window_pads(g: Builder, window: Window, sizes: Sequence[Size]) -> tuple[list[Size], list[Size]]:
    """What is added before each spatial axis of an input of these sizes, and what is added after."""
    pads = window.pads_for([term(g, size) for size in sizes], larger)
    return [plain(before) for before, _ in pads], [plain(after) for _, after in pads]


def window_attributes(g: Builder, x: Value, window: Window) -> dict[str, Attribute]:
    """For ONNX's Conv or pool over `x`. SAME becomes numbers wherever the sizes allow it."""
    before, after = window_pads(g, window, spatial_sizes(g, x))
    known = [pad for pad in before + after if isinstance(pad, int)]
    padding: dict[str, Attribute] = {"pads": known} if len(known) == 2 * window.rank else {"auto_pad": window.same}
    dilations = window.dilations if max(window.dilations) > 1 else None
    return {"kernel_shape": window.kernel, "strides": window.strides, "dilations": dilations, **padding}


def padded(g: Builder, x: Value, window: Window, value: Operand = None) -> Value:
    return pad_space(g, x, *window_pads(g, window, spatial_sizes(g, x)), value)


def patches(g: Builder, x: Value, window: Window, padding: float | None = None) -> Value:
    """What the window sees at each place: (batch, channels, places..., kernel...)."""
    x = padded(g, x, window, padding)
    for axis, size in reversed(list(enumerate(spatial_sizes(g, x)))):
        places = compute(g, output_size, size, window.spans[axis], window.strides[axis])
        starts = Term(g, count_to(g, places)).op("Unsqueeze", [1]) * window.strides[axis]
        offsets = Term(g, count_to(g, window.kernel[axis])) * window.dilations[axis]
        x = g.op("Gather", x, (starts + offsets).value, axis=axis + 2)
    rank = 2 * window.rank + 2
    return g.transpose(x, [0, 1, *range(2, rank, 2), *range(3, rank, 2)])
