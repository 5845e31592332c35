"""The mistakes that ports make. Each is a small function that yields trials, and a line in one of these tables.

A mistake is made in a step, or to a tensor on its way between two layers. Likely and cheap ones come first.
"""

from collections.abc import Callable, Iterator

from regraft.comparing.experiments import Lab, Trial
from regraft.comparing.faults import activations, gates, inputs, numbers, order, weights, windows
from regraft.comparing.wiring import Step

InStep = Callable[[Lab, Step], Iterator[Trial]]
ToTensor = Callable[[Lab, str], Iterator[Trial]]

# These may leave an error that is below any workable tolerance.
SUBTLE: tuple[InStep, ...] = (numbers.epsilon, activations.another)

IN_STEP: tuple[InStep, ...] = (
    *SUBTLE,
    windows.padding,
    windows.padding_layer,
    windows.pooling,
    windows.global_pooling,
    windows.dilation,
    windows.resizing,
    weights.kernel_axes,
    weights.matrix_axes,
    gates.order,
    weights.swapped_within,
    weights.not_loaded,
    order.flattening,
    order.reshaping,
    order.joining,
    order.pixel_shuffle,
    activations.softmax,
    numbers.batch_statistics,
    numbers.factor,
    numbers.shortcut,
)

# These try every other layer's weights, so they wait until all else has failed.
COSTLY: tuple[InStep, ...] = (weights.swapped_layers, weights.swapped_alone)

TO_INPUT: tuple[ToTensor, ...] = (inputs.channel_order, inputs.scaling)

TO_TENSOR: tuple[ToTensor, ...] = (activations.extra, order.channels_reversed, order.operands)
