"""Which axis of an input holds an image's channels."""

from collections import deque
from collections.abc import Callable

from regraft.core.request import Shape
from regraft.core.source import Channels
from regraft.graph import layout
from regraft.graph.common import GUARD, Value, shape_of

_WINDOWED = frozenset(["AveragePool", "Conv", "ConvInteger", "ConvTranspose", "MaxPool", "QLinearConv"])
_KEEP_AXES = (
    layout.ELEMENTWISE
    | {GUARD, "Transpose"}
    | frozenset(
        "BatchNormalization Concat DequantizeLinear Gather Identity InstanceNormalization Pad QuantizeLinear Resize "
        "Slice Split".split()
    )
)
_LIKELY_COUNTS = (3, 1, 4, None)  # the likeliest first


def channel_axis(shape: Shape | None, channels: Channels, value: Callable[[], Value | None]) -> int | None:
    """Where an image, or a batch of them, has its channels. None if the shape is not an image's.

    If the sizes allow both places, the graph that reads `value()` decides, and failing that the likelier size.
    """
    if shape is None or len(shape) not in (3, 4):
        return None
    first, last = len(shape) - 3, len(shape) - 1
    if channels == "first":
        return first if len(shape) == 4 else None
    axes = (last, first) if channels == "usually last" else (first, last)
    fitting = [axis for axis in axes if shape[axis] in _LIKELY_COUNTS]
    if len(fitting) > 1 and (x := value()) is not None and (told := convolved_axis(x)) in fitting:
        return told
    return min(fitting, key=lambda axis: _LIKELY_COUNTS.index(shape[axis]), default=None)


def convolved_axis(x: Value) -> int | None:
    """The axis of `x` that the first convolution or pooling to read it takes for the channels."""
    rank = len(shape_of(x) or ())
    pending, seen = deque([(x, list(range(rank)))]), {x}
    while pending:
        value, axes = pending.popleft()
        for node, position in value.uses():
            if node.op_type in _WINDOWED and position == 0 and len(axes) > 2:
                return axes[1] if axes[1] >= 0 else None
            result = node.outputs[0]
            own = shape_of(result)
            if result in seen or own is None:
                continue
            if node.op_type in _KEEP_AXES and len(own) == len(axes):
                pending.append((result, [axes[axis] for axis in node.attributes.get_ints("perm", range(len(axes)))]))
            elif node.op_type in ("Reshape", "Unsqueeze") and own == (1, *(shape_of(value) or ())):
                pending.append((result, [-1, *axes]))
            seen.add(result)
    return None
